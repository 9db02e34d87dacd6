"""The cells that one value gives. Each value is read alone, so nothing depends on batching."""

import math
from array import array
from collections.abc import Hashable, Iterable, Mapping
from datetime import timedelta
from struct import Struct
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.columns import Kind
from ketflow.data.nesting import LISTS, flatten
from ketflow.data.times import read_clock, read_time, wall_clock
from ketflow.data.values import is_code, read_number
from ketflow.data.words import split_words
from ketflow.errors import InputError
from ketflow.hashing import text_hash

_CACHE_BYTES = 24 << 20
_BYTES_PER_ENTRY = 150
_CONTAINERS = (Mapping, *LISTS)
_NUMBER = float(Kind.NUMBER)
_pack_one = Struct("3d").pack


class Nested(Exception):
    """A value is an object or a list, so its row must be flattened first."""


class _Cache(dict[Any, bytes]):
    """Packed cells by text, since categories recur, and a row is often predicted, then learned."""

    n_bytes = 0

    def __missing__(self, value: Any) -> bytes:
        if type(value) is float or (type(value) is int and abs(value) < 2**63):
            return _pack_one(1, _NUMBER, value)
        if isinstance(value, str):
            packed, size = _read_text(value.strip()), len(value)
        elif _is_set(value):
            packed, size = _read_set(value), sum(map(len, value)) + _BYTES_PER_ENTRY * len(value)
        else:
            return _read_other(value)
        if self.n_bytes > _CACHE_BYTES:
            self.clear()
            self.n_bytes = 0
        self[value] = packed
        self.n_bytes += size + len(packed) + _BYTES_PER_ENTRY
        return packed


_cached = _Cache().__getitem__


def pack_values(values: Iterable[Any], names: Iterable[Hashable]) -> bytes:
    """As doubles: for each value, its number of cells, then the kind and the value of each.

    `values` is a collection, and `names` has the field of each for an error.
    """
    try:
        return b"".join(map(_cached, values))
    except TypeError:
        for name, value in zip(names, values, strict=False):
            if isinstance(value, _CONTAINERS):
                if not _is_set(value):
                    raise Nested from None
            elif not isinstance(value, Hashable):
                raise InputError(
                    f"feature {str(name)!r} holds a {type(value).__name__}; "
                    "features are numbers, booleans, text, times, objects, lists or missing"
                ) from None
        raise


def pack_numbers(numbers: Any) -> bytes:
    """What `pack_values` gives for an array."""
    packed = np.empty((len(numbers), 3))
    packed[:, :2], packed[:, 2] = (1, Kind.NUMBER), numbers
    return packed.tobytes()


def members_and_words(members: Iterable[str]) -> list[str]:
    """What a set has cells for, in an order that does not depend on its own.

    >>> members_and_words(["web", "Gift card", "web", " "])
    ['Gift card', 'card', 'gift', 'web']
    """
    found = set(map(str.strip, members)) - {""}
    for member in [each for each in found if " " in each or not each.isascii()]:
        if len(words := split_words(member)) > 1:
            found.update(words)
    return sorted(found)


def words_in(row: Mapping[str, Any], name: str) -> list[str]:
    """What this field's word cells stand for, in their order."""
    if not isinstance(value := row.get(name), str) and not _is_set(value):
        value = flatten(row)[name]
    if isinstance(value, tuple):
        return members_and_words(value)
    return list(dict.fromkeys(split_words(str(value).strip())))


def _is_set(value: object) -> bool:
    return type(value) is tuple and all(type(each) is str for each in value)


def _read_set(members: tuple[str, ...]) -> bytes:
    """Words alone: no cell stands for the whole set."""
    hashes = list(map(text_hash, members_and_words(members)))
    cells = [float(Kind.WORD)] * (2 * len(hashes))
    cells[1::2] = hashes
    return array("d", [len(hashes), *cells]).tobytes()


def _read_other(value: object) -> bytes:
    if isinstance(value, _CONTAINERS):
        raise TypeError
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    number = read_number(value)
    return _read_text(str(value).strip()) if number is None else _pack_one(1, _NUMBER, number)


def _read_text(text: str) -> bytes:
    """The first cell always stands for the whole text."""
    if (number := read_number(text)) is not None:
        return _pack_one(1, _NUMBER, number)
    whole = text_hash(text)
    if moments := read_time(text):
        kinds = [Kind.TIME] if len(moments) == 1 else [Kind.DAY_FIRST, Kind.MONTH_FIRST]
        cells: list[float] = [Kind.ALIAS, whole]
        for kind, moment in zip(kinds, moments, strict=True):
            cells += kind, wall_clock(moment)
    elif (clock := read_clock(text)) is not None:
        cells = [Kind.CATEGORY, whole, Kind.CLOCK, clock]
    elif is_code(text):
        cells = [Kind.CATEGORY, whole, Kind.DIGITS, float(text)]
    elif len(words := dict.fromkeys(split_words(text))) > 1:
        cells = [Kind.CATEGORY, whole, *[float(Kind.WORD)] * (2 * len(words))]
        cells[3::2] = map(text_hash, words)
    else:
        cells = [Kind.CATEGORY, whole]
        for word in words.keys() - {text}:
            cells += Kind.ALIAS, text_hash(word)
    return array("d", [len(cells) // 2, *cells]).tobytes()


@kernel
def unpack(
    packed: Doubles, fields: Ints, counts: Ints, by_column: bool
) -> tuple[Ints, Ints, Doubles]:
    """A table's spans, keys and values, where row `i` has `counts[i]` of the packed values.

    `fields` has the key of each value in turn, and starts over if it runs out. With `by_column`
    every row has every field, and the values are packed one field after another.
    """
    n_values = counts.sum()
    starts, at = np.empty(n_values, np.int64), 0
    for value in range(n_values):
        starts[value] = at
        at += 1 + 2 * int(packed[at])
    size = (at - n_values) // 2
    spans, keys, values = (
        np.empty((len(counts), 2), np.int64),
        np.empty(size, np.int64),
        np.empty(size),
    )
    n = value = field = 0
    for row in range(len(counts)):
        spans[row, 0] = n
        for _ in range(counts[row]):
            at = starts[field * len(counts) + row if by_column else value]
            for cell in range(at + 1, at + 1 + 2 * int(packed[at]), 2):
                keys[n], values[n] = fields[field] | int(packed[cell]), packed[cell + 1]
                n += math.isfinite(packed[cell + 1])
            value, field = value + 1, field + 1 if field + 1 < len(fields) else 0
        spans[row, 1] = n
    return spans, keys[:n], values[:n]
