"""Sample weights: how many rows each row counts for."""

from typing import Any

import numpy as np

from ketflow.arrays import Doubles
from ketflow.errors import InputError

MAX_WEIGHT = 1e15
MIN_WEIGHT = 1e-15


def read_weights(weights: Any, n_rows: int) -> Doubles:
    """From one number for all rows, or from a list, an array or a series."""
    try:
        found = np.asarray(weights, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"a weight is a number ({error})") from None
    if found.shape not in ((), (n_rows,)):
        raise InputError(f"there are {n_rows} rows but {found.size} weights")
    if not (is_good := (found >= 0) & (found <= MAX_WEIGHT)).all():
        raise InputError(f"a weight is from 0 to {MAX_WEIGHT:g}, not {found[~is_good].flat[0]}")
    return np.where(found < MIN_WEIGHT, np.zeros(n_rows), found)
