"""How much taking a sample disturbs the threads that it looks at.

Where the CPUs are busy, a sample takes one of them from the target. A disk goes on ending waits
meanwhile, but the threads that lost the CPU begin no new ones. So with two busy CPUs, a sample
finds only half of the waits that are briefer than itself.
"""

import os
import random
import struct
from contextlib import suppress

from ioprofile.system.capacity import cpu_times
from ioprofile.system.raw_call import IS_X86, prctl, raw_call
from ioprofile.system.syscalls import MACHINES

# With more CPUs than this, losing one to a sample matters less than the samples' own noise.
_MAX_CPUS = 20
# With this many CPUs idle on average, a sample finds one that nobody else needs.
_SPARE_CPUS = 0.75
_SCHED_SETATTR = 314 if IS_X86 else 274
_SCHED_ATTR = struct.Struct("=II8xi4xQ16x")  # These are the size, policy, nice value and runtime.
_SHORT_SLICE_NS = 300_000
_USUAL_SLICE = 0
_PR_SET_TIMERSLACK = 29
_NO_SLACK, _USUAL_SLACK = 1, 0


class Intrusion:
    """Create, use and close it in the thread that takes the samples."""

    def __init__(self, pid: int) -> None:
        self._cpus = os.sched_getaffinity(0)
        with suppress(OSError):
            self._cpus |= os.sched_getaffinity(pid)
        self._before = cpu_times(self._cpus) if len(self._cpus) <= _MAX_CPUS else None
        # This is the share of the target's work that stands still during a sample.
        self.stalled_share = 0.0
        _ask_for_slice(_SHORT_SLICE_NS)
        _set_timer_slack(_NO_SLACK)

    def measure(self) -> None:
        """Work out `stalled_share` from how busy the CPUs have been since the last time."""
        if self._before is None:
            return
        before, after = self._before, cpu_times(self._cpus)
        if after.total > before.total:
            self._before = after
            unused = after.idle + after.iowait - before.idle - before.iowait
            idle_cpus = len(self._cpus) * unused / (after.total - before.total)
            self.stalled_share = 1 / len(self._cpus) if idle_cpus < _SPARE_CPUS else 0.0

    def move_at_random(self) -> None:
        """The scheduler would leave us on one CPU, whose threads may wait more or less than the rest."""
        allowed = os.sched_getaffinity(0)
        # The CPU may leave our cpuset meanwhile.
        with suppress(OSError):
            os.sched_setaffinity(0, {random.choice(list(allowed))})
            os.sched_setaffinity(0, allowed)

    def close(self) -> None:
        _ask_for_slice(_USUAL_SLICE)
        _set_timer_slack(_USUAL_SLACK)


def _set_timer_slack(nanoseconds: int) -> None:
    """Without slack, a sleep ends late by only as long as it takes to wake up."""
    prctl(_PR_SET_TIMERSLACK, nanoseconds)


def _ask_for_slice(nanoseconds: int) -> None:
    """From Linux 6.12, a thread with a short time slice gets a CPU as soon as it wakes.

    Otherwise it tends to run just after another thread has gone to sleep, which is no random
    moment. The slice needs no privilege and gives no more CPU time. Older kernels ignore it.
    """
    if os.uname().machine in MACHINES and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        with suppress(OSError):
            raw_call(_SCHED_SETATTR, 0, _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, nice, nanoseconds), 0)
