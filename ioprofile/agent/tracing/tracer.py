"""Runs one eBPF program for all watches, and shares out what it delivers."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ioprofile.agent.incidents.recorder import Recorder
from ioprofile.agent.settings import Config
from ioprofile.agent.tracing.deliveries import Deliveries, Delivery
from ioprofile.agent.tracing.devices import Devices, DeviceTotals
from ioprofile.agent.tracing.owners import Owners
from ioprofile.agent.tracing.stand_ins import StandIns
from ioprofile.agent.watch import Watch
from ioprofile.aggregate.table import CallsTable, Coverage, Row
from ioprofile.analysis.roles import Roles
from ioprofile.collectors.base import Options
from ioprofile.collectors.ebpf.collector import EbpfCollector, probe
from ioprofile.errors import CaptureError
from ioprofile.notes import Notes, UniqueNotes
from ioprofile.system.cgroup import Cgroup
from ioprofile.system.process import Process
from ioprofile.system.syscalls import is_on_request

# The program stays loaded this long without members, so that a target which keeps crashing does not
# make us reload it each time.
_LINGER_SECONDS = 300
_RETRY_SECONDS = 60
# The recorder keeps each single call that takes at least this long, or at least `slower_than` if
# that is shorter.
_EVENT_SECONDS = 0.1


@dataclass(frozen=True)
class _Listed(Cgroup):
    """A group of processes that the agent lists itself.

    The collector polls it for members, as it does a version 1 cgroup.
    """

    listing: Callable[[], list[Process]] = field(default=list)

    @property
    def is_version_2(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def members(self) -> list[Process]:
        return self.listing()


class Tracer:
    """Loads the program when a watch first has something to follow."""

    def __init__(
        self, watches: Sequence[Watch], config: Config, roles: Roles, recorder: Recorder | None, notes: Notes
    ) -> None:
        self._stand_ins = StandIns(roles)
        self._config = config
        self._recorder = recorder
        self._notes = notes
        self._watches = [watch for watch in watches if watch.wants_ebpf]
        self._collector: EbpfCollector | None = None
        self._has_targets = False
        self._handed_over: set[Process] = set()
        self._seen_at = self._retry_at = 0.0
        self.device_totals = DeviceTotals()
        self._devices = Devices(self.device_totals, UniqueNotes(notes))
        if self._watches:
            self._probe()

    def _probe(self) -> None:
        try:
            probe(self._notes)
        except CaptureError as error:
            for watch in self._watches:
                name = watch.config.name
                # The error's own remedy may name collectors that the agent never uses.
                if watch.config.collector == "ebpf":
                    raise CaptureError(f"{name}: {error.cause}", "see `ioprofile doctor`, or set collector") from error
            if self._recorder:
                raise CaptureError(
                    f"the recorder needs eBPF, but {error.cause}", "see `ioprofile doctor`, or remove [recorder]"
                ) from error
            for watch in self._watches:
                watch.wants_ebpf = False
                self._notes.append(
                    f"{watch.config.name}: {error.cause}: using /proc, which knows no roles, mounts or times"
                )
            self._watches = []

    def follow_members(self) -> None:
        """Take in what the watches' scans have just found."""
        self._has_targets = any(watch.members or watch.cgroups for watch in self._watches)
        if self._has_targets:
            self._seen_at = time.monotonic()
        if self._collector:
            self._owners.take_members()
            self._collector.follow_cgroups(self._owners.take_cgroups())
            self._stand_ins.set_mounts(self._mounts())
            for watch in self._watches:
                watch.traced = len(self._handed_over.intersection(watch.members))

    @property
    def is_hurried(self) -> bool:
        return self._collector is not None and self._collector.is_hurried

    def poll(self) -> None:
        if not self._collector:
            if self._has_targets and time.monotonic() >= self._retry_at:
                self._attach()
            return
        try:
            piece = self._collector.read(0)
            self._devices.poll()
        except CaptureError as error:
            self._failed(error)
            self.detach()
            return
        self._take(piece or b"")
        if not self._has_targets and time.monotonic() - self._seen_at > _LINGER_SECONDS:
            self.detach()

    def detach(self) -> None:
        collector, self._collector = self._collector, None
        if not collector:
            return
        self._take(collector.stop())
        self._devices.close()
        if self._recorder:
            self._recorder.end()
        for watch in self._watches:
            watch.traced = 0
            watch.stalls.oldest_call = None

    def _attach(self) -> None:
        slower_than, events_from = math.inf, None
        if self._config.recorder:
            slower_than = self._config.recorder.slower_than
            events_from = min(slower_than, _EVENT_SECONDS)
        options = Options(waits=self._config.waits, events_from=events_from, for_group=True)
        collector = EbpfCollector()
        try:
            collector.start(_Listed("", self._hand_over), options, self._notes)
        except CaptureError as error:
            self._failed(error)
            return
        self._collector = collector
        self._deliveries = Deliveries(slower_than, self._stand_ins.of)
        self._owners = Owners(self._watches)
        self.follow_members()
        self._take(collector.read(0) or b"")
        if self._recorder:
            self._recorder.begin(self._deliveries.header)

    def _hand_over(self) -> list[Process]:
        """The collector asks for the members once a second, and follows the new ones."""
        for watch in self._watches:
            watch.traced = len(watch.members)
        members = dict.fromkeys(process for watch in self._watches for process in watch.members)
        self._handed_over = set(members)
        return list(members)

    def _take(self, piece: bytes) -> None:
        delivery = self._deliveries.feed(piece)
        if delivery is None:
            return
        self._owners.learn(delivery.lineage)
        self._count(delivery)
        if self._config.devices:
            self._devices.add_to(delivery)
        if self._recorder:
            if self._collector:
                self._recorder.gaps = self._collector.gaps()
            self._recorder.add(delivery, self._names_of_watches, self._mounts())

    def _mounts(self) -> set[str]:
        return {mount for watch in self._watches for mount in watch.mounts}

    def _names_of_watches(self, process: int) -> list[str]:
        return sorted(watch.config.name for watch in self._owners.of(process))

    def _count(self, delivery: Delivery) -> None:
        rows: dict[Watch, list[Row]] = defaultdict(list)
        for row in delivery.rows:
            owners = self._owners.of(row.process)
            for watch in owners:
                rows[watch].append(row)
            if not owners and not row.process:
                for watch in self._owners.outside:
                    watch.totals.losses["without_watch"] += row.count
        for watch in self._watches:
            classic = [row for row in rows[watch] if not is_on_request(row.call)]
            used_mounts = watch.totals.add(CallsTable(classic, Coverage("ebpf"), mounts=list(watch.mounts)))
            watch.stalls.add(rows[watch])
            ages = [call.seconds for call in delivery.in_flight if watch in self._owners.of(call.process)]
            watch.stalls.oldest_call = max(ages, default=0.0)
            # The kernel cannot tell whose calls it had no room for, so every watch may have lost
            # them.
            watch.totals.losses["dropped"] += delivery.dropped
            if self._config.devices:
                self._devices.include({mount: watch.mounts[mount] for mount in used_mounts & watch.mounts.keys()})
        for process, count in delivery.without_file.items():
            for watch in self._owners.of(process):
                watch.totals.losses["without_file"] += count

    def _failed(self, error: CaptureError) -> None:
        for watch in self._watches:
            watch.failures += 1
            watch.traced = 0
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._notes.append(f"{error.cause}: trying eBPF again in {_RETRY_SECONDS} s")
