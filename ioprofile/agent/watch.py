"""Finds the processes of one name, or of some cgroups, through any number of restarts."""

import os
from contextlib import suppress

from ioprofile.agent.members import ProcTotals, named_trees
from ioprofile.agent.settings import WatchConfig
from ioprofile.agent.totals import Stalls, Totals
from ioprofile.analysis.roles import Roles
from ioprofile.system.cgroup import Cgroup
from ioprofile.system.mountinfo import Mount
from ioprofile.system.process import Process, mounts_of


class Watch:
    """One [[watch]]: who belongs to it now, and all that has been counted for it."""

    def __init__(self, config: WatchConfig, roles: Roles) -> None:
        self.config = config
        self.totals = Totals(roles, config.max_groups)
        self.stalls = Stalls()
        self.proc = ProcTotals()
        self.members: list[Process] = []
        self.cgroups: list[Cgroup] = []
        # These are the members' mount points, each with its mount if the member can see it.
        self.mounts: dict[str, Mount | None] = {}
        self.starts = self.failures = self.traced = 0
        self.wants_ebpf = config.collector != "proc"

    def scan(self, processes: list[Process]) -> None:
        """Find the members. `processes` are all those of the machine."""
        if self.config.cgroup:
            self.cgroups = Cgroup.matching(self.config.cgroup)
            found = dict.fromkeys(each for cgroup in self.cgroups for each in cgroup.members())
            members = [each for each in found if each.parent != os.getpid()]
        else:
            members = named_trees(str(self.config.process), processes, self.members)
        if members and set(members).isdisjoint(self.members):
            self.starts += 1
        self.members = members
        self.proc.update(members)
        if self.wants_ebpf:
            self.mounts = _mounts_of(members) or self.mounts


def _mounts_of(members: list[Process]) -> dict[str, Mount | None]:
    by_namespace: dict[str, Process] = {}
    for process in members:
        with suppress(OSError):
            by_namespace.setdefault(os.readlink(f"/proc/{process.pid}/ns/mnt"), process)
    mounts: dict[str, Mount | None] = {}
    for process in list(by_namespace.values()) or members[:1]:
        own = {mount.point: mount for mount in mounts_of(process.pid)}
        mounts |= {point: own.get(point) for point in process.mount_points()}
    return mounts
