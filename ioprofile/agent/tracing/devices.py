"""Watches the disks under the mounts that the watches use, and counts their bytes by cgroup."""

import json
import time
import zlib
from collections.abc import Mapping

from ioprofile.agent.totals import OVERFLOW, label_of
from ioprofile.agent.tracing.deliveries import Delivery, frames_in
from ioprofile.aggregate import frames
from ioprofile.aggregate.device.beside import disks_fact
from ioprofile.aggregate.device.frames import DEVICE_ROWS, devices_fact
from ioprofile.aggregate.device.table import DeviceRow
from ioprofile.collectors.device.room import FOR_THE_AGENT
from ioprofile.collectors.device.watch import DeviceWatch
from ioprofile.errors import CaptureError
from ioprofile.notes import Notes
from ioprofile.system.cgroup_names import pod_of
from ioprofile.system.device import Device, btrfs_members, disks_under
from ioprofile.system.mountinfo import Mount

MAX_OWNERS = 256
_MAX_DISKS = 32
_IDLE_SECONDS = 3600

_Owner = tuple[str, str, str]  # These are the device, the cgroup and the pod.


class DeviceTotals:
    """Bytes by device, cgroup and pod.

    Pods come and go, so a series that has been idle for an hour is dropped to make room.
    """

    def __init__(self) -> None:
        self.bytes: dict[_Owner, dict[str, int]] = {}
        self._moved_at: dict[_Owner, float] = {}

    def add(self, rows: list[DeviceRow], now: float) -> None:
        for owner in [owner for owner, moved_at in self._moved_at.items() if now - moved_at > _IDLE_SECONDS]:
            del self.bytes[owner], self._moved_at[owner]
        for row in rows:
            if row.direction not in ("read", "write"):
                continue
            owner = row.device, label_of(row.cgroup), pod_of(row.cgroup or "") or ""
            if owner not in self.bytes and len(self.bytes) >= MAX_OWNERS:
                owner = row.device, OVERFLOW, ""
            self.bytes.setdefault(owner, {"read": 0, "write": 0})[row.direction] += row.bytes
            self._moved_at[owner] = now


class Devices:
    """The disks that the agent watches.

    Where block requests cannot be traced, captures still get the kernel's counters of each disk.
    """

    def __init__(self, totals: DeviceTotals, notes: Notes) -> None:
        self._totals = totals
        self._notes = notes
        self._watch: DeviceWatch | None = None
        self._disks: dict[tuple[str, int], list[Device]] = {}
        self._labels: dict[str, str] = {}
        self._is_traced = True

    def include(self, mounts: Mapping[str, Mount | None]) -> None:
        """Watch the disks under these mount points."""
        for point, mount in mounts.items():
            if not mount or (point, mount.device) in self._disks or not (device := Device.of_mount(mount)):
                continue
            disks = self._disks[point, mount.device] = disks_under(btrfs_members(device) or [device])
            try:
                self._add(disks)
            except (CaptureError, OSError) as error:
                self._notes.append(f"cannot watch the disk under {point}: {error}")

    def _add(self, disks: list[Device]) -> None:
        if self._watch is None:
            try:
                self._watch = DeviceWatch([], trace=self._is_traced, room=FOR_THE_AGENT)
            except CaptureError as error:
                self._notes.append(f"{error.cause}: the bytes of devices are not split by cgroup")
                self._is_traced = False
                self._watch = DeviceWatch([], trace=False)
        if len({*self._watch.devices, *disks}) > _MAX_DISKS:
            raise CaptureError(f"the agent watches at most {_MAX_DISKS} disks")
        self._watch.add(disks)
        self._notes.extend(self._watch.take_notes())
        self._labels |= {disk.name: disk.label for disk in self._watch.devices if disk in disks}

    def poll(self) -> None:
        if self._watch:
            self._watch.poll()

    def add_to(self, delivery: Delivery) -> None:
        """Count what reached the disks since the last delivery, and give this one the frames for
        it.
        """
        if not self._watch or not self._labels:
            return
        # A capture may begin with any delivery, so each names the devices.
        about = devices_fact(self._labels, has_rows=self._is_traced, has_written=False)
        disks_by_mount = {
            mount: [disk.name for disk in disks if disk.name in self._labels]
            for (mount, _), disks in self._disks.items()
        }
        delivery.frames.append((frames.FACTS, json.dumps(about | disks_fact(disks_by_mount)).encode()))
        rows = []
        for kind, payload in frames_in(self._watch.take(int(delivery.start))):
            delivery.frames.append((kind, payload))
            if kind == DEVICE_ROWS:
                rows += [DeviceRow(*row) for row in json.loads(zlib.decompress(payload))["rows"]]
        self._totals.add(rows, time.monotonic())

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch, self._disks, self._labels = None, {}, {}
