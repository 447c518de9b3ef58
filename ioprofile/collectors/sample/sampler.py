"""Sample every thread of a tree of processes at random moments."""

import os
import random
import time
from typing import Any, NamedTuple

from ioprofile.aggregate import facts
from ioprofile.aggregate.table import ThreadTime
from ioprofile.collectors.quotas import Quotas
from ioprofile.collectors.sample.account import Share
from ioprofile.collectors.sample.calls import CallFinder
from ioprofile.collectors.sample.glances import glance_at
from ioprofile.collectors.sample.intrusion import Intrusion
from ioprofile.collectors.sample.limits import Withheld
from ioprofile.collectors.sample.thread import SampledThread, now
from ioprofile.collectors.task_names import TaskNames
from ioprofile.collectors.waiting import Wait, find_holders
from ioprofile.system.process import Descendants, Process, numbered_entries
from ioprofile.system.syscalls import UNKNOWN_CALL
from ioprofile.system.threads.files import ProcFiles
from ioprofile.system.threads.state import state_of

_MIN_GAP_SECONDS = 0.01
# Samples become rarer as the threads grow in number, so that all our work takes this share of a
# CPU.
_CPU_SHARE = 0.024
# However much the rest of that work takes, the samples themselves may have this share.
_MIN_SAMPLING_CPU_SHARE = 0.008
# A task may end within a few gaps, so the first samples come this much closer. The gaps reach their
# full length after this many seconds.
_FIRST_GAPS_SHARE = 0.25
_RAMP_SECONDS = 0.5
_SEARCH_CPU_SHARE = 0.003
# Searches may save up their share for this long, since programs start their threads in bursts.
_SEARCH_BURST_SECONDS = 5.0
_MAX_SEARCH_GAP_SECONDS = 1.0
_GLANCE_SECONDS = 10
_CALM_SECONDS = 1.0
_GLANCES_IN_A_BURST = 8
_BURST_GAP_SECONDS = 0.001, 0.002  # The target has this long to recover from a glance.
_SMOOTHING = 8  # Costs are averaged over about this many samples.
_LOCK_GAP_SECONDS = 0.25
# A new process is named again in each of its first samples, since it will soon call exec.
_YOUNG_SAMPLES = 3
_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


class Settlement(NamedTuple):
    """What the threads did since the last settlement."""

    facts: dict[str, Any]
    shares: dict[Wait, Share]


