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
from ketflow.drift.inflation import MEMORY_WINDOWS
from ketflow.saved.container import require

# A number trends in a window if it travels at most this many times its range. A category, or
# whether a cell is missing, trends if it changes at most this many times. So a constant trends too.
_TREND_PATH = 3.0
_BLURRED_STEP = 0.25
# Before this many windows and rows, a constant cannot be told from a date.
_WARM_UP_WINDOWS = 10
_WARM_UP_ROWS = 2000
_EXPECTED_WINDOWS = 16.0
_LEAST_STEP_ROWS = 128
_RANGE_WINDOWS = 6
_FAR_RANGES = 3.0
_FAR_CELLS = 16

# The value that the last window ended on and the one before it, the windows that each has lasted,
# and the windows for which further steps are expected.
LEVEL, LAST_LEVEL, DWELL, LAST_DWELL, EXPECTED = range(5)
_NO_STEPS = np.array([np.nan, np.nan, 0.0, 0.0, 0.0])
# The lowest and highest value: up to the last window, in the last window, and since the range was
# last renewed. Then the number of windows that they cover, and that have not fallen.
LOW, HIGH, LAST_LOW, LAST_HIGH, NEW_LOW, NEW_HIGH, COVERED, RISING = range(8)
_NO_RANGE = np.array([np.inf, -np.inf] * 3 + [0.0, 0.0])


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
    steps: Doubles = field(default_factory=lambda: np.zeros((0, 2, len(_NO_STEPS))))
    ranges: Doubles = field(default_factory=lambda: np.zeros((0, len(_NO_RANGE))))

    def __post_init__(self) -> None:
        shapes = {self.trend_share.shape, self.repeat_share.shape, self.steps.shape[:-1]}
        fits = self.ranges.shape[1:] == _NO_RANGE.shape and self.steps.shape[2:] == _NO_STEPS.shape
        fits = fits and shapes == {(len(self.ranges), 2)}
        require(fits, "the drift monitor's trends are out of shape")

    def update(self, values: Doubles, counts: Ints, kinds: Ints, n_windows: int) -> Verdict:
        state = self.trend_share, self.repeat_share, self.steps, self.ranges
        return Verdict(*_follow(values, counts, kinds, n_windows, *state))

    def expect_steps(self, parts: Bools) -> None:
        """After an alarm. For a while these are tested only where they do not trend."""
        self.steps[parts, EXPECTED] = _EXPECTED_WINDOWS

    def forget_range(self, columns: Bools) -> None:
        self.ranges[columns] = _NO_RANGE

    def rearranged(self, columns: Ints, late: bool) -> "Trends":
        """A column that comes `late` may well go again, so its steps are expected at once."""
        steps, ranges = pick(self.steps, columns, axis=0), pick(self.ranges, columns, axis=0)
        steps[columns < 0], ranges[columns < 0] = _NO_STEPS, _NO_RANGE
        steps[columns < 0, :, EXPECTED] = late * _EXPECTED_WINDOWS
        shares = (
            pick(each, columns, 1.0, axis=0) for each in (self.trend_share, self.repeat_share)
        )
        return Trends(next(shares), next(shares), steps, ranges)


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
        span = ranges[column]
        widths[column] = max(span[HIGH], span[LAST_HIGH]) - min(span[LOW], span[LAST_LOW])
    all_flips, all_changes, paths, all_long_steps, lows, highs, lasts = _walk(values, widths)
    for column in range(n_columns):
        is_number, span, width = kinds[column] == Kind.NUMBER, ranges[column], widths[column]
        flips, changes, path = all_flips[column], all_changes[column], paths[column]
        low, high, last = lows[column], highs[column], lasts[column]
        long_steps = all_long_steps[column]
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
            track[EXPECTED] = max(track[EXPECTED] - 1, 0.0)
            if part == VALUE and trend_share[at] > 0.5 and time_passed(low, high, is_number):
                is_trending = is_expected = True
                track[EXPECTED] = _EXPECTED_WINDOWS
            if abs(level - track[LEVEL]) > 0:
                is_expected |= is_trending and part == VALUE and _is_clock(track, level, is_number)
                _note_step(track, level, is_expected and is_trending)
            untested[at], stopped[at] = is_expected and is_trending, _has_stopped(track)
            # An earlier outage or pulse has inflated the variance, but this whole window differs.
            is_whole = n == 0 and (part == MISSING or counts[column] == n_rows)
            is_new = (
                track[DWELL] == 1 + (n_rows < _LEAST_STEP_ROWS)
                and abs(track[LAST_DWELL]) >= _EXPECTED_WINDOWS
            )
            jumped[at] = is_whole and is_new and not is_expected
            # One run of missing cells that has ended is an outage, not a drift.
            untested[at] |= part == MISSING and flips == 2 and is_trending
            trend_share[at] += (now - trend_share[at]) / min(n_windows + 1, 3)
            repeat_share[at] += (1 - n / n_rows - repeat_share[at]) / min(n_windows + 1, 10)
        if has_range:
            # Every row lies well beyond the old range, or many a step is longer than that range.
            lowest, highest = min(span[LOW], span[LAST_LOW]), max(span[HIGH], span[LAST_HIGH])
            outside = max(low - highest, lowest - high) > width / 2 or long_steps > n_rows / 3
            # A jump within the last window is in its range, so this leaves that window out.
            reach = _FAR_RANGES * (span[HIGH] - span[LOW])
            is_far = 0 < reach < max(low - span[HIGH], span[LOW] - high)
            is_far &= counts[column] >= _FAR_CELLS
            # A counter or a clock may skip ahead, or start over.
            counts_up = span[RISING] >= _RANGE_WINDOWS or time_passed(span[HIGH], low, True)
            is_counting = counts_up and (low > span[HIGH] or 0 <= min(low, span[LAST_LOW]) <= 1)
            is_ready = span[COVERED] >= _RANGE_WINDOWS
            is_jump = is_ready and ((outside and not trends) or (is_far and not is_counting))
            is_rising = trends and low >= span[LAST_LOW]
            span[RISING] = span[RISING] + 1 if is_rising or (counts_up and 0 <= low <= 1) else 0.0
            jumped[column, VALUE] |= is_jump
            _extend(span, low, high, is_jump or (is_ready and is_far))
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


