"""The sampling collector (see docs/methods/capture.md).

It writes the time blocked by call and file, as a framed capture.
"""

import itertools
import os
import time
from collections import defaultdict

from ioprofile.aggregate import frames
from ioprofile.aggregate.facts import stopped_fact
from ioprofile.aggregate.table import UNKNOWN_FILE, WAITS
from ioprofile.collectors.base import Options, Reason, Target
from ioprofile.collectors.choose import refuse_unsupported
from ioprofile.collectors.observer import Observer, brief_threads_note
from ioprofile.collectors.sample import limits
from ioprofile.collectors.sample.account import Share
from ioprofile.collectors.sample.sampler import Sampler
from ioprofile.collectors.sample.thread import now
from ioprofile.collectors.trial import try_on_own_child
from ioprofile.collectors.waiting import Wait
from ioprofile.errors import CaptureError
from ioprofile.notes import Notes
from ioprofile.system.accounting import Accounting
from ioprofile.system.process import Process, proc_link, status_of
from ioprofile.system.ptrace import refusal
from ioprofile.system.syscalls import CALLS, UNKNOWN_CALL
from ioprofile.system.threads.blocked import PAGE_FAULT
from ioprofile.system.threads.state import schedstat_of
from ioprofile.text import human_seconds

_CALL_NAMES = [UNKNOWN_CALL, *CALLS]
_CALL_NUMBERS = {UNKNOWN_CALL: 0} | {
    name: 4 * index + CALLS[name].direction for index, name in enumerate(CALLS, start=1)
}
# Past this many files, names are announced afresh, because the reader forgets old ones too.
_MAX_FILES = 100_000
_NOTABLE_SECONDS = 0.1
_NOTABLE_SHARE = 0.1
_MIN_UNPLACED_SECONDS = 0.01  # This is much of a short task, which has the fewest samples.
_BRIEF_WAITS_NOTE = (
    "much of the time is in brief waits, which samples estimate least well, above all where the CPUs are busy: "
    "--collector ebpf --waits measures them"
)
_UNNAMED_FAULTS_NOTE = (
    "/proc does not tell which of a process's mapped files a page fault is for, "
    f"so some mmap_read is under {UNKNOWN_FILE}: --collector ebpf names them"
)


