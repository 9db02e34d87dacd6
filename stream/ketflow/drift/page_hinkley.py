"""The Page-Hinkley test (Page, Continuous inspection schemes, Biometrika 41, 1954)."""

import math

import numpy as np

from ketflow.arrays import Doubles

_MARGIN = 4


def advance(statistics: Doubles, deviations: Doubles, tolerance: float) -> None:
    """Add deviations from the running mean: `statistics[0]` gathers rises, `[1]` falls.

    A statistic is the cumulative sum less its lowest point so far, kept as one number.

    >>> statistics = np.zeros((2, 1))
    >>> for deviation in (0.5, 3.0, 2.0):
    ...     advance(statistics, np.array([deviation]), tolerance=1.0)
    >>> statistics.ravel()
    array([3., 0.])
    """
    statistics[0] += deviations
    statistics[1] -= deviations
    statistics -= tolerance
    np.maximum(statistics, 0.0, out=statistics)


def evidence_needed(n_tests: int, false_alarm_rate: float) -> float:
    """The log-likelihood ratio that any of `n_tests` reaches by chance at most this often.

    A cumulative sum of log-likelihood ratios takes at least exp(h) steps on average to reach h.
    The margin allows for a mean and a variance that are only estimates.
    """
    return math.log(_MARGIN * max(n_tests, 1) / false_alarm_rate)