@inline
def _is_clock(track: Doubles, level: float, is_number: bool) -> bool:
    """A date, or a column that moves on at even intervals: by ones, if it is a number."""
    before, earlier = track[LEVEL], track[LAST_LEVEL]
    is_even = track[LAST_DWELL] / 2 <= track[DWELL] <= 2 * track[LAST_DWELL]
    counts_on = not is_number or level - before == 1 or before - earlier == 1
    return (is_even and counts_on and level != earlier) or time_passed(before, level, is_number)


@inline
def _note_step(track: Doubles, level: float, is_expected: bool) -> None:
    # A value that came and went was no level. The first level began before the stream did, so its
    # dwell is only a bound, which is kept negative.
    is_blip = level == track[LAST_LEVEL] and track[DWELL] == 1
    is_first = track[LAST_LEVEL] != track[LAST_LEVEL]
    track[LAST_DWELL] = np.nan if is_blip else -track[DWELL] if is_first else track[DWELL]
    track[LAST_LEVEL], track[LEVEL], track[DWELL] = track[LEVEL], level, 0.0
    if is_expected:
        track[EXPECTED] = _EXPECTED_WINDOWS


@inline
def _has_stopped(track: Doubles) -> bool:
    """Halfway, so that it has a new baseline by the time that its steps are tested again."""
    is_halfway = (
        track[EXPECTED] == _EXPECTED_WINDOWS / 2 and abs(track[DWELL] - track[EXPECTED]) <= 1
    )
    return is_halfway and abs(track[LAST_DWELL]) > 0  # type: ignore[no-any-return]


@inline
def _extend(span: Doubles, low: float, high: float, start_over: bool) -> None:
    if start_over:
        for index in range(len(span)):
            span[index] = _NO_RANGE[index]
    for at in (LOW, NEW_LOW):
        span[at], span[at + 1] = min(span[at], span[LAST_LOW]), max(span[at + 1], span[LAST_HIGH])
    span[LAST_LOW], span[LAST_HIGH], span[COVERED] = low, high, span[COVERED] + 1
    # Or one outlier would hide every later jump.
    if span[COVERED] % MEMORY_WINDOWS == 0:
        span[LOW], span[HIGH] = span[NEW_LOW], span[NEW_HIGH]
        span[NEW_LOW], span[NEW_HIGH] = np.inf, -np.inf
