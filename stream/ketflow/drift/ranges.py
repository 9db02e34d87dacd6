"""Finds a number that jumps far outside all that its column has lately held."""

import numpy as np

from ketflow.arrays import Doubles
from ketflow.compiled.jit import inline
from ketflow.drift.calendar import time_passed
from ketflow.drift.inflation import MEMORY_WINDOWS

# The lowest and highest value: up to the last window, in the last window, and since the range was
# last renewed. Then the number of windows that they cover, and of those in which it has not fallen.
LOW, HIGH, LAST_LOW, LAST_HIGH, NEW_LOW, NEW_HIGH, COVERED, RISING = range(8)
NO_RANGE = np.array([np.inf, -np.inf] * 3 + [0.0, 0.0])

_LEAST_WINDOWS = 6
_FAR_RANGES = 3.0
_FAR_CELLS = 16


@inline
def bounds(span: Doubles) -> tuple[float, float]:
    return min(span[LOW], span[LAST_LOW]), max(span[HIGH], span[LAST_HIGH])


@inline
def follow_range(
    span: Doubles, low: float, high: float, n_cells: int, trends: bool, is_wilder: bool
) -> bool:
    """Add a window's range, and say whether it jumped.

    `is_wilder` says that many of its steps from row to row are longer than the old range.
    """
    lowest, highest = bounds(span)
    is_outside = max(low - highest, lowest - high) > (highest - lowest) / 2
    # A jump within the last window is in its range, so this test leaves that window out.
    reach = _FAR_RANGES * (span[HIGH] - span[LOW])
    is_far = n_cells >= _FAR_CELLS and 0 < reach < max(low - span[HIGH], span[LOW] - high)
    # A counter or a clock may skip ahead, or start over.
    counts_up = span[RISING] >= _LEAST_WINDOWS or time_passed(span[HIGH], low, True)
    is_counting = counts_up and (low > span[HIGH] or 0 <= min(low, span[LAST_LOW]) <= 1)
    is_rising = (trends and low >= span[LAST_LOW]) or (counts_up and 0 <= low <= 1)
    span[RISING] = span[RISING] + 1 if is_rising else 0.0

    is_ready = span[COVERED] >= _LEAST_WINDOWS
    jumped = is_ready and (
        ((is_outside or is_wilder) and not trends) or (is_far and not is_counting)
    )
    if jumped or (is_ready and is_far):
        for index in range(len(span)):
            span[index] = NO_RANGE[index]
    _extend(span, low, high)
    return jumped


@inline
def _extend(span: Doubles, low: float, high: float) -> None:
    for at in (LOW, NEW_LOW):
        span[at], span[at + 1] = min(span[at], span[LAST_LOW]), max(span[at + 1], span[LAST_HIGH])
    span[LAST_LOW], span[LAST_HIGH], span[COVERED] = low, high, span[COVERED] + 1
    if span[COVERED] % MEMORY_WINDOWS == 0:  # or one outlier would hide every later jump
        span[LOW], span[HIGH] = span[NEW_LOW], span[NEW_HIGH]
        span[NEW_LOW], span[NEW_HIGH] = np.inf, -np.inf
