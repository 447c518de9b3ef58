"""What is to be scheduled, in numbers, and a schedule for it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ioprofile.plan.greedy import Amounts
from ioprofile.plan.schedule_graph import Edges, longest_tails

Floats = NDArray[np.float64]
SLACK = 1e-9  # the relative error that sums of seconds may have


class Hold(NamedTuple):
    """A job that is already running. Its end is infinite where it is not known."""

    id: str
    node: int
    end: float
    demand: Amounts


@dataclass(frozen=True)
class Problem:
    ids: list[str]  # of the waiting jobs
    resources: list[str]
    seconds: Floats  # job by node; infinite where the job, or one of its group, cannot go
    demand: Amounts  # job by resource
    capacity: Amounts  # node by resource
    parents: Edges
    release: list[float]  # when the running jobs that each waits for have ended
    groups: list[str | None]
    holds: list[Hold]


class Schedule(NamedTuple):
    nodes: list[int]
    starts: list[float]
    ends: list[float]

    @property
    def makespan(self) -> float:
        return max(self.ends)


def lower_bound(problem: Problem) -> float:
    """The longest chain on the fastest nodes, or the time that a resource needs to serve all the jobs."""
    fastest = problem.seconds.min(axis=1)
    tails = longest_tails(problem.parents, fastest.tolist())
    bound = max(release + tail for release, tail in zip(problem.release, tails, strict=True))
    possible = np.isfinite(problem.seconds)
    seconds = np.where(possible, problem.seconds, 0)
    totals = seconds.sum(axis=0)
    speeds = np.divide(fastest @ possible, totals, out=np.zeros_like(totals), where=totals > 0)
    # Any price for a second of each node gives a bound: the jobs' least cost over what the cluster earns a second.
    for prices in (possible.any(axis=0).astype(float), speeds):
        cheapest = np.where(possible, seconds * prices, np.inf).min(axis=1)
        earned = prices[prices > 0] @ problem.capacity[prices > 0]
        bound = float(((cheapest @ problem.demand)[earned > 0] / earned[earned > 0]).max(initial=bound))
    return bound
