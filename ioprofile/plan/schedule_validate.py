"""Check a schedule from first principles. This shares no code with the search."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ioprofile.plan.schedule_model import Problem, Schedule


def violations(problem: Problem, schedule: Schedule) -> Iterator[str]:
    if any(len(column) != len(problem.ids) for column in schedule):
        yield "it does not place every job once"
        return
    homes: dict[str, int] = {}
    events: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
    for job, (name, node, start, end) in enumerate(zip(problem.ids, *schedule, strict=True)):
        if not 0 <= node < len(problem.capacity) or not 0 <= start <= end < math.inf:
            yield f"job {name!r} has no node or no time"
            continue
        if not math.isclose(end, start + problem.seconds[job, node], rel_tol=1e-12):
            yield f"job {name!r} is not given its runtime on its node"
        if start < max([problem.release[job], *(schedule.ends[parent] for parent in problem.parents[job])]):
            yield f"job {name!r} starts before a job that it waits for has ended"
        if (group := problem.groups[job]) and homes.setdefault(group, node) != node:
            yield f"group {group!r} is on two nodes"
        if end > start:
            events[node] += [(start, 1, job), (end, -1, job)]
    for node, changes in events.items():
        holds = [hold for hold in problem.holds if hold.node == node]
        used = np.zeros(len(problem.resources), np.int64)
        for time, sign, job in sorted(changes):
            used += sign * problem.demand[job]
            if sign > 0:
                held = sum(hold.demand for hold in holds if hold.end > time)
                over = (used + held > problem.capacity[node]) & (problem.demand[job] > 0)
                if over.any():
                    yield f"job {problem.ids[job]!r} overfills its node's {problem.resources[int(over.argmax())]}"
