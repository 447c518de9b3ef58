"""Runtime as a function of input size."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CORRELATED = 0.8  # Pearson's r from which Lotaru and the Online methods let size decide
_DISTINCT = 1.2  # sizes closer than this factor show noise, not a slope...
_SIGNIFICANT = 5  # ...unless there are this many, from which r = 0.8 comes by chance about one time in 20
_EVIDENCE_ROUNDS = 30


class Curve(NamedTuple):
    """A line that stays positive: below the smallest input, it falls no faster than the size does."""

    shape: str
    intercept: float
    slope: float = 0
    smallest: float = 1
    shortest: float = 0

    def at(self, size: float) -> float:
        return max(self.intercept + self.slope * size, self.shortest * min(1, size / self.smallest))

    def over(self, sizes: Floats) -> Floats:
        return np.maximum(self.intercept + self.slope * sizes, self.shortest * np.minimum(1, sizes / self.smallest))


def varies(sizes: Floats) -> bool:
    return bool(sizes.max() >= _DISTINCT * sizes.min())


def least_significant(count: int) -> float:
    """The r at which the slope is twice its standard error, or CORRELATED if that is lower."""
    return min(CORRELATED, 2 / math.sqrt(count + 2))


def is_correlated(sizes: Floats, seconds: Floats, least: float = CORRELATED) -> bool:
    if seconds.max() == seconds.min() or not (varies(sizes) or len(set(sizes.tolist())) >= _SIGNIFICANT):
        return False
    x, y = sizes - sizes.mean(), seconds - seconds.mean()
    return bool(x @ y >= least * np.sqrt((x @ x) * (y @ y)))


def line_or_median(sizes: Floats, seconds: Floats, bayesian: bool = False) -> Curve:
    """Lotaru's Bayesian line needs a strong correlation; that of least squares, only a significant one."""
    if not is_correlated(sizes, seconds, CORRELATED if bayesian else least_significant(len(sizes))):
        return Curve("median", float(np.median(seconds)))
    x, y = sizes - sizes.mean(), seconds - seconds.mean()
    slope = float(x @ y / (x @ x)) * (_posterior_share(x / x.std(), y / y.std()) if bayesian else 1)
    intercept = float(seconds.mean() - slope * sizes.mean())
    shape = "Bayesian line" if bayesian else "line"
    return Curve(shape, intercept, slope, float(sizes.min()), float(seconds.min()))


def _posterior_share(x: Floats, y: Floats) -> float:
    """The posterior slope over that of least squares, with both precisions chosen by maximising the evidence."""
    xx, xy, yy, tiny = float(x @ x), float(x @ y), float(y @ y), 1e-6
    noise = prior = share = 1.0
    for _ in range(_EVIDENCE_ROUNDS):
        share = noise * xx / (prior + noise * xx)
        slope = share * xy / xx
        prior = (share + tiny) / (slope**2 + tiny)
        noise = (len(x) - share) / (max(yy - 2 * slope * xy + slope**2 * xx, 0) + tiny)
    return share


def weighted_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    ranks = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(weights.sum() / 2, ranks, values[order]))
