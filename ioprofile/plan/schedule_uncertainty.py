"""The makespan's interval, from replaying a schedule with runtimes drawn from the estimates' intervals."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from ioprofile.plan.schedule_graph import topological
from ioprofile.plan.schedule_model import Problem, Schedule
from ioprofile.plan.schedule_timeline import Packed, encode

# An assumption: half of the variance is the fit's error, which a task's jobs share, and half is each run's own.
CORRELATION = 0.5
_Z90 = NormalDist().inv_cdf(0.95)
_FEWEST, _MOST, _STEPS = 100, 1000, 300_000
_Step = tuple[int, int, float, tuple[int, ...]]  # a job's node, need, release and parents


def makespan_interval(
    problem: Problem,
    schedule: Schedule,
    intervals: Sequence[tuple[float, float]],
    tasks: Sequence[str],
    seed: int = 0,
) -> tuple[float, float]:
    """The 5th and 95th percentiles, widened to hold the planned makespan. `intervals` are on each job's node."""
    if all(low == high for low, high in intervals):
        return schedule.makespan, schedule.makespan
    count = len(tasks)
    planned = problem.seconds[np.arange(count), schedule.nodes]
    ratios = np.divide(np.array(intervals).T, planned, out=np.ones((2, count)), where=planned > 0)
    below, above = np.abs(np.log(ratios)) / _Z90
    names, task_of = np.unique(np.array(tasks, object), return_inverse=True)
    packed = encode(problem)
    order = sorted(topological(problem.parents), key=schedule.starts.__getitem__)
    steps = _steps(problem, schedule, order, packed.needs)
    chance, makespans = np.random.default_rng(abs(seed)), []
    for _ in range(min(max(_STEPS // count, _FEWEST), _MOST)):
        shared, own = chance.standard_normal(len(names))[task_of], chance.standard_normal(count)
        errors = CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * own
        seconds = planned * np.exp(errors * np.where(errors < 0, below, above))
        makespans.append(_replay(steps, seconds[order].tolist(), packed))
    low, high = np.quantile(makespans, [0.05, 0.95]).tolist()
    return min(low, schedule.makespan), max(high, schedule.makespan)


def _steps(problem: Problem, schedule: Schedule, order: list[int], needs: list[int]) -> list[_Step]:
    """Renumbered, so that a replay walks through memory in order."""
    place = {job: at for at, job in enumerate(order)}
    return [
        (schedule.nodes[job], needs[job], problem.release[job], tuple(place[parent] for parent in problem.parents[job]))
        for job in order
    ]


def _replay(steps: list[_Step], runtimes: list[float], packed: Packed) -> float:
    """Each node starts its jobs in the planned order, as soon as their parents have ended and there is room."""
    lines, guards = packed.timelines, packed.guards
    free, clocks = [line.free[0] for line in lines], [0.0] * len(lines)
    running = [
        [(end, later - earlier) for end, (earlier, later) in zip(line.times[1:], pairwise(line.free), strict=True)]
        for line in lines
    ]
    ends: list[float] = []
    for (node, need, start, parents), seconds in zip(steps, runtimes, strict=True):
        for parent in parents:
            if ends[parent] > start:
                start = ends[parent]
        if seconds:
            if clocks[node] > start:
                start = clocks[node]
            room = free[node] - need
            while room & guards != guards:
                end, freed = heappop(running[node])
                room += freed
                if end > start:
                    start = end
            free[node], clocks[node] = room, start
            heappush(running[node], (start + seconds, need))
        ends.append(start + seconds)
    return max(ends)