class Sampler:
    """Create one as the capture starts, call `sample_until` in a loop, and `settle` each second."""

    def __init__(self, target: Process) -> None:
        self.calls = CallFinder(target)
        self._withheld: dict[int, Withheld] = {}
        self.cpu_seen = 0.0
        self.on_files = 0.0
        # This part of `on_files` is from calls that only one sample found.
        self.in_brief_waits = 0.0
        self.unplaced = 0.0
        self._descendants = Descendants(target)
        self._threads: dict[int, SampledThread] = {}
        self._ended: list[SampledThread] = []
        self._not_on_files = b"running", *self.calls.idle_calls
        self._last_on_files: dict[SampledThread, int] = {}
        self._last_fleeting: dict[SampledThread, int] = {}
        self._zombies: set[int] = set()
        self._young: dict[SampledThread, int] = {}
        self._names = TaskNames()
        self._quotas = Quotas()
        self._samples = 0
        self._has_reported_calls = False
        self._newest_pid = b""
        self._whole_cost = self._sampling_cost = 0.0
        self._load = ProcFiles("")
        self._random = random.Random()
        self._intrusion = Intrusion(target.pid)
        self.started = self._searched = self._last_birth = self._next_lock_search = now()
        self._next_search = self.started - _SEARCH_BURST_SECONDS
        self._search(is_first=True)
        self._cpu_at_start = self._cpu_of_members()
        self._next_sample, self._cpu_at_sample = now(), time.thread_time()
        self.sample()

    def sample_until(self, deadline: float) -> None:
        """Sleep and take the samples that are due. Return by the deadline, or just after."""
        if self._next_sample > deadline:
            time.sleep(max(0.0, deadline - now()))
        # Waking up costs as much as a sample, so we return right after the last sample that is due
        # instead of sleeping until the deadline.
        while self._next_sample <= deadline:
            cpu_before = time.thread_time()
            self._glance()
            self.sample()
            self._plan_next(time.thread_time() - cpu_before)
            if self._search_is_due():
                cpu_before = time.thread_time()
                self._search(is_first=False)
                earliest = max(self._next_search, now() - _SEARCH_BURST_SECONDS)
                self._next_search = earliest + (time.thread_time() - cpu_before) / _SEARCH_CPU_SHARE

    def sample(self) -> None:
        """Take one sample of every thread."""
        find_call = self.calls.find
        for thread in self._threads.values():
            thread.sample(find_call)
        for thread in [thread for thread in self._threads.values() if thread.has_ended]:
            self._retire(thread)
        self._samples += len(self._threads)
        if self._young:
            self._name_young()
        self._identify_lock_waits()

    def settle(self, second: int) -> Settlement:
        """Close the accounts of the interval that began at this second of the capture."""
        self._names.begin_look()
        for thread in list(self._threads.values()):
            if thread.has_run:
                self._name(thread)
        waits = self._waits()
        self._find_holders(waits)
        self._intrusion.measure()
        all_shares: dict[Wait, Share] = {}
        times = []
        for thread in [*self._threads.values(), *self._ended]:
            shares, unplaced = thread.settle(self._intrusion.stalled_share)
            thread.has_run = False
            all_shares |= shares
            if shares:
                self._last_on_files[thread] = second
            if any(share.fleeting_weight for share in shares.values()):
                self._last_fleeting[thread] = second
            on_files = sum(share.seconds for share in shares.values())
            time_spent = ThreadTime(thread.pid, thread.tid, second, *thread.take_times(), on_files)
            times.append(time_spent)
            self.cpu_seen += time_spent.cpu
            self.on_files += on_files
            self.in_brief_waits += sum(share.seconds for share in shares.values() if share.samples == 1)
            self.unplaced += unplaced
            if thread.withheld:
                self._withheld[thread.pid] = thread.withheld
        self._ended = []
        self._last_on_files = _recent(self._last_on_files, second)
        self._last_fleeting = _recent(self._last_fleeting, second)

        found = self._quotas.take_facts((thread.pid for thread in self._threads.values()), second)
        if tasks := self._names.take():
            found |= facts.tasks_fact(tasks)
        if waits or self._has_reported_calls:
            calls = sorted((wait.in_flight() for wait in waits), key=lambda call: -call.seconds)
            found |= facts.in_flight_fact(calls, now() - self.started)
        self._has_reported_calls = bool(waits)
        found |= facts.times_fact(times) | facts.samples_fact(second, self._samples)
        self._samples = 0
        return Settlement(found, all_shares)

    def take_withheld(self) -> dict[int, Withheld]:
        """The processes whose calls we may not see, each with what is withheld."""
        withheld, self._withheld = self._withheld, {}
        return withheld

    def has_lost(self, tid: int) -> bool:
        """Whether this thread has ended or was never found."""
        return tid not in self._threads

    def cpu_unseen(self) -> float:
        """The CPU seconds of threads that lived between two samples, or after their last one."""
        return max(0.0, self._cpu_of_members() - self._cpu_at_start - self.cpu_seen)

    def survivors(self) -> int:
        """The number of processes that are still running."""
        return sum(process.is_running() for process in self._descendants.members())

    def close(self) -> None:
        for thread in self._threads.values():
            thread.end()
        self._load.close()
        self._intrusion.close()

    def _glance(self) -> None:
        """Sleep until the next sample is due, and glance at the threads that use files."""
        moment, is_crowded = self._next_sample, bool(self._intrusion.stalled_share)
        # Bursts make samples and searches rarer, which would miss more short-lived processes.
        if is_crowded and self._last_fleeting and now() - self._last_birth > _CALM_SECONDS:
            self._intrusion.move_at_random()
            # After a long sleep the processor's caches are cold, and a glance takes twice as long.
            # So the first one only warms them for several more, each of which counts as a sample.
            for number in range(_GLANCES_IN_A_BURST):
                for thread in glance_at(moment, self._last_fleeting, self._not_on_files, is_timed=number > 0):
                    if number:
                        thread.count_glance(self.calls.find)
                        self._samples += 1
                    thread.forget_glance()
                moment = now() + self._random.uniform(*_BURST_GAP_SECONDS)
        glance_at(moment, self._last_on_files, self._not_on_files, is_timed=is_crowded)

    def _plan_next(self, sampling_cost: float) -> None:
        # The costs are smoothed, so that the gap does not depend on what the last sample found.
        before, self._cpu_at_sample = self._cpu_at_sample, time.thread_time()
        self._whole_cost += (self._cpu_at_sample - before - self._whole_cost) / _SMOOTHING
        self._sampling_cost += (sampling_cost - self._sampling_cost) / _SMOOTHING
        affordable = min(self._whole_cost / _CPU_SHARE, self._sampling_cost / _MIN_SAMPLING_CPU_SHARE)
        mean_gap = max(_MIN_GAP_SECONDS, affordable)
        mean_gap *= min(1.0, max(_FIRST_GAPS_SHARE, (now() - self.started) / _RAMP_SECONDS))
        # A fixed gap could fall in step with the target's own timers.
        self._next_sample = now() + mean_gap * self._random.uniform(0.5, 1.5)

    def _search_is_due(self) -> bool:
        if now() < self._next_search:
            return False
        # The last field is the newest ID in our PID namespace, unless a container's /proc fakes it.
        load = self._load.read("loadavg") or b""
        before, self._newest_pid = self._newest_pid, load.rpartition(b" ")[2]
        return self._newest_pid != before or now() - self._searched > _MAX_SEARCH_GAP_SECONDS

    def _search(self, is_first: bool) -> None:
        """Find the threads that are new."""
        began = now()
        self._names.begin_look()
        present = set()
        for process in self._descendants.members():
            for tid in numbered_entries(f"{process.pid}/task"):
                present.add(tid)
                if tid not in self._threads:
                    self._add(process.pid, tid, is_first)
        self._zombies &= present
        self._searched = began

    def _add(self, pid: int, tid: int, is_first: bool) -> None:
        state = state_of(pid, tid)
        if state is None or (state.state in "ZX" and (is_first or tid in self._zombies)):
            return
        born = None
        # A thread that calls exec takes over the ID of a leader that has ended, with an older
        # birth.
        if not is_first and state.born + 2 * _TICK_SECONDS >= self._searched and tid not in self._zombies:
            # The kernel rounds a birth down to a tick.
            born = min(now(), max(self._searched, state.born + _TICK_SECONDS / 2))
        thread = self._threads[tid] = SampledThread(pid, tid, born)
        thread.task = self._names.name(pid, tid, state.name, None)
        if born is not None:
            self._last_birth = born
            thread.sample(self.calls.find)
        if thread.has_ended:
            self._retire(thread)
        elif pid == tid:
            self._young[thread] = _YOUNG_SAMPLES

    def _name_young(self) -> None:
        self._names.begin_look()
        young, self._young = self._young, {}
        for thread, samples_left in young.items():
            if not thread.has_ended:
                self._name(thread)
            if samples_left > 1:
                self._young[thread] = samples_left - 1

    def _name(self, thread: SampledThread) -> None:
        if name := thread.files.read("comm"):
            text = os.fsdecode(name.removesuffix(b"\n"))
            thread.task = self._names.name(thread.pid, thread.tid, text, thread.task)

    def _retire(self, thread: SampledThread) -> None:
        del self._threads[thread.tid]
        self._ended.append(thread)
        self._zombies.add(thread.tid)

    def _waits(self) -> list[Wait]:
        return [thread.wait for thread in self._threads.values() if thread.wait]

    def _identify_lock_waits(self) -> None:
        """Under Yama only /proc/locks tells the file of a lock, and only while the wait lasts."""
        if not self.calls.has_unknown_calls or now() < self._next_lock_search:
            return
        unknown = [wait for wait in self._waits() if wait.blocked.call == UNKNOWN_CALL]
        self._find_holders(unknown)
        if any(wait.holder_sought and wait.holder_sought >= wait.last_seen for wait in unknown):
            self._next_lock_search = now() + _LOCK_GAP_SECONDS

    def _find_holders(self, waits: list[Wait]) -> None:
        for holder in find_holders(waits, now()) - self._threads.keys():
            self._names.name_outsider(holder)

    def _cpu_of_members(self) -> float:
        states = [state_of(process.pid) for process in self._descendants.members()]
        return sum(state.cpu_seconds for state in states if state)


def _recent(last_seconds: dict[SampledThread, int], second: int) -> dict[SampledThread, int]:
    return {thread: last for thread, last in last_seconds.items() if second - last < _GLANCE_SECONDS}
