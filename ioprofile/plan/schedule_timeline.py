"""What each node has free over time.

All the resources of a job or a node are fields of one integer. Above each field of a node stands a guard bit, which a
subtraction clears only if that resource runs out, so one subtraction tests them all.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate

import numpy as np

from ioprofile.plan.greedy import Amounts
from ioprofile.plan.schedule_model import Problem


class Timeline:
    """`free[i]` holds from `times[i]` to `times[i + 1]`. The last time is infinite."""

    def __init__(self, times: list[float], free: list[int], guards: int) -> None:
        self.times, self.free, self.guards = times, free, guards
        self._full_until: dict[int, float] = {}  # by need; room only ever shrinks

    def copy(self) -> "Timeline":
        return Timeline(self.times[:], self.free[:], self.guards)

    def earliest(self, need: int, ready: float, seconds: float, before: float) -> float:
        """The first start from `ready` with room for `seconds`, in a gap or at the end. Infinite unless `before`."""
        if not seconds:
            return ready
        times, free, guards = self.times, self.free, self.guards
        full_until = self._full_until.get(need, 0.0)
        start = ready if ready > full_until else full_until
        at = bisect_right(times, start) - 1
        if ready <= full_until:
            while start < before and (free[at] - need) & guards != guards:
                at += 1
                start = times[at]
            self._full_until[need] = start
        while start < before:
            fits = (free[at] - need) & guards == guards
            at += 1
            if not fits:
                start = times[at]
            elif times[at] >= start + seconds:
                return start
        return math.inf

    def take(self, need: int, start: float, end: float) -> None:
        for at in range(self._split(start), self._split(end)):
            self.free[at] -= need

    def _split(self, time: float) -> int:
        at = bisect_left(self.times, time)
        if self.times[at] != time:
            self.times.insert(at, time)
            self.free.insert(at, self.free[at - 1])
        return at


def encode(problem: Problem) -> tuple[list[int], list[Timeline]]:
    """Each job's need, and each node's timeline with the running jobs on it."""
    totals = problem.demand.sum(axis=0)  # more than all the jobs need is as good as no limit
    offsets = [0, *accumulate(total.bit_length() + 1 for total in totals.tolist())]
    guards = sum(1 << (offset - 1) for offset in offsets[1:])

    def packed(amounts: Amounts) -> int:
        kept = np.minimum(amounts, totals)
        return sum(int(kept[field]) << offsets[field] for field in np.flatnonzero(kept > 0).tolist())

    holds = defaultdict(list)
    for hold in problem.holds:
        holds[hold.node].append(hold)
    timelines = []
    for node, capacity in enumerate(problem.capacity):
        times = sorted({0.0, math.inf, *(hold.end for hold in holds[node])})
        left = (capacity - sum(hold.demand for hold in holds[node] if hold.end > time) for time in times[:-1])
        timelines.append(Timeline(times, [packed(amounts) | guards for amounts in left], guards))
    return list(map(packed, problem.demand)), timelines
