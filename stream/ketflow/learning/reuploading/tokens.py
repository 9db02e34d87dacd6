# mypy: ignore-errors
# ruff: noqa
"""Turns cells into tokens: the categories, words, codes and parts of a time that a row holds."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled.index import probe
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind
from ketflow.data.times import DAY
from ketflow.hashing import KIND_BITS, KIND_MASK

_TOKENS_PER_TIME = 6
_LARGEST_CODE = 2.0**63


class Tokens(NamedTuple):
    """Row `i` has those from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    ids: Ints
    heights: Floats
    """What each token's angles are multiplied by. Negative zero marks none; see `is_alias`."""
    is_alias: Any


class Space(IntEnum):
    """Keeps apart the tokens of one field that have the same value."""

    TEXT = 0
    CODE = 1
    QUANTITY = 2
    HOUR = 3
    WEEKDAY = 4
    DAY_OF_MONTH = 5
    MONTH = 6
    YEAR = 7
    DATE = 8
    PART = 9


@inline
def token_id(field: int, space: int, value: int) -> int:
    return field + (value << KIND_BITS) + space


def text_token(field: int, hashes: Ints) -> Ints:
    return token_id.py_func(field, Space.TEXT, hashes)  # type: ignore[attr-defined, no-any-return]


@inline
def _calendar(days: int) -> tuple[int, int, int]:
    """The year, month and day, counted in eras of 400 years that begin on 1 March."""
    era, day = divmod(days + 719_468, 146_097)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    return 400 * era + year + (month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1


@kernel
def find_tokens(
    spans: Ints,
    keys: Ints,
    values: Doubles,
    dense: Ints,
    index: Any,
    code_heights: Floats,
    P: Doubles,
) -> tuple[Ints, Ints, Floats, Any]:
    """`dense` has the keys of the encoder's columns, and `code_heights` is 0 for a plain quantity.

    Any other number is sparse: 0 means what absence does, and its size scales a token.
    """
    size = 0
    for row in range(len(spans)):
        for cell in range(spans[row, 0], spans[row, 1]):
            size += _TOKENS_PER_TIME if keys[cell] & KIND_MASK == Kind.TIME else 2
    starts, ids = np.zeros(len(spans) + 1, np.int64), np.empty(size, np.int64)
    heights, is_alias, n = np.empty(size, np.float32), np.zeros(size, np.bool_), 0
    for row in range(len(spans)):
        cell, stop, at = spans[row, 0], spans[row, 1], -1
        while cell < stop:
            key, value = keys[cell], values[cell]
            field, kind = key & ~KIND_MASK, key & KIND_MASK
            cell += 1
            if kind == Kind.NUMBER:
                at += 1
                if at >= len(dense) or dense[at] != key:
                    at = index[probe(index, dense, key)]
                height = code_heights[at] if at >= 0 else np.float32(value != 0 and value != 1)
                if at < 0 and value != 0:
                    ids[n] = token_id(field, Space.QUANTITY.value, 0)
                    heights[n], n = P[7] * min(max(np.arcsinh(value), -2.0), 2.0), n + 1
                if height and value == np.floor(value) and abs(value) < _LARGEST_CODE:
                    ids[n], heights[n] = token_id(field, Space.CODE.value, int(value)), height
                    n += 1
            elif kind == Kind.WORD:
                first = cell - 1
                while cell < stop and keys[cell] == key:
                    cell += 1
                height = P[0] * (cell - first) ** -P[1]
                for word in range(first, cell):
                    ids[n], heights[n] = (
                        token_id(field, Space.TEXT.value, int(values[word])),
                        height,
                    )
                    n += 1
            elif kind in (Kind.CATEGORY.value, Kind.ALIAS.value):
                ids[n], heights[n] = token_id(field, Space.TEXT.value, int(value)), 1
                is_alias[n] = kind == Kind.ALIAS
                n += 1
            elif kind in (Kind.TIME.value, Kind.CLOCK.value, Kind.DAY_FIRST.value):
                days, seconds = divmod(int(value), DAY)
                ids[n], heights[n] = token_id(field, Space.HOUR.value, seconds // 3600), P[2]
                n += 1
                if kind == Kind.TIME:
                    year, month, day = _calendar(days)
                    for space, part, height in (
                        (Space.WEEKDAY.value, days % 7, P[3]),
                        (Space.DAY_OF_MONTH.value, day, P[4]),
                        (Space.MONTH.value, month, P[5]),
                        (Space.YEAR.value, year, P[5]),
                        (Space.DATE.value, days, P[6]),
                    ):
                        ids[n], heights[n] = token_id(field, space, part), height
                        n += height > 0
        starts[row + 1] = n
    return starts, ids[:n], heights[:n], is_alias[:n]
