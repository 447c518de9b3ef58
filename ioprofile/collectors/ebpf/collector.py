"""The eBPF collector (see docs/methods/capture.md).

The kernel folds calls into rows, and we drain those into frames.
"""

import select
import time

from ioprofile.aggregate import facts, frames
from ioprofile.collectors.base import Options, Reason, Target
from ioprofile.collectors.ebpf import libbpf
from ioprofile.collectors.ebpf.announcements import Announcements
from ioprofile.collectors.ebpf.in_flight import LONG_SECONDS, CallsInFlight, is_wanted
from ioprofile.collectors.ebpf.program import Counters, OpenCall, Program, require_support
from ioprofile.collectors.ebpf.tasks import tasks_frame, untagged_events
from ioprofile.collectors.quotas import Quotas
from ioprofile.errors import CaptureError
from ioprofile.notes import Notes
from ioprofile.system.accounting import Accounting
from ioprofile.system.cgroup import Cgroup
from ioprofile.system.host import Host
from ioprofile.system.process import Process, tree_of
from ioprofile.system.syscalls import CALLS

_DRAIN_SECONDS = 1.0
_LOOK_SECONDS = 0.05  # The rings and the fill of the map are checked this often.
_HURRY_SECONDS = 2.0
_MAX_ROUNDS = 8
_WITHOUT = {
    "mmap": "this kernel lacks the hooks for page faults (Linux 5.17 has them), so reads through mmap are not counted",
    "io_uring": "this kernel lacks the hooks for io_uring (Linux 6.0 has them), so its requests are not counted",
}
_WITHOUT_LIBBPF_1 = {
    "mmap": "reads through mmap are not counted: that takes libbpf 1 and Linux 5.17",
    "io_uring": "requests of io_uring are not counted: that takes libbpf 1 and Linux 6.0",
}


def probe(notes: Notes) -> None:
    """Load the program without following a process, and note what this kernel lacks."""
    require_support()
    program = Program(Options(), by_cgroup=False)
    program.close()
    notes.extend(_missing(program))


def _missing(program: Program) -> list[str]:
    reasons = dict(_WITHOUT)
    if libbpf.is_version_0():
        reasons = dict(_WITHOUT_LIBBPF_1)
    if program.lacks_descriptors:
        reasons["mmap"] = (
            "the limit on open files is too low for the hooks for page faults, so reads through mmap "
            "are not counted: raise it with `ulimit -n`"
        )
    return [note for feature, note in reasons.items() if feature not in program.features] + program.notes


