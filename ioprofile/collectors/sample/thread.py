"""Take samples of one thread."""

import re
import time
from collections.abc import Callable

from ioprofile.aggregate.table import Task
from ioprofile.collectors.sample.account import Account, Share
from ioprofile.collectors.sample.limits import Withheld
from ioprofile.collectors.waiting import Wait
from ioprofile.system.process import proc_link, status_of
from ioprofile.system.syscalls import CALLS
from ioprofile.system.threads.blocked import Blocked, is_32_bit_call, is_file_wait
from ioprofile.system.threads.files import ProcFiles
from ioprofile.system.threads.state import transfers_of

# A thread that has been idle for this many samples is asked only whether it has run.
_DORMANT_SAMPLES = 3
_NOTABLE_SECONDS = 0.001
_NO_TIME = b"0 0 0\n"
_STACK_FRAME = re.compile(r"\] (\w[\w.]*)")

# This takes a sleeping thread and its registers, or None where they are withheld.
FindCall = Callable[["SampledThread", bytes | None], Blocked | None]


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class SampledThread:
    """One thread, with what it has done since the last settlement."""

    def __init__(self, pid: int, tid: int, born: float | None) -> None:
        """With `born`, the thread began during the capture, and counts from then on."""
        self.pid, self.tid = pid, tid
        self.task: Task | None = None
        self.wait: Wait | None = None
        self.has_ended = False
        self.has_run = True
        self.withheld: Withheld | None = None
        self.files = ProcFiles(f"{pid}/task/{tid}")
        self._account = Account()
        self._is_first_sample = born is None
        self._is_asleep = False
        self._is_in_32_bit_call = False
        self._idle_samples = 0
        self._glanced_registers: bytes | None = None
        self._glanced_function: bytes | None = None
        self._is_fleeting = False
        self._counted_glances = 0
        self._glanced_sleeps: list[tuple[Wait | None, bool]] = []
        self._sleep: tuple[bytes | None, bytes | None] = None, None  # These are the registers and schedstat.
        self._registers: bytes | None = None
        self._function: bytes | None = None
        self._switches: str | None = "0"
        if born is None:
            self._switches = self._read_switches()
            self._schedstat = self.files.read("schedstat") or _NO_TIME
            self._seen = now()
        else:
            self._schedstat, self._seen = _NO_TIME, born
        self._active = sum(_seconds_in(self._schedstat))
        self._settled = self._seen, *_seconds_in(self._schedstat)

    def take_glance(self, registers: bytes) -> None:
        """Keep the registers that were read ahead of the sample that follows."""
        self._glanced_registers = registers

    def glance_at_function(self) -> None:
        self._glanced_function = self.files.read("wchan")

    def glance_again(self) -> None:
        """Find out whether the wait that the glance found is over already."""
        self._is_fleeting = self.files.read("syscall") != self._glanced_registers
        if self._is_fleeting and not is_file_wait((self._glanced_function or b"0").decode()):
            # The function may be that of a later sleep, which would make this one look idle.
            self._glanced_function = b"0"

    def count_glance(self, find_call: FindCall) -> None:
        """Let the glance share in the time that the next sample accounts for."""
        self._counted_glances += 1
        registers, self._function = self._glanced_registers, self._glanced_function
        if not registers or registers.startswith(b"running"):
            return
        wait = None
        if self._function:
            self._sleep = registers, self.files.read("schedstat")
            if blocked := find_call(self, registers):
                wait = Wait(self.pid, self.tid, blocked, self._seen, self._seen, (), False)
        self._glanced_sleeps.append((wait, self._is_fleeting))

    def forget_glance(self) -> None:
        self._glanced_registers = self._glanced_function = None
        self._is_fleeting = False

    def sample(self, find_call: FindCall) -> None:
        """Look at the thread now, and account for its time since the sample before."""
        registers, self._function, is_fleeting = self._glanced_registers, self._glanced_function, self._is_fleeting
        self.forget_glance()
        looks, self._counted_glances = 1 + self._counted_glances, 0
        glanced_sleeps, self._glanced_sleeps = self._glanced_sleeps, []
        schedstat = self.files.read("schedstat")
        has_run = schedstat != self._schedstat
        if not has_run and self._idle_samples >= _DORMANT_SAMPLES:
            self._seen = now()
            return
        if not schedstat:
            self.end()
            return
        registers = registers or self.files.read("syscall")
        # The thread may have moved on between a glance and the reading of its counters.
        if registers != self._registers:
            has_run, self._registers = True, registers
            self._is_in_32_bit_call = is_32_bit_call(self.pid, self.tid, registers or b"")
        self._sleep = registers, schedstat
        if self._is_in_32_bit_call:
            self.withheld, registers = "32-bit", None
        seen = now()
        gap, self._seen = seen - self._seen, seen
        was_asleep = self._is_asleep
        if registers is None:
            state = self.state()
            self._is_asleep, is_zombie = state != "R", state in "ZX"
            if state in "SD" and not self.withheld:
                self._find_what_is_withheld()
        else:
            self._is_asleep = not registers.startswith(b"running")
            # A thread that has exited has no stack, and so no registers.
            is_zombie = registers in (b"", b"-1 0x0 0x0\n") and self.state() in "ZX"

        if is_zombie:
            self._end_as_zombie(schedstat, gap)
            return
        if was_asleep and self._is_asleep and not has_run:
            self._sleep_on(gap, registers, find_call)
            return
        active_before, self._active = self._active, sum(_seconds_in(schedstat))
        blocked_seconds = gap - (self._active - active_before)
        if self._idle_samples >= _DORMANT_SAMPLES:
            # It may have waited for a CPU during samples that took it to be idle.
            blocked_seconds = max(0.0, blocked_seconds)
        self._schedstat, self._idle_samples, self.has_run = schedstat, 0, True
        for wait, was_fleeting in glanced_sleeps:
            self._account.add_claim(gap / looks, wait, was_fleeting)
        if self._is_asleep:
            self._follow(find_call(self, registers))
            self._account.add_asleep(blocked_seconds, gap / looks, self.wait, is_fleeting)
        else:
            if self.wait and not self._is_same_transfer(self.wait):
                self.wait = None
            self._account.add_running(blocked_seconds)
            if glanced_sleeps:
                # It slept a moment ago, so its counters lag by no more than that.
                self._account.confirm_provisional()
        self._is_first_sample = False

    def state(self) -> str:
        """The letter that ps shows."""
        stat = self.files.read("stat") or b""
        return stat.rpartition(b") ")[2][:1].decode() or "X"

    def innermost_function(self) -> str:
        """Where the thread sleeps in the kernel. It is "0" if the kernel does not tell."""
        return (self._function or self.files.read("wchan") or b"0").decode()

    def stack(self) -> list[str]:
        """The kernel functions that the thread sleeps in, which only root may see."""
        return _STACK_FRAME.findall((self.files.read("stack") or b"").decode())

    def is_in_same_sleep(self) -> bool:
        """Whether the thread is still in the very sleep that the sample found."""
        return (self.files.read("syscall"), self.files.read("schedstat")) == self._sleep

    def end(self) -> None:
        self.has_ended, self.wait = True, None
        self.files.close()

    def settle(self, stalled_share: float) -> tuple[dict[Wait, Share], float]:
        """Return the share of each call, and the blocked seconds that no sample could assign."""
        missed = 0.0
        # No later sample can confirm the last sleeps of a thread that has ended.
        if self.has_run and (self.has_ended or not self._account.has_seen_sleep):
            missed = self._account.drop_provisional()
            # Without a sleep, the time was taken by interrupts or by the machine's host.
            if missed < _NOTABLE_SECONDS or not self._has_gone_to_sleep():
                missed = 0.0
        shares, unplaced = self._account.settle(stalled_share)
        return shares, unplaced + missed

    def take_times(self) -> tuple[float, float, float]:
        """Return the seconds that it lived, ran and waited for a CPU since the last time."""
        before = self._settled
        self._settled = after = self._seen, *_seconds_in(self._schedstat)
        return after[0] - before[0], max(0.0, after[1] - before[1]), max(0.0, after[2] - before[2])

    def _end_as_zombie(self, schedstat: bytes, gap: float) -> None:
        """End a zombie.

        Its counters are final, and it is taken to have ended mid-way in the gap.
        """
        active = sum(_seconds_in(schedstat)) - self._active
        self._seen -= max(0.0, gap - active) / 2
        # Whatever exceeds the gap was missing from the counters before, and so passed for time blocked.
        self._account.add_running(min(0.0, gap - active))
        self._schedstat, self.has_run = schedstat, True
        self.end()

    def _find_what_is_withheld(self) -> None:
        may_see_files = bool(proc_link(f"{self.pid}/task/{self.tid}/cwd"))
        # A thread that is exiting hides everything too, but has no memory left.
        if "VmSize" in status_of(f"{self.pid}/task/{self.tid}"):
            self.withheld = "calls" if may_see_files else "everything"

    def _has_gone_to_sleep(self) -> bool:
        before, self._switches = self._switches, self._read_switches()
        return self._switches not in (None, before)

    def _read_switches(self) -> str | None:
        return status_of(f"{self.pid}/task/{self.tid}").get("voluntary_ctxt_switches")

    def _sleep_on(self, gap: float, registers: bytes | None, find_call: FindCall) -> None:
        """Count a sample of a thread that has not run since the one before."""
        wait = self.wait
        # For a moment after a thread has gone to sleep, the kernel may not tell where.
        is_young = wait is None or wait.last_seen == wait.first_seen
        if is_young and (wait is None or wait.blocked.wait is None):
            blocked = find_call(self, registers)
            if wait and blocked:
                wait.blocked = blocked
            else:
                self._follow(blocked)
        if self.wait:
            self.wait.last_seen = self._seen
            self._account.add_unbroken(self.wait, gap)
        else:
            self._idle_samples += 1

    def _follow(self, blocked: Blocked | None) -> None:
        """Begin a new wait, unless the thread is still in the same read or write."""
        earlier, self.wait = self.wait, None
        if blocked is None:
            return
        transfers: tuple[str, ...] = ()
        if earlier and earlier.blocked.registers == blocked.registers and _is_transfer(blocked):
            # A long read or write wakes up many times, but is counted only when it returns.
            transfers = transfers_of(self.pid, self.tid)
            if transfers and (transfers, blocked.wait) == (earlier.transfers, earlier.blocked.wait):
                earlier.last_seen = self._seen
                self.wait = earlier
                return
        self.wait = Wait(self.pid, self.tid, blocked, self._seen, self._seen, transfers, self._is_first_sample)

    def _is_same_transfer(self, wait: Wait) -> bool:
        has_lasted = wait.last_seen > wait.first_seen
        return has_lasted and bool(wait.transfers) and wait.transfers == transfers_of(self.pid, self.tid)


def _is_transfer(blocked: Blocked) -> bool:
    return blocked.fd is not None and blocked.call in CALLS and bool(CALLS[blocked.call].direction)


def _seconds_in(schedstat: bytes) -> tuple[float, float]:
    """The seconds on a CPU, and those in the run queue."""
    cpu, run_queue, _ = schedstat.split()
    return int(cpu) / 1e9, int(run_queue) / 1e9
