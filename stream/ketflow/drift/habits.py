"""How each column moves from row to row, for the two cases that a noise estimate cannot judge.

A counter or a date moves for ever, and must not keep the alarm ringing. A slow sensor gives few
independent rows, yet a leap far outside all that it has ever read is a drift.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift.channels import NUMBER_CHANNELS, pick
from ketflow.saved.container import require

# A column is still in a window if it travels at most this many times its range, or, for
# categories and gaps, changes at most this many times.
_STILL_PATH = 3.0
# Before this many windows and rows, a constant cannot be told from a date.
_PATIENT_WINDOWS = 10
_PATIENT_ROWS = 2000
_RANGE_WINDOWS = 6


@dataclass
class Habits:
    stillness: Doubles = field(default_factory=lambda: np.zeros(0))
    """Per channel, the recent share of windows in which it was still."""
    repeats: Doubles = field(default_factory=lambda: np.zeros(0))
    """Per channel, the recent share of rows that were the same as the row before."""
    excused: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """Per channel. One that is still may ring once; after that, its steps are expected."""
    ranges: Doubles = field(default_factory=lambda: np.zeros((3, 0)))
    """Per column, the lowest and highest value, and the number of windows that they cover."""

    def __post_init__(self) -> None:
        fits = (
            self.stillness.shape == self.repeats.shape == self.excused.shape
            and self.ranges.ndim == 2
        )
        require(fits and len(self.ranges) == 3, "the drift monitor's habits are out of shape")

    def follow(self, values: Doubles, starts: Ints, n_windows: int) -> tuple[Bools, Bools]:
        """Take in a window. Return the channels to ignore in it, and those that leapt."""
        ignored, leapt = np.zeros((2, len(self.stillness)), bool)
        _follow(
            values,
            starts,
            n_windows,
            self.stillness,
            self.repeats,
            self.excused,
            self.ranges,
            ignored,
            leapt,
        )
        return ignored, leapt

    def rearranged(self, columns: Ints, channels: Ints, late: bool) -> "Habits":
        """A column that comes `late` may well go again, so it starts excused."""
        return Habits(
            pick(self.stillness, channels, 1.0),
            pick(self.repeats, channels, 1.0),
            pick(self.excused, channels, late),
            pick(self.ranges, columns),
        )


@kernel
def _follow(
    values: Doubles,
    starts: Ints,
    n_windows: int,
    stillness: Doubles,
    repeats: Doubles,
    excused: Bools,
    ranges: Doubles,
    ignored: Bools,
    leapt: Bools,
) -> None:
    too_soon = n_windows < _PATIENT_WINDOWS or n_windows * len(values) < _PATIENT_ROWS
    for column in range(values.shape[1]):
        start, end = starts[column], starts[column + 1]
        is_number = end - start == NUMBER_CHANNELS
        lowest, highest, covered = ranges[0, column], ranges[1, column], ranges[2, column]
        path, low, high, last = 0.0, np.inf, -np.inf, np.nan
        flips = strides = changes = 0
        for row in range(len(values)):
            value, before = values[row, column], values[max(row - 1, 0), column]
            flips += (value == value) != (before == before)
            if value == value:
                if last == last:
                    path += abs(value - last) if is_number else 1.0 * (value != last)
                    changes += value != last
                    strides += abs(value - last) > highest - lowest
                low, high, last = min(low, value), max(high, value), value
        value_is_still = path <= _STILL_PATH * (max(high - low, 0.0) if is_number else 1.0)
        for channel in range(start, end):
            still = value_is_still if channel > start else flips <= _STILL_PATH
            expected = excused[channel] or (channel > start and too_soon)
            # One spell of gaps that has ended is an outage, not a drift.
            expected |= channel == start and flips == 2
            ignored[channel] = still and expected and stillness[channel] > 0.5
            stillness[channel] += (still - stillness[channel]) / min(n_windows + 1, 3)
            same = 1 - (changes if channel > start else flips) / len(values)
            repeats[channel] += (same - repeats[channel]) / min(n_windows + 1, 10)
        if is_number and low <= high:
            # Every row lies well beyond the old range, or many a step is longer than that range.
            outside = max(low - highest, lowest - high) > (highest - lowest) / 2
            outside |= strides > len(values) / 3
            leapt[start + 1] = outside and covered >= _RANGE_WINDOWS and not value_is_still
            if covered == 0 or leapt[start + 1]:
                lowest, highest, covered = low, high, 0.0
            ranges[0, column], ranges[1, column] = min(low, lowest), max(high, highest)
            ranges[2, column] = covered + 1
