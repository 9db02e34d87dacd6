"""Tells the dates that are read as plain numbers or categories, such as 20260131 or "Mon"."""

import numpy as np

from ketflow.compiled.jit import inline
from ketflow.hashing import text_hash

_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = "january february march april may june july august september october november december"
_NAMES = np.unique(
    [
        float(text_hash(spell(name[:length])))
        for name in f"{_WEEKDAYS} {_MONTHS}".split()
        for length in (3, None)
        for spell in (str.lower, str.upper, str.title)
    ]
)


@inline
def time_passed(before: float, after: float, is_number: bool) -> bool:
    """Whether a column that goes from one value to the other is a clock."""
    if is_number:
        return before < after < 1.05 * before and _is_date(before) and _is_date(after)
    n_names = 0
    for name in _NAMES:
        n_names += (name == before) + (name == after)
    return n_names == 2 and before != after


@inline
def _is_date(number: float) -> bool:
    """From 2001 to 2099: digits from yyyymm to yyyymmddhhmmss, or epoch time from s to ns."""
    for unit in (1.0, 1e2, 1e4, 1e6, 1e8):
        month = number // unit
        if 200_100 < month < 210_000 and 1 <= month % 100 <= 12 and number % 1 == 0:
            return True
    for unit in (1.0, 1e3, 1e6, 1e9):
        if 1e9 <= number / unit < 4.1e9:
            return True
    return False
