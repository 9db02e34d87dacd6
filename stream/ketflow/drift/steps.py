"""Tells the steps of a clock from those of a setting, in a column that is mostly constant.

A step is *expected*, and so not tested, if it follows another soon, or if the column is a clock.
"""

import numpy as np

from ketflow.arrays import Doubles
from ketflow.compiled.jit import inline
from ketflow.drift.calendar import time_passed

# The value that the last window ended on and the one before it, the windows that each has lasted,
# and the windows for which further steps are expected. More than the `horizon` is cut to it.
LEVEL, LAST_LEVEL, DWELL, LAST_DWELL, EXPECTED = range(5)
NO_STEPS = np.array([np.nan, np.nan, 0.0, 0.0, 0.0])

_EXPECTED_WINDOWS = 16
_USUAL_ROWS = 200
_LEAST_ROWS = 128


@inline
def horizon(n_rows: int) -> float:
    """The windows for which one step makes the next expected. Short windows count for less."""
    return _EXPECTED_WINDOWS * max(1.0, np.floor(_USUAL_ROWS / n_rows + 0.5))


@inline
def is_clock(track: Doubles, level: float, is_number: bool) -> bool:
    """A date, or a column that moves on at even intervals: by ones, if it is a number."""
    before, earlier = track[LEVEL], track[LAST_LEVEL]
    is_even = track[LAST_DWELL] / 2 <= track[DWELL] <= 2 * track[LAST_DWELL]
    counts_on = not is_number or level - before == 1 or before - earlier == 1
    return (is_even and counts_on and level != earlier) or time_passed(before, level, is_number)


@inline
def note_step(track: Doubles, level: float) -> None:
    # A value that came and went was no level. The first level began before the stream did, so its
    # dwell is only a bound, which is kept negative.
    is_blip = level == track[LAST_LEVEL] and track[DWELL] == 1
    is_first = track[LAST_LEVEL] != track[LAST_LEVEL]
    track[LAST_DWELL] = np.nan if is_blip else -track[DWELL] if is_first else track[DWELL]
    track[LAST_LEVEL], track[LEVEL], track[DWELL] = track[LEVEL], level, 0.0


@inline
def has_left_long_level(track: Doubles, n_rows: int) -> bool:
    """Just now, and for longer than a burst lasts."""
    is_new = track[DWELL] == 1 + (n_rows < _LEAST_ROWS)
    return is_new and abs(track[LAST_DWELL]) >= horizon(n_rows)  # type: ignore[no-any-return]


@inline
def has_stopped(track: Doubles, n_rows: int) -> bool:
    """Halfway, so that it has a new baseline by the time that its steps are tested again."""
    is_halfway = track[EXPECTED] == horizon(n_rows) / 2
    return is_halfway and abs(track[DWELL] - track[EXPECTED]) <= 1 and abs(track[LAST_DWELL]) > 0  # type: ignore[no-any-return]
