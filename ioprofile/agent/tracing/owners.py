"""Tells which watches a process belongs to, even if it ended before any scan could find it."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ioprofile.agent.watch import Watch
from ioprofile.collectors.ebpf.program import MAX_CGROUPS

# The last calls of a process are delivered after it has ended.
_GRACE_SECONDS = 10

_NOBODY: frozenset[Watch] = frozenset()


class Owners:
    """Joins what scans find with what the kernel tells of forks and cgroups.

    Watches may overlap.
    """

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._owners: dict[int, frozenset[Watch]] = {}
        self._seen_at: dict[int, float] = {}
        # The kernel follows each cgroup of these watches, so it alone decides who is a member.
        self._exact: set[Watch] = set()
        # These watches have processes outside our PID namespace, which all come as process 0.
        self.outside: set[Watch] = set()

    def of(self, process: int | None) -> frozenset[Watch]:
        if process:
            return self._owners.get(process, _NOBODY)
        return frozenset(self.outside) if len(self.outside) == 1 else _NOBODY

    def take_members(self) -> None:
        """Take in the latest scan, and forget the processes that have ended."""
        now = time.monotonic()
        for watch in self._watches:
            for process in watch.members:
                self._set(process.pid, self.of(process.pid) | {watch}, now)
        for pid in [pid for pid, seen_at in self._seen_at.items() if now - seen_at > _GRACE_SECONDS]:
            if os.path.exists(f"/proc/{pid}"):
                self._seen_at[pid] = now
            else:
                del self._owners[pid], self._seen_at[pid]

    def learn(self, lineage: Iterable[Sequence[int]]) -> None:
        """Update the owners from the kernel's reports, each a process, a parent and a bit mask.

        After a fork, the process takes its parent's watches. Without a parent, the mask gives the
        watches whose cgroups hold the process.
        """
        now = time.monotonic()
        for process, parent, mask in lineage:
            if not process:
                self.outside.update(self._watches_in(mask))
            elif parent:
                self._set(process, self.of(parent), now)
            else:
                self._set(process, (self.of(process) - self._exact) | self._watches_in(mask), now)

    def _watches_in(self, mask: int) -> set[Watch]:
        return {watch for place, watch in enumerate(self._watches) if mask >> place & 1}

    def take_cgroups(self) -> dict[int, int]:
        """Return the ID of each version 2 cgroup for the kernel to follow, with a mask of its watches.

        Scans find the members of any others.
        """
        masks: dict[int, int] = {}
        self._exact = {watch for watch in self._watches if watch.config.cgroup}
        for place, watch in enumerate(self._watches):
            for cgroup in watch.cgroups:
                with suppress(OSError):  # The cgroup may be gone already.
                    # A cgroup's ID is the inode of its folder.
                    number = os.stat(cgroup.path).st_ino
                    if cgroup.is_version_2 and (number in masks or len(masks) < MAX_CGROUPS):
                        masks[number] = masks.get(number, 0) | 1 << place
                    else:
                        self._exact.discard(watch)
        return masks

    def _set(self, process: int, owners: frozenset[Watch], now: float) -> None:
        self._owners[process] = owners
        self._seen_at[process] = now
