"""A makespan that no schedule can beat."""

from collections.abc import Iterator

import numpy as np

from ioprofile.plan.schedule_graph import longest_tails, topological
from ioprofile.plan.schedule_model import Floats, Problem

_SCARCEST = 4  # resources that are tried
_MOST_STEPS = 1_000_000  # jobs x moments from which work is counted


def lower_bound(problem: Problem) -> float:
    """The longest chain on the fastest nodes, or the time that a resource needs to serve some of the jobs.

    To the latter come the chains that all those jobs wait for, and that wait for them.
    """
    fastest = problem.seconds.min(axis=1)
    heads = _earliest_starts(problem, fastest.tolist())
    tails = np.array(longest_tails(problem.parents, fastest.tolist())) - fastest
    bound = float((heads + fastest + tails).max())
    order = np.argsort(-tails)
    heads, tails, loads = heads[order], tails[order], np.array([load[order] for load in _loads(problem, fastest)])
    stride = 1 + len(heads) ** 2 // _MOST_STEPS
    for head in np.unique(np.sort(heads)[::stride]) if len(loads) else ():
        later = heads >= head
        bound = max(bound, float(head + (loads[:, later].cumsum(axis=1) + tails[later]).max()))
    return bound


def _earliest_starts(problem: Problem, seconds: list[float]) -> Floats:
    starts = problem.release[:]
    for job in topological(problem.parents):
        starts[job] = max([starts[job], *(starts[parent] + seconds[parent] for parent in problem.parents[job])])
    return np.array(starts)


def _loads(problem: Problem, fastest: Floats) -> Iterator[Floats]:
    """For each scarce resource, the seconds for which each job would take up all that the cluster has of it."""
    possible = np.isfinite(problem.seconds)
    seconds = np.where(possible, problem.seconds, 0)
    totals = seconds.sum(axis=0)
    speeds = np.divide(fastest @ possible, totals, out=np.zeros_like(totals), where=totals > 0)
    # Any price for a second of each node gives a bound: the jobs' least cost over what the cluster earns a second.
    for prices in (possible.any(axis=0).astype(float), speeds):
        cheapest = np.where(possible, seconds * prices, np.inf).min(axis=1)
        earned = prices[prices > 0] @ problem.capacity[prices > 0]
        columns = np.flatnonzero(earned > 0)
        for column in columns[np.argsort((cheapest @ problem.demand)[columns] / earned[columns])[-_SCARCEST:]]:
            yield cheapest * problem.demand[:, column] / earned[column]
