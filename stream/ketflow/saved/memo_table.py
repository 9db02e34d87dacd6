"""The record of a memo table."""

from typing import Any

import numpy as np
from msgspec import Struct

from ketflow.arrays import Floats
from ketflow.saved.container import Format


class SavedMemoIdentity(Struct):
    """Read alone, it spares copying the entries."""

    identity: str


class SavedMemoTable(SavedMemoIdentity):
    keys: np.ndarray[Any, np.dtype[np.uint64]]
    values: Floats


MEMO_TABLE = Format("memo table", 1, SavedMemoTable)