class EbpfCollector:
    """Follows a tree of processes, a cgroup or the whole host."""

    name = "ebpf"

    def __init__(self) -> None:
        require_support()
        self._program: Program | None = None

    def start(self, target: Target, options: Options, notes: Notes) -> None:
        self._target = target
        self._followed: set[Process] = set()
        self._by_cgroup = isinstance(target, Cgroup) and target.is_version_2
        program = Program(options, self._by_cgroup, whole_host=isinstance(target, Host))
        started, self._clock = time.time(), time.monotonic_ns()
        try:
            members = self._follow(program)
            # This marks the threads that may already be in a call, and announces every name.
            program.snapshot()
        except BaseException:
            program.close()
            raise
        self._program = program
        self._announcements = Announcements(
            [process.pid for process in members] if options.stacks else [],
            members[0].mounts_by_id() if members else {},
        )
        self._in_flight = CallsInFlight(target, self._announcements.name_of)
        self._quotas = Quotas()
        self._quotas.take_facts((process.pid for process in members), 0)
        self._event_size = frames.EVENT_WITH_WAITS.size if options.waits else frames.EVENT.size
        self._has_listed_calls = False
        self._filled_at = -_HURRY_SECONDS
        self._unfinished = self._skipped_runs = 0
        self._skipped_at_start = program.skipped_runs()
        self._accounting = Accounting(target) if isinstance(target, Process) else None
        self._drained_at, self._reported = 0.0, Counters._make(0 for _ in Counters._fields)
        header = {
            "version": frames.VERSION,
            "collector": self.name,
            "calls": list(CALLS),
            "started": started,
            "clock": self._clock,
            "histograms": options.histograms,
            "stacks": options.stacks,
            "waits": options.waits,
            "host": isinstance(target, Host),
            "events_from": options.events_from,
            "all_fds": options.all_fds,
            "mounts": members[0].mount_points() if members else [],
            "processes": [{"pid": process.pid, "name": process.name} for process in members],
        }
        self._unsent = frames.MAGIC + frames.json_frame(frames.FACTS, header)
        self._unsent += b"".join(frames.json_frame(frames.FACTS, {"note": note}) for note in _missing(program))

    def _follow(self, program: Program) -> list[Process]:
        target = self._target
        if isinstance(target, Host):
            # The program finds these by itself.
            return target.members()
        try:
            if isinstance(target, Cgroup) and self._by_cgroup:
                program.follow_cgroup(target.path)
                # A snapshot finds only marked processes, and a blocked one cannot mark itself.
                members = target.members()
                for process in members:
                    program.follow(process)
                return members
            # A child born before its parent was marked is found by the next look.
            for _ in range(_MAX_ROUNDS):
                members = tree_of(target, *self._followed) if isinstance(target, Process) else target.members()
                fresh = [process for process in members if process not in self._followed]
                for process in fresh:
                    program.follow(process)
                self._followed = set(members)
                if not fresh:
                    break
        except OSError as error:
            raise CaptureError(
                f"cannot follow the target with eBPF ({error.strerror})", "use --collector strace"
            ) from error
        if isinstance(target, Process) and not members:
            raise CaptureError(f"process {target.pid} ended before it could be traced", "try `ioprofile run`")
        return members

    def follow_cgroups(self, masks: dict[int, int]) -> None:
        """Under `for_group`, also trace whatever is in the version 2 cgroups that have these IDs.

        The fact `lineage` gives for each process the union of the masks of the cgroups that hold it.
        """
        if self._program:
            self._program.follow_cgroups(masks)

    @property
    def is_hurried(self) -> bool:
        """Whether the kernel's map of rows has lately filled so fast that it was drained early."""
        return self._elapsed() - self._filled_at < _HURRY_SECONDS

    def gaps(self) -> list[str]:
        """What the program has been unable to see so far. A capture that ends says this itself."""
        return self._program.gaps() if self._program else []

    def read(self, timeout: float) -> bytes | None:
        program = self._program
        if self._unsent:
            unsent, self._unsent = self._unsent, b""
            return unsent
        if program is None or not self._target.is_running():
            return None
        # Only a new stack wakes us early, because its files must be opened while its process lives.
        waiting = select.poll()
        waiting.register(program.announcements_fd, select.POLLIN)
        time.sleep(min(timeout, 0.005))
        waiting.poll(1000 * max(0, min(timeout, _LOOK_SECONDS, self._next_drain() - self._elapsed()) - 0.005))
        is_filling = program.counters().rows_made - self._reported.rows_made > program.row_capacity // 4
        if self._elapsed() < self._next_drain() and not is_filling:
            return self._from_rings(program)
        if is_filling:
            self._filled_at = self._elapsed()
        if isinstance(self._target, Cgroup) and not self._by_cgroup:
            # The kernel can test membership only in version 2, so new members are sought here.
            self._follow(program)
        return self._drain(program)

    def stop(self, reason: Reason = "time") -> bytes:
        program, self._program = self._program, None
        if program is None:
            return b""
        try:
            program.stop()
            ended = time.time()
            accounted = self._accounting.change() if self._accounting else None
            rest = self._unsent + self._drain(program, is_last=True)
            counters = program.counters()
            notes = program.gaps()
        finally:
            program.close()
            self._announcements.close()
        for note in notes + self._closing_notes(counters):
            rest += frames.json_frame(frames.FACTS, {"note": note})
        unseen = ["io_uring"] if counters.io_uring_calls and "io_uring" not in program.features else []
        trailer = {"ended": ended, "reason": reason, "accounted": accounted, "unfinished": self._unfinished}
        return rest + frames.json_frame(frames.FACTS, {**trailer, "unseen": unseen})

    def _closing_notes(self, counters: Counters) -> list[str]:
        notes = []
        if isinstance(self._target, Cgroup) and not self._by_cgroup:
            notes.append(
                "this is a version 1 cgroup, so a process that joined it was found up to a second late, "
                "and one that left was still followed"
            )
        has_ended = isinstance(self._target, Process) and not self._target.is_running()
        if has_ended and (counters.living_offspring or any(process.is_running() for process in self._followed)):
            notes.append("some of the target's descendants outlived it; their later calls are missing")
        return notes

    def _elapsed(self) -> float:
        return (time.monotonic_ns() - self._clock) / 1e9

    def _next_drain(self) -> float:
        return (self._drained_at // _DRAIN_SECONDS + 1) * _DRAIN_SECONDS

    def _from_rings(self, program: Program) -> bytes:
        program.read_clocks()
        # Events are taken first, so that the announcements taken next include all their names.
        events = program.take_events()
        names = self._announcements.frames_for(program.announcements.take_records())
        if not events:
            return names
        return names + frames.frame(frames.EVENTS, untagged_events(events, self._event_size))

    def _drain(self, program: Program, is_last: bool = False) -> bytes:
        second = self._drained_at // _DRAIN_SECONDS * _DRAIN_SECONDS
        interval = frames.INTERVAL.pack(second)
        self._drained_at = self._elapsed()
        counters = program.counters()
        calls, requests, now_ns = program.snapshot(), program.open_requests(), time.monotonic_ns()
        batches = program.take_rows()
        piece = self._from_rings(program)
        piece += self._announcements.tasks.row_frames(interval, batches)
        piece += self._announcements.forget_old_names({call.file for call in calls + requests})
        times = list(program.take_times(second))
        quotas = self._quotas.take_facts((spent.process for spent in times if spent.cpu), second)
        piece += frames.json_frame(frames.FACTS, facts.times_fact(times) | quotas)
        # These are counted as unfinished even where they are not listed.
        self._unfinished = sum(map(is_wanted, requests))
        if counters.lost or counters.aio_unreaped:
            # Some requests have ended without our seeing it, so the others may have too.
            requests = []
        piece += self._in_flight_frames(calls, requests, now_ns, is_last)
        skipped_runs = program.skipped_runs() - self._skipped_at_start
        half_seen = counters.half_seen - self._reported.half_seen
        if skipped_runs > self._skipped_runs or half_seen:
            missed = {"hooks_skipped": skipped_runs - self._skipped_runs, "half_seen": half_seen}
            piece += frames.json_frame(frames.FACTS, missed)
        self._skipped_runs = skipped_runs
        lost = program.counters().lost
        if lost > self._reported.lost:
            piece += frames.json_frame(frames.FACTS, {"lost": lost - self._reported.lost})
        self._reported = counters._replace(lost=lost)
        return piece

    def _in_flight_frames(self, calls: list[OpenCall], requests: list[OpenCall], now_ns: int, is_last: bool) -> bytes:
        described = self._in_flight.describe(calls, requests, now_ns)
        self._unfinished += sum(not call.call.startswith(("aio_", "io_uring_")) for call in described)
        if not is_last:
            described = [call for call in described if call.seconds >= LONG_SECONDS]
        holders, self._in_flight.holders = self._in_flight.holders, []
        piece = tasks_frame(holders)
        if is_last and (stopped := self._in_flight.stopped()):
            piece += frames.json_frame(frames.FACTS, facts.stopped_fact(stopped))
        # An empty snapshot is needed only to clear the one before it.
        if described or self._has_listed_calls:
            piece += frames.json_frame(frames.FACTS, facts.in_flight_fact(described, (now_ns - self._clock) / 1e9))
        self._has_listed_calls = bool(described)
        return piece
