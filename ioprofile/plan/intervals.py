"""Half-widths of 90% intervals, as logarithms: 0.69 means from half the estimate to twice it."""

import math

import numpy as np

from ioprofile.plan.regression import Floats

COVERAGE = 0.9
ENOUGH = 9  # the largest of nine errors is the first that bounds a tenth with 90%

# What stands in until the history can tell. docs/estimate.md gives the coverage that they reach.
SCATTER = math.log(1.25)  # between like runs on one node
TRANSFER = math.log(1.65)  # to a node that is known only by its scores
BLIND_TRANSFER = math.log(3)  # to a node with no score to compare
PER_DOUBLING = math.log(1.2)  # of the input, beyond the sizes that have run

_PRIOR_RUNS = 2
_NORMAL_90 = 1.645


def half_width(errors: Floats, prior: float) -> float:
    """From held-out log errors: their conformal quantile or, of too few, their variance pooled with the prior's."""
    count = len(errors)
    if count >= ENOUGH:
        return float(np.interp(COVERAGE * (count + 1), np.arange(1, count + 1), np.sort(np.abs(errors))))
    return math.sqrt((_NORMAL_90**2 * float(errors @ errors) + _PRIOR_RUNS * prior**2) / (count + _PRIOR_RUNS))
