"""What a cell can be. A field has a column for each kind of cell that its values give."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Ints
from ketflow.hashing import field_key

MAX_FEATURES = 8192


class Kind(IntEnum):
    NUMBER = 0
    CATEGORY = 1
    """The hash of a whole text."""
    WORD = 2
    """The hash of a word. A text of several words has a cell for each distinct one."""
    TIME = 3
    """Seconds since 1970, on the clock of the time's own zone."""
    CLOCK = 4
    """Seconds since midnight, for a time of day with no date."""
    DAY_FIRST = 5
    MONTH_FIRST = 6
    """The two readings of a time such as 03/04/2026."""
    ALIAS = 7
    """A hash that counts only if the model knows it as a category or a word: a time's own text,
    or a lone word in lower case."""
    DIGITS = 8
    """The value of a code such as 007, in case its field is declared a number."""


class Column(NamedTuple):
    name: str
    kind: Kind

    @property
    def key(self) -> int:
        return field_key(self.name) | self.kind


Columns = tuple[Column, ...]


@lru_cache(maxsize=32)
def keys_of(columns: Columns) -> Ints:
    return np.array([column.key for column in columns], np.int64)


def plain_name(key: object) -> str:
    """The key as text that can be saved, which half of a surrogate pair cannot."""
    name = str(key)
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def name_order(name: str) -> tuple[str, str]:
    """Ignoring case gives a header in capitals the same cells in the same order."""
    return name.casefold(), name


def in_row_order(columns: Iterable[Column]) -> Columns:
    return tuple(sorted(columns, key=_place_in_row))


@lru_cache(maxsize=MAX_FEATURES)
def _place_in_row(column: Column) -> tuple[str, str, Kind]:
    return *name_order(column.name), column.kind
