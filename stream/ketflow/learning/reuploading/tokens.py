"""Finds a row's tokens: its categories, words, codes, sparse numbers and parts of a time."""

from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.index import probe
from ketflow.compiled.jit import inline
from ketflow.data.columns import Kind
from ketflow.data.times import DAY
from ketflow.hashing import KIND_BITS, KIND_MASK

# The low bits of an id keep apart the tokens of one field that have the same value.
_TEXT, _CODE, _QUANTITY, _HOUR = range(4)  # then the other parts of a time
ALIAS = 8
"""Set in the id of a token that is looked up, but never added to the table."""

# The hour, the weekday, the day of the month, the month and the date.
_TIME_HEIGHTS = 1.0, 1.0, 0.3, 0.3, 1.0
N_PARTS = len(_TIME_HEIGHTS)
"""The most kinds of token that one column gives."""

_SPARSE_HEIGHT = 0.5
_LARGEST_CODE = 2.0**63


class Tokens(NamedTuple):
    """Row `i` has those from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    ids: Ints
    heights: Floats
    """What each token's angles are multiplied by, before its gain."""
    groups: Ints
    """Which gain: that of a part of one of the encoder's columns or, if negative, of none."""


_NONE = np.empty(0, np.int64)
NO_TOKENS = Tokens(_NONE, _NONE, np.empty(0, np.float32), _NONE)


def text_token(field: Any, text_hash: Any) -> Any:
    """The id of a category or a word, or the ids for an array of hashes."""
    return field + (text_hash << KIND_BITS) + _TEXT


_text_token = inline(text_token)


@inline
def _squashed(value: float) -> float:
    return float(min(max(np.arcsinh(value), -2.0), 2.0))


@inline
def _parts_of_time(seconds: int) -> tuple[int, int, int, int, int]:
    """All count from 0. Years begin on 1 March, and the calendar repeats every 400 of them."""
    days = seconds // DAY
    day = (days + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    return seconds % DAY // 3600, days % 7, day - (153 * month + 2) // 5, month, days


@inline
def _copy_plain(
    keys: Ints, values: Doubles, cell: int, stop: int, plain: Ints, at: int, out: Doubles, row: int
) -> int:
    """The usual case, quickly: numbers that give no token, in the order of their columns."""
    found, wanted = simd.pointer(keys, cell), simd.pointer(plain, at)
    source, target = simd.pointer(values, cell), simd.pointer(out, at * simd.LANES + row)
    n, limit = 0, min(stop - cell, len(plain) - at)
    while n < limit and found[n] == wanted[n]:
        target[n * simd.LANES], n = source[n], n + 1
    return n


@inline
def split_cells(rows: Any, roles: Any, dense: Doubles, tokens: Any, first_tokens: Ints) -> None:
    """Write a tile's values to `dense`, which is (columns, rows), and its tokens after `starts[0]`.

    `roles` has the columns' keys, their index, the keys of those that are plain numbers, the height
    of each one's codes, and whether 0 means absent in it. A number in no column is sparse: 0 means
    what absence does, and its size scales a token. Unless it is empty, `first_tokens` gets the
    place of the first token of each cell that may have any, and so of a field's first word alone.
    """
    (spans, keys, values), (columns, index, plain, code_heights, are_counts) = rows, roles
    starts, ids, heights, groups = tokens
    n = starts[0]
    for row in range(len(spans)):
        cell, stop, at, field = spans[row, 0], spans[row, 1], -1, 1
        while cell < stop:
            n_plain = _copy_plain(keys, values, cell, stop, plain, at + 1, dense, row)
            if n_plain:
                cell, at = cell + n_plain, at + n_plain
                continue
            key, value, kind = keys[cell], values[cell], keys[cell] & KIND_MASK
            if len(first_tokens):
                first_tokens[cell] = n
            is_first, field, first, cell = key - kind != field, key - kind, n, cell + 1
            wanted = field + Kind.CATEGORY if kind == Kind.ALIAS else key
            at += 1  # most often the next column, which saves a search
            if at == len(columns) or columns[at] != wanted:
                at = index[probe(index, columns, wanted)]
            if kind == Kind.NUMBER:
                if value == 0 and (at < 0 or are_counts[at]):
                    continue
                height = code_heights[at] if at >= 0 else np.float32(_SPARSE_HEIGHT * (value != 1))
                if at < 0:
                    ids[n], heights[n] = field + _QUANTITY, _SPARSE_HEIGHT * _squashed(value)
                    n += 1
                if height and value == np.floor(value) and abs(value) < _LARGEST_CODE:
                    ids[n], heights[n], n = field + (int(value) << KIND_BITS) + _CODE, height, n + 1
            elif kind == Kind.WORD:
                ids[n], n = _text_token(field, int(value)), n + 1
                while cell < stop and keys[cell] == key:
                    ids[n], n, cell = _text_token(field, int(values[cell])), n + 1, cell + 1
                heights[first:n] = 1 / np.sqrt(np.sqrt(n - first))
            elif kind == Kind.CATEGORY or kind == Kind.ALIAS:
                flag = ALIAS if kind == Kind.ALIAS else 0
                ids[n], heights[n], n = _text_token(field, int(value)) + flag, 1, n + 1
            elif kind == Kind.TIME or kind == Kind.CLOCK or kind == Kind.DAY_FIRST:
                parts = _parts_of_time(int(value))
                for part in range(N_PARTS if kind == Kind.TIME else 1):
                    ids[n] = field + (parts[part] << KIND_BITS) + _HOUR + part
                    heights[n], groups[n], n = _TIME_HEIGHTS[part], at * N_PARTS + part, n + 1
                continue
            if at >= 0 and is_first:
                dense[at, row] = value
            for token in range(first, n):
                groups[token] = at * N_PARTS
        starts[row + 1] = n
