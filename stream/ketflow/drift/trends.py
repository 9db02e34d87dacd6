"""Rules for the columns that a variance estimate cannot judge.

A counter or a date moves for ever, and must not raise one alarm after another. A slow sensor has
a tiny effective sample size, yet a jump far outside all that it has ever read is a drift.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift.channels import MISSING, NUMBER_CHANNELS, VALUE, pick
from ketflow.saved.container import require

# A number trends in a window if it travels at most this many times its range. A category, or
# whether a cell is missing, trends if it changes at most this many times. So a constant trends too.
_TREND_PATH = 3.0
# Before this many windows and rows, a constant cannot be told from a date.
_WARM_UP_WINDOWS = 10
_WARM_UP_ROWS = 2000
_RANGE_WINDOWS = 6


@dataclass
class Trends:
    """The arrays are (columns, parts), except for `ranges`."""

    trend_share: Doubles = field(default_factory=lambda: np.zeros((0, 2)))
    """The recent share of windows in which it trended."""
    repeat_share: Doubles = field(default_factory=lambda: np.zeros((0, 2)))
    """The recent share of rows that were the same as the row before."""
    steps_expected: Bools = field(default_factory=lambda: np.zeros((0, 2), bool))
    """Set by an alarm. From then on it is tested only while it does not trend."""
    ranges: Doubles = field(default_factory=lambda: np.zeros((3, 0)))
    """Per column, the lowest and highest value, and the number of windows that they cover."""

    def __post_init__(self) -> None:
        shapes = {self.trend_share.shape, self.repeat_share.shape, self.steps_expected.shape}
        fits = self.ranges.shape[:-1] == (3,) and shapes == {(self.ranges.shape[1], 2)}
        require(fits, "the drift monitor's trends are out of shape")

    def update(self, values: Doubles, starts: Ints, n_windows: int) -> tuple[Bools, Bools]:
        """Take a window. Return the parts to leave untested in it, and the columns that jumped."""
        untested, jumped = self.steps_expected.copy(), np.zeros(values.shape[1], bool)
        if n_windows < _WARM_UP_WINDOWS or n_windows * len(values) < _WARM_UP_ROWS:
            untested[:, VALUE] = True
        state = self.trend_share, self.repeat_share, self.ranges
        _follow_rows(values, starts, n_windows, *state, untested, jumped)
        return untested, jumped

    def rearranged(self, columns: Ints, late: bool) -> "Trends":
        """A column that comes `late` may well go again, so its steps are expected at once."""
        return Trends(
            pick(self.trend_share, columns, 1.0, axis=0),
            pick(self.repeat_share, columns, 1.0, axis=0),
            pick(self.steps_expected, columns, late, axis=0),
            pick(self.ranges, columns),
        )


@kernel
def _follow_rows(
    values: Doubles,
    starts: Ints,
    n_windows: int,
    trend_share: Doubles,
    repeat_share: Doubles,
    ranges: Doubles,
    untested: Bools,
    jumped: Bools,
) -> None:
    """`untested` comes in as the parts whose steps are expected, and keeps those that trend."""
    for column in range(values.shape[1]):
        is_number = starts[column + 1] - starts[column] == NUMBER_CHANNELS
        lowest, highest, covered = ranges[0, column], ranges[1, column], ranges[2, column]
        path, low, high, last = 0.0, np.inf, -np.inf, np.nan
        flips = long_steps = changes = 0
        for row in range(len(values)):
            value, before = values[row, column], values[max(row - 1, 0), column]
            flips += (value == value) != (before == before)
            if value == value:
                if last == last:
                    path += abs(value - last)
                    changes += value != last
                    long_steps += abs(value - last) > highest - lowest
                low, high, last = min(low, value), max(high, value), value
        has_range = is_number and low <= high
        trends = path <= _TREND_PATH * (high - low) if has_range else changes <= _TREND_PATH
        # One run of missing cells that has ended is an outage, not a drift.
        untested[column, MISSING] |= flips == 2
        for part, now, n in ((MISSING, flips <= _TREND_PATH, flips), (VALUE, trends, changes)):
            at = column, part
            untested[at] &= now and trend_share[at] > 0.5
            trend_share[at] += (now - trend_share[at]) / min(n_windows + 1, 3)
            repeat_share[at] += (1 - n / len(values) - repeat_share[at]) / min(n_windows + 1, 10)
        if has_range:
            # Every row lies well beyond the old range, or many a step is longer than that range.
            outside = max(low - highest, lowest - high) > (highest - lowest) / 2
            outside |= long_steps > len(values) / 3
            jumped[column] = outside and covered >= _RANGE_WINDOWS and not trends
            if covered == 0 or jumped[column]:
                lowest, highest, covered = low, high, 0.0
            ranges[0, column], ranges[1, column] = min(low, lowest), max(high, highest)
            ranges[2, column] = covered + 1
