"""Finds the block devices under a process's open files.

It reads only /proc and /dev, so a file system that hangs cannot hang us.
"""

import os
from collections.abc import Iterator

from ioprofile.system.device import Device
from ioprofile.system.process import Process, mounts_of, numbered_entries, proc_link


def open_paths(process: Process) -> Iterator[str]:
    """Yield what each descriptor points to. The name of a socket or a pipe is not a path."""
    for descriptor in numbered_entries(f"{process.pid}/fd"):
        yield proc_link(f"{process.pid}/fd/{descriptor}").removesuffix(" (deleted)")


class Mounts:
    """The mounts of one process, as they were when this was made."""

    def __init__(self, process: Process) -> None:
        by_id = {mount.id: mount for mount in mounts_of(process.pid)}
        # Of several mounts on one point, the last hides the others.
        self._mounts = {
            point.rstrip("/") or "/": by_id[number]
            for (number, _), point in process.mounts_by_id().items()
            if number in by_id
        }

    def point_of(self, path: str) -> str | None:
        if not path.startswith("/"):
            return None
        while path not in self._mounts and path != "/":
            path = os.path.dirname(path)
        return path if path in self._mounts else None

    def device_at(self, point: str) -> Device | None:
        return Device.of_mount(self._mounts[point])
