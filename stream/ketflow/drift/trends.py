"""Rules for the columns that a variance estimate cannot judge.

A counter or a date moves for ever, and must not raise one alarm after another. A setting that
changes now and then must raise one each time. A slow sensor has a tiny effective sample size, yet
a jump far outside all that it has lately read is a drift.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind
from ketflow.drift.calendar import time_passed
from ketflow.drift.channels import MISSING, VALUE, pick
from ketflow.drift.ranges import NO_RANGE, bounds, follow_range
from ketflow.drift.steps import (
    DWELL,
    EXPECTED,
    LEVEL,
    NO_STEPS,
    has_left_long_level,
    has_stopped,
    horizon,
    is_clock,
    note_step,
)
from ketflow.saved.container import require

# A number trends in a window if it travels at most this many times its range. A category, or
# whether a cell is missing, trends if it changes at most this many times. So a constant trends too.
_TREND_PATH = 3.0
_BLURRED_STEP = 0.25
# Before this many windows and rows, a constant cannot be told from a date.
_WARM_UP_WINDOWS = 10
_WARM_UP_ROWS = 2000


class Verdict(NamedTuple):
    """On one window. Each is (columns, parts)."""

    untested: Bools
    jumped: Bools
    stopped: Bools
    """It took expected steps and has stopped, so its baseline and inflation no longer fit."""


@dataclass
class Trends:
    trend_share: Doubles = field(default_factory=lambda: np.zeros((0, 2)))
    """(columns, parts): the recent share of windows in which it trended."""
    repeat_share: Doubles = field(default_factory=lambda: np.zeros((0, 2)))
    """(columns, parts): the recent share of rows that were the same as the row before."""
    steps: Doubles = field(default_factory=lambda: np.zeros((0, 2, len(NO_STEPS))))
    ranges: Doubles = field(default_factory=lambda: np.zeros((0, len(NO_RANGE))))

    def __post_init__(self) -> None:
        shapes = {self.trend_share.shape, self.repeat_share.shape, self.steps.shape[:-1]}
        fits = self.ranges.shape[1:] == NO_RANGE.shape and self.steps.shape[2:] == NO_STEPS.shape
        fits = fits and shapes == {(len(self.ranges), 2)}
        require(fits, "the drift monitor's trends are out of shape")

    def update(self, values: Doubles, counts: Ints, kinds: Ints, n_windows: int) -> Verdict:
        state = self.trend_share, self.repeat_share, self.steps, self.ranges
        return Verdict(*_follow(values, counts, kinds, n_windows, *state))

    def expect_steps(self, parts: Bools) -> None:
        """After an alarm. For a while these are tested only where they do not trend."""
        self.steps[parts, EXPECTED] = np.inf

    def forget_range(self, columns: Bools) -> None:
        self.ranges[columns] = NO_RANGE

    def rearranged(self, columns: Ints, late: bool) -> "Trends":
        """A column that comes `late` may well go again, so its steps are expected at once."""
        steps, ranges = pick(self.steps, columns, axis=0), pick(self.ranges, columns, axis=0)
        steps[columns < 0], ranges[columns < 0] = NO_STEPS, NO_RANGE
        steps[columns < 0, :, EXPECTED] = np.inf if late else 0.0
        trend_share = pick(self.trend_share, columns, 1.0, axis=0)
        return Trends(trend_share, pick(self.repeat_share, columns, 1.0, axis=0), steps, ranges)


@kernel
def _follow(
    values: Doubles,
    counts: Ints,
    kinds: Ints,
    n_windows: int,
    trend_share: Doubles,
    repeat_share: Doubles,
    steps: Doubles,
    ranges: Doubles,
) -> tuple[Bools, Bools, Bools]:
    n_rows, n_columns = values.shape
    is_warm_up = n_windows < _WARM_UP_WINDOWS or n_windows * n_rows < _WARM_UP_ROWS
    flags = np.zeros((3, n_columns, 2), np.bool_)
    untested, jumped, stopped = flags[0], flags[1], flags[2]
    widths = np.empty(n_columns)
    for column in range(n_columns):
        lowest, highest = bounds(ranges[column])
        widths[column] = highest - lowest
    all_flips, all_changes, paths, long_steps, lows, highs, lasts = _walk(values, widths)
    for column in range(n_columns):
        is_number = kinds[column] == Kind.NUMBER
        flips, changes, path = all_flips[column], all_changes[column], paths[column]
        low, high, last = lows[column], highs[column], lasts[column]
        has_range = is_number and low <= high
        trends = path <= _TREND_PATH * (high - low) if has_range else changes <= _TREND_PATH
        first, final = values[0, column], values[n_rows - 1, column]
        for part in (MISSING, VALUE):
            at, track = (column, part), steps[column, part]
            now, n = (trends, changes) if part == VALUE else (flips <= _TREND_PATH, flips)
            level = last if part == VALUE else 1.0 * (final == final)
            if track[LEVEL] != track[LEVEL]:
                track[LEVEL] = first if part == VALUE else 1.0 * (first == first)
            # Rows that come a little out of order turn one step into several.
            is_trending = trend_share[at] > 0.5 and (now or n <= _BLURRED_STEP * n_rows)
            is_expected = track[EXPECTED] > 0 or (is_warm_up if part == VALUE else n_windows < 2)
            track[DWELL] += 1
            track[EXPECTED] = max(min(track[EXPECTED], horizon(n_rows)) - 1, 0.0)
            if part == VALUE and trend_share[at] > 0.5 and time_passed(low, high, is_number):
                is_trending = is_expected = True
                track[EXPECTED] = np.inf
            if abs(level - track[LEVEL]) > 0:
                is_expected |= is_trending and part == VALUE and is_clock(track, level, is_number)
                note_step(track, level)
                if is_expected and is_trending:
                    track[EXPECTED] = np.inf
            untested[at], stopped[at] = is_expected and is_trending, has_stopped(track, n_rows)
            # An earlier outage or pulse has inflated the variance, but this whole window differs.
            is_whole = n == 0 and (part == MISSING or counts[column] == n_rows)
            jumped[at] = is_whole and not is_expected and has_left_long_level(track, n_rows)
            # One run of missing cells that has ended is an outage, not a drift.
            untested[at] |= part == MISSING and flips == 2 and is_trending
            trend_share[at] += (now - trend_share[at]) / min(n_windows + 1, 3)
            repeat_share[at] += (1 - n / n_rows - repeat_share[at]) / min(n_windows + 1, 10)
        if has_range:
            is_wilder = long_steps[column] > n_rows / 3
            jumped[column, VALUE] |= follow_range(
                ranges[column], low, high, counts[column], trends, is_wilder
            )
    return untested, jumped, stopped


@inline
def _walk(values: Doubles, widths: Doubles) -> tuple[Doubles, ...]:
    """Per column: the flips between missing and present, the changes of value, their total size,
    those longer than its width, and the lowest, highest and last value. Free of branches."""
    n = values.shape[1]
    flips, changes, path, long_steps = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    low, high, last = np.full(n, np.inf), np.full(n, -np.inf), np.full(n, np.nan)
    for row in range(len(values)):
        cells, above = values[row], values[max(row - 1, 0)]
        for column in range(n):
            value, before = cells[column], above[column]
            flips[column] += 1.0 if (value == value) != (before == before) else 0.0
            lowest, highest = low[column], high[column]
            low[column] = value if value < lowest else lowest
            high[column] = value if value > highest else highest
        for column in range(n):
            value, before = cells[column], last[column]
            step = abs(value - before)
            path[column] += step if step > 0 else 0.0
            changes[column] += 1.0 if step > 0 else 0.0
            long_steps[column] += 1.0 if step > widths[column] else 0.0
            last[column] = value if value == value else before
    return flips, changes, path, long_steps, low, high, last
