"""The Page-Hinkley test (Page, Continuous inspection schemes, Biometrika 41, 1954)."""

import math

from ketflow.arrays import Doubles
from ketflow.compiled.jit import kernel

TOLERANCE = 1.5
"""A feature's change of fewer standard errors a window than this gathers no evidence."""

_MARGIN = 4


@kernel
def advance(statistics: Doubles, deviations: Doubles, tolerance: float) -> None:
    """Add deviations from the running mean: `statistics[0]` gathers rises, `[1]` falls.

    A statistic is the cumulative sum less its lowest point so far, kept as one number.

    >>> import numpy as np
    >>> statistics = np.zeros((2, 1))
    >>> for deviation in (0.5, 3.0, 2.0):
    ...     advance(statistics, np.array([deviation]), tolerance=1.0)
    >>> statistics.ravel()
    array([3., 0.])
    """
    for at in range(len(deviations)):
        statistics[0, at] = max(statistics[0, at] + deviations[at] - tolerance, 0.0)
        statistics[1, at] = max(statistics[1, at] - deviations[at] - tolerance, 0.0)


def evidence_needed(n_tests: int, false_alarm_rate: float) -> float:
    """The log-likelihood ratio that any of `n_tests` reaches by chance at most this often.

    A cumulative sum of log-likelihood ratios takes at least exp(h) steps on average to reach h.
    The margin allows for a mean and a variance that are only estimates.
    """
    return math.log(_MARGIN * max(n_tests, 1) / false_alarm_rate)