class SampleCollector:
    """Follows a tree of processes through /proc, and never stops or traces them."""

    name = "sample"

    def __init__(self) -> None:
        self._sampler: Sampler | None = None
        self._unsent = b""
        self._second = 0
        self._files: dict[str, int] = {}
        self._numbers = itertools.count(1)
        self._causes: dict[tuple[str, str | None], str] = {}
        self._notes: dict[str, str] = {}
        self._unseen: set[str] = set()

    def start(self, target: Target, options: Options, notes: Notes) -> None:
        refuse_unsupported(self.name, target, options)
        assert isinstance(target, Process)
        _require_schedstat()
        if not target.is_running():
            raise CaptureError(f"process {target.pid} ended before it could be traced", "try `ioprofile run`")
        if _is_protected(target.pid) and status_of(target.pid).get("Uid", "").split()[:1] != [str(os.getuid())]:
            raise refusal(target)
        self._target = target
        self._accounting = Accounting(target)
        mounts = target.mount_points()
        started, clock = time.time(), time.monotonic_ns()
        self._sampler = Sampler(target)
        self._unsent = frames.MAGIC
        self._add_facts(
            version=frames.VERSION, collector=self.name, calls=_CALL_NAMES, started=started, clock=clock,
            sampled=True, waits=True, histograms=False, stacks=False, jumps=False, events_from=None,
            all_fds=False, mounts=mounts,
        )  # fmt: skip
        if note := limits.hidepid_note():
            self._note("hidepid", note)

    def read(self, timeout: float) -> bytes | None:
        sampler = self._sampler
        if sampler and not self._unsent:
            end_of_second = sampler.started + self._second + 1
            sampler.sample_until(min(now() + timeout, end_of_second))
            if sampler.has_lost(self._target.pid) and not self._target.is_running():
                return None
            if now() >= end_of_second:
                self._settle(sampler)
        piece, self._unsent = self._unsent, b""
        return piece

    def stop(self, reason: Reason = "time") -> bytes:
        sampler, self._sampler = self._sampler, None
        if sampler is None:
            return b""
        try:
            accounted = self._accounting.change()
            sampler.sample()
            ended = time.time()
            self._settle(sampler)
            self._note_gaps(sampler)
        finally:
            sampler.close()
        if stopped := Observer(self._target, with_times=False).stopped():
            self._add_facts(**stopped_fact(stopped))
        self._add_facts(ended=ended, reason=reason, accounted=accounted)
        rest, self._unsent = self._unsent, b""
        return rest

    def _settle(self, sampler: Sampler) -> None:
        facts, shares = sampler.settle(self._second)
        if sampler.calls.unseen != self._unseen:
            self._unseen = set(sampler.calls.unseen)
            facts["unseen"] = sorted(self._unseen)
        self._add_facts(**facts)
        self._add_rows(shares)
        self._second = int(now() - sampler.started)
        for pid, withheld in sampler.take_withheld().items():
            self._note(f"withheld {withheld}", limits.withheld_note(pid, withheld))

    def _add_rows(self, shares: dict[Wait, Share]) -> None:
        if len(self._files) > _MAX_FILES:
            self._files.clear()
            self._causes.clear()
        # A brief wait may end before we read where it sleeps. Others of its kind tell its cause.
        for wait in shares:
            if wait.blocked.wait:
                self._causes[wait.blocked.call, wait.blocked.filename] = wait.blocked.wait
        names = []
        samples: defaultdict[bytes, int] = defaultdict(int)
        waits: defaultdict[bytes, list[int]] = defaultdict(lambda: [0] * len(WAITS))
        for wait, share in shares.items():
            blocked = wait.blocked
            name = blocked.filename or UNKNOWN_FILE
            if blocked.call == PAGE_FAULT and not blocked.filename:
                self._note("faults", _UNNAMED_FAULTS_NOTE)
            if name not in self._files:
                self._files[name] = next(self._numbers)
                names.append((self._files[name], name, True))
            key = frames.KEY.pack(self._files[name], 0, wait.pid, wait.tid, _CALL_NUMBERS[blocked.call], 0, -1, -1)
            cause = blocked.wait or self._causes.get((blocked.call, blocked.filename), "other")
            samples[key] += share.samples
            waits[key][WAITS.index(cause)] += round(share.seconds * 1e9)
        if names:
            self._unsent += frames.json_frame(frames.NAMES, names)
        if waits:
            sums = [
                frames.SUMS_WITH_WAITS.pack(samples[key], 0, sum(split), 0, samples[key], 0, *split)
                for key, split in waits.items()
            ]
            self._unsent += frames.frame(frames.ROWS, b"".join([frames.INTERVAL.pack(self._second), *waits, *sums]))

    def _note_gaps(self, sampler: Sampler) -> None:
        if note := brief_threads_note(sampler):
            self._note("brief", note)
        if sampler.in_brief_waits >= max(_NOTABLE_SECONDS, sampler.on_files / 4):
            self._note("brief waits", _BRIEF_WAITS_NOTE)
        is_notable = sampler.unplaced > _NOTABLE_SHARE * (sampler.on_files + sampler.cpu_seen)
        if is_notable:
            self._add_facts(unplaced=sampler.unplaced)
        if is_notable and sampler.unplaced >= _MIN_UNPLACED_SECONDS:
            self._note(
                "unplaced",
                f"threads slept {human_seconds(sampler.unplaced)} in waits too brief for any sample to catch, "
                "which is in no row and counts as other waits: --collector ebpf sees them all",
            )
        if not self._target.is_running() and (survivors := sampler.survivors()):
            self._note(
                "survivors", f"{survivors} of the target's descendants outlived it; their later waits are missing"
            )

    def _note(self, topic: str, note: str) -> None:
        if topic not in self._notes:
            self._notes[topic] = note
            self._add_facts(note=note)

    def _add_facts(self, **facts: object) -> None:
        self._unsent += frames.json_frame(frames.FACTS, facts)


def _is_protected(pid: int) -> bool:
    return not proc_link(f"{pid}/cwd")


def _require_schedstat() -> None:
    own = schedstat_of(os.getpid(), os.getpid())
    if own is None or not own.timeslices:
        raise CaptureError(
            "this kernel keeps no times in /proc/PID/schedstat", "use one with CONFIG_SCHED_INFO, or another collector"
        )


def probe(notes: Notes) -> None:
    """Sample a child of our own, and note what this collector cannot do."""
    try_on_own_child(SampleCollector())
    notes.append(
        "it is statistical: it gives the time that your own processes are blocked, and no counts, bytes or single calls"
    )
    if scope := limits.yama_scope():
        which = "a process that it did not start" if scope == 1 else "every process"
        notes.append(f"Yama (ptrace_scope={scope}) withholds the calls and files of {which}")
    if note := limits.hidepid_note():
        notes.append(note)
