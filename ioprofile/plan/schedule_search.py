"""HEFT with insertion, and an anytime search that starts from it.

Each round disturbs the current schedule, packs it backwards from its end, and then forwards again in the order that
this gave. Packing against each end in turn closes the gaps that a greedy pass leaves.
"""

import math
import random
import time
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from ioprofile.plan.schedule_graph import longest_tails, reverse
from ioprofile.plan.schedule_model import SLACK, Problem, Schedule, lower_bound
from ioprofile.plan.schedule_timeline import Timeline, encode

HEFT_SECONDS = 10  # that HEFT may take even under a shorter limit
_HURRIED_STEPS, _HURRIED_NODES = 32, 16
_IDLE_ROUNDS_PER_JOB = 50
_TOLERANCE = 0.015  # the mean share by which a schedule may be longer than the current one and still replace it


class Outcome(NamedTuple):
    schedule: Schedule
    heft_makespan: float | None  # None if HEFT itself ran out of time
    lower_bound: float
    stopped: str  # "bound", "no gain" or "time limit"
    rounds: int


class _OutOfTimeError(Exception):
    pass


class _Lister:
    """Puts jobs, in order of priority, where each ends first."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.children = problem, reverse(problem.parents)
        self.needs, self.timelines = encode(problem)
        self.hurried = False
        self.seconds = [row.data for row in np.ascontiguousarray(problem.seconds)]
        order = np.argsort(problem.seconds, axis=1, kind="stable").astype(np.int32)
        counts = np.isfinite(problem.seconds).sum(axis=1)
        self.fastest_first = [row[:count].data for row, count in zip(order, counts, strict=True)]
        self.empty = [Timeline([0.0, math.inf], line.free[-1:], line.guards) for line in self.timelines]

    def run(
        self,
        keys: Sequence[float],
        pins: Sequence[int | None],
        deadline: float,
        backwards: bool = False,
        must_finish: bool = False,
    ) -> Schedule:
        """The lowest key goes first. A backward schedule only suggests an order, so it ignores the running jobs."""
        problem, count = self.problem, len(keys)
        before, behind = (self.children, problem.parents) if backwards else (problem.parents, self.children)
        lines = [line.copy() for line in (self.empty if backwards else self.timelines)]
        ready, waiting = [0.0] * count if backwards else problem.release[:], list(map(len, before))
        homes = {group: pin for group, pin in zip(problem.groups, pins, strict=True) if group and pin is not None}
        result = Schedule([0] * count, [0.0] * count, [0.0] * count)
        queue = [(keys[job], job) for job in range(count) if not waiting[job]]
        heapify(queue)
        while queue:
            job = heappop(queue)[1]
            if time.monotonic() > deadline:
                if not must_finish:
                    raise _OutOfTimeError
                self.hurried = True
            group = problem.groups[job]
            pin = homes.get(group) if group else pins[job]
            node, start = self._place(job, ready[job], lines, self.fastest_first[job] if pin is None else (pin,))
            end = start + self.seconds[job][node]
            lines[node].take(self.needs[job], start, end)
            result.nodes[job], result.starts[job], result.ends[job] = node, start, end
            if group:
                homes[group] = node
            for other in behind[job]:
                if end > ready[other]:
                    ready[other] = end
                waiting[other] -= 1
                if not waiting[other]:
                    heappush(queue, (keys[other], other))
        return result

    def _place(self, job: int, ready: float, lines: list[Timeline], nodes: Sequence[int]) -> tuple[int, float]:
        need, runtimes = self.needs[job], self.seconds[job]
        best_end, best = math.inf, (-1, math.inf)
        if self.hurried and (stride := len(nodes) // _HURRIED_NODES):
            nodes = nodes[job % stride :: stride]
        for node in nodes:
            seconds, line = runtimes[node], lines[node]
            if ready + seconds > best_end or (ready + seconds == best_end and node > best[0]):
                break
            since = max(ready, line.times[-_HURRIED_STEPS:][0]) if self.hurried else ready
            start = line.earliest(need, since, seconds, best_end * (1 + SLACK) - seconds)
            if start + seconds < best_end or (start + seconds == best_end and node < best[0]):
                best_end, best = start + seconds, (node, start)
        return best


def search(problem: Problem, time_limit: float, seed: int = 0) -> Outcome:
    """A seed fixes the series of schedules that are tried; the limit only cuts it short."""
    began = time.monotonic()
    lister, bound, count = _Lister(problem), lower_bound(problem), len(problem.ids)
    means = problem.seconds.mean(axis=1, where=np.isfinite(problem.seconds))
    keys = [-tail for tail in longest_tails(problem.parents, means.tolist())]
    best = current = lister.run(keys, [None] * count, began + max(time_limit, HEFT_SECONDS), must_finish=True)
    heft = None if lister.hurried else best.makespan
    chance, rounds, last_gain = random.Random(seed), 0, 0
    while best.makespan > bound * (1 + SLACK):
        if rounds - last_gain > _IDLE_ROUNDS_PER_JOB * max(count, 10):
            return Outcome(best, heft, bound, "no gain", rounds)
        try:
            tried = _neighbour(lister, current, chance, began + time_limit)
        except _OutOfTimeError:
            return Outcome(best, heft, bound, "time limit", rounds)
        rounds += 1
        if tried.makespan <= current.makespan * (1 + chance.expovariate(1 / _TOLERANCE) * min(1, 30 / count)):
            current = tried
        if tried.makespan < best.makespan * (1 - SLACK):
            best, last_gain = tried, rounds
    return Outcome(best, heft, bound, "bound", rounds)


def _neighbour(lister: _Lister, current: Schedule, chance: random.Random, deadline: float) -> Schedule:
    count, groups = len(current.nodes), lister.problem.groups
    noise, freed = chance.choice((0, 0.3, 1, 3)), chance.choice((0.05, 0.3, 1))
    spans = zip(current.starts, current.ends, strict=True)
    keys = [(end - start) * noise * (chance.random() - 0.5) - end for start, end in spans]
    pins = [None if chance.random() < freed else node for node in current.nodes]
    if chance.random() < 0.5:  # a node that no greedy choice would take
        moved = chance.randrange(count)
        node = chance.choice(lister.fastest_first[moved])
        for job in range(count):
            if job == moved or (groups[moved] and groups[job] == groups[moved]):
                pins[job] = node
    backward = lister.run(keys, pins, deadline, backwards=True)
    freed = chance.choice((0, 0.1, 1))
    pins = [None if chance.random() < freed else node for node in backward.nodes]
    return lister.run([-end for end in backward.ends], pins, deadline)
