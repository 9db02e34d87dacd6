"""Shares with their 95% confidence intervals, for independent rows."""

import math
from dataclasses import dataclass

_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def wilson(share: float, n: float) -> Estimate:
    """Wilson's score interval. `n` may be an effective sample size.

    >>> estimate = wilson(0.0, 10)
    >>> estimate.low, round(estimate.high, 2)
    (0.0, 0.28)
    """
    centre = (share * n + _Z**2 / 2) / (n + _Z**2)
    margin = _Z * math.sqrt(share * (1 - share) * n + _Z**2 / 4) / (n + _Z**2)
    low, high = max(0.0, centre - margin), min(1.0, centre + margin)
    return Estimate(share, min(low, share), max(high, share))


def weighted_share(yes: float, no: float, yes_square: float, no_square: float) -> Estimate | None:
    """From each side's sum of weights and of squared weights. None if both sides are empty.

    Kish's effective sample size would be too large where the rarer side has the heavier rows.
    """
    if not (total := yes + no):
        return None
    share, usual = yes / total, (yes_square + no_square) / total
    yes_weight, no_weight = yes_square / yes if yes else usual, no_square / no if no else usual
    return wilson(share, total / ((1 - share) * yes_weight + share * no_weight))
