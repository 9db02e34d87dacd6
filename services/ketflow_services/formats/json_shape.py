"""Reads JSON records that differ only in their values, as columns.

A kernel compares all but the values with an example's bytes, and reads the plain numbers. Any other
value is left to the JSON library. A Python object for each number would cost three times as much.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from ketflow.arrays import Bools, Doubles, Ints, ShortInts
from ketflow.compiled.jit import inline, kernel
from ketflow_services.formats.json import read_json

Bytes = NDArray[np.uint8]

_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"(?P<is_name>\s*:)?|[^\s"\[\]{},:]+')
_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _COMMA, _EXPONENT = b'"\\-+.09,e'
_NULL, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"null", b"true", b"false"))
_IN_WORD = np.array([chr(code).isalnum() or chr(code) in "+-." for code in range(256)])
_LOWER_CASE = 0x20

_EACH_BYTE = 0x0101_0101_0101_0101
_PADDING = bytes(8)

_MOST_DIGITS = 18
_EXACT = 1 << 53
_EXPONENT_OF_UNITS = 1023 + 52
"""Of the doubles whose last bit is worth 1."""
_TENS = np.array([float(10**power) for power in range(22)])
_HALVES = 0.5 ** np.arange(53 + len(_TENS))
_FIVES = 5 ** np.arange(len(_TENS))


@dataclass
class JsonLines:
    records: Sequence[bytes]

    @cached_property
    def joined(self) -> tuple[Bytes, Ints]:
        """With a zero byte after each, and their lengths."""
        data = np.frombuffer(b"\0".join([*self.records, _PADDING]), np.uint8)
        return data, np.fromiter(map(len, self.records), np.int64, len(self.records))


class Matches(NamedTuple):
    """Arrays have a row for each record that has the shape, and a column for each value."""

    records: Ints
    numbers: Doubles
    """Null is NaN, and a boolean is 0 or 1."""
    is_read: Bools
    """For each column, whether `numbers` has all of it."""
    spans: ShortInts
    data: Bytes

    def values(self, columns: Sequence[int]) -> list[list[Any]]:
        """These columns as `read_json` gives them. It raises `Rejected` for a value that is bad."""
        values = read_json(_as_list(self.data, self.spans, np.array(columns, np.int64)).tobytes())
        return [values[at :: len(columns)] for at in range(len(columns))]

    def longest(self, column: int) -> int:
        """In bytes."""
        return int((self.spans[:, column, 1] - self.spans[:, column, 0]).max())

    def are_numbers(self, column: int) -> Bools:
        first = self.data[self.spans[:, column, 0]]
        return (first >= _MINUS) & (first <= _NINE)


class JsonShape:
    """All of a record but its numbers, strings, booleans and nulls.

    >>> shape = JsonShape(b'{"a": 1, "b": ["x"]}')
    >>> lines = JsonLines([b'{"a": 2.5, "b": ["y"]}', b'{"a": 1}', b'{"a": true, "b": [null]}'])
    >>> found = shape.match(lines, np.ones(3, bool))
    >>> found.records.tolist(), found.numbers[:, 0].tolist(), found.values([1])
    ([0, 2], [2.5, 1.0], [['y', None]])
    """

    def __init__(self, example: bytes) -> None:
        """The example must be valid JSON."""
        pieces, end, self._is_text = [], 0, []
        for token in _TOKEN.finditer(example):
            if not token["is_name"]:
                pieces.append(example[end : token.start()])
                self._is_text.append(token[0][0] == _QUOTE)
                end = token.end()
        self.width = len(pieces)
        self._pieces = [*pieces, example[end:]]
        """What stands before each value, and after the last."""
        self._frame = np.frombuffer(b"".join([*self._pieces, _PADDING]), np.uint8)
        self._ends = np.cumsum(list(map(len, self._pieces)))

    def filled(self, numbers: Iterable[float]) -> bytes:
        """A record of this shape, with each number in quotes where the example has text."""
        columns = zip(self._is_text, numbers, self._pieces[1:], strict=False)
        values = ((b'"%r"%b' if is_text else b"%r%b") % (*each,) for is_text, *each in columns)
        return self._pieces[0] + b"".join(values)

    def match(self, lines: JsonLines, is_wanted: Bools) -> Matches:
        data, lengths = lines.joined
        return Matches(*_match(data, lengths, is_wanted, self._frame, self._ends), data)


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, array: Any) -> Any:
    """Passing the array itself to a helper would count a reference to it, for every value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, pointer: Any, at: Any) -> Any:
    """As one number, whose lowest byte is the first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[0], [arguments[1]])
        kind = context.get_value_type(types.int64)
        return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)

    return types.int64(pointer, types.int64), generate


@inline
def _is_same(data: Any, at: int, frame: Any, start: int, end: int) -> bool:
    while end - start > 8 and _eight_bytes(data, at) == _eight_bytes(frame, start):
        at, start = at + 8, start + 8
    difference = _eight_bytes(data, at) ^ _eight_bytes(frame, start)
    return bool(trailing_zeros(difference) >> 3 >= end - start)


@inline
def _digits(data: Any, at: int, number: int) -> tuple[int, int]:
    """Where they end, and the number with them appended. Past `_MOST_DIGITS` it may overflow.

    It takes eight at a time, since a loop over single digits would mispredict its end.
    """
    count = 8
    while count == 8:
        word = _eight_bytes(data, at) ^ _ZERO * _EACH_BYTE
        count = trailing_zeros(((word + (127 - 9) * _EACH_BYTE) | word) & _EACH_BYTE << 7) >> 3
        word = word << 32 - 4 * count << 32 - 4 * count
        word = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF
        word = (word * 100 + (word >> 16)) & 0x0000_FFFF_0000_FFFF
        word = (word * 10_000 + (word >> 32)) & 0xFFFF_FFFF
        at, number = at + count, (number * _FIVES[count] << count) + word
    return at, number


@inline
def _quotient(whole: int, power: int) -> float:
    """`whole / 10**power`, correctly rounded, or infinity where that would take more work.

    Up to 2**53 both numbers are exact doubles (Clinger, 1990). Above it, the first guess is put
    right by its remainder, which is small, so the products may overflow.
    """
    if whole <= _EXACT:
        return float(whole / _TENS[power])
    fives = _FIVES[power]
    bits = int(np.float64(whole / fives).view(np.int64))
    guess, shift = bits % (_EXACT >> 1) + (_EXACT >> 1), _EXPONENT_OF_UNITS - (bits >> 52)
    if shift < 0:
        return math.inf
    return float((guess + ((whole << shift) - guess * fives) / fives) * _HALVES[shift + power])


@inline
def _number(data: Any, at: int) -> tuple[int, float]:
    """Where it ends, and its value. Infinity stands for whatever this does not read."""
    is_negative = data[at] == _MINUS
    first = at + is_negative
    point, whole = _digits(data, first, 0)
    at, power, n_digits = point, 0, point - first
    is_good = (n_digits == 1) | ((n_digits > 1) & (data[first] != _ZERO))
    if data[at] == _POINT:
        at, whole = _digits(data, at + 1, whole)
        power = at - point - 1
        is_good &= power > 0
        n_digits += power
    while n_digits > _MOST_DIGITS and (data[first] == _ZERO or data[first] == _POINT):
        first, n_digits = first + 1, n_digits - (data[first] == _ZERO)
    if data[at] | _LOWER_CASE == _EXPONENT:
        sign = data[at + 1]
        start = at + 1 + (sign == _MINUS) + (sign == _PLUS)
        at, exponent = _digits(data, start, 0)
        is_good &= 0 < at - start < _MOST_DIGITS
        power += exponent if sign == _MINUS else -exponent
    if not is_good or n_digits > _MOST_DIGITS or not 0 <= power < len(_TENS):
        return at, math.inf
    has_sign = is_negative & ((at != point) | (whole != 0))  # -0 is a whole number, and has none.
    return at, _quotient(whole, power) * (1 - 2 * has_sign)


@inline
def _value(data: Any, start: int) -> tuple[int, float]:
    """As `_number`, for any value. What is none ends where it starts."""
    if data[start] == _QUOTE:
        at = start + 1
        while data[at] and data[at] != _QUOTE:
            at += 2 if data[at] == _BACKSLASH and data[at + 1] else 1
        return at + 1 if data[at] else start, math.inf
    at, number = _number(data, start)
    if not _IN_WORD[data[at]]:
        return at, number
    at, word = start, 0
    while _IN_WORD[data[at]]:
        at, word = at + 1, min(word << 8 | data[at], _FALSE << 8)
    if word == _NULL:
        return at, math.nan
    return at, 1.0 if word == _TRUE else 0.0 if word == _FALSE else math.inf


@kernel
def _match(
    data: Bytes, lengths: Ints, is_wanted: Bools, frame: Bytes, piece_ends: Ints
) -> tuple[Ints, Doubles, Bools, ShortInts]:
    """No piece or value has a zero byte, so nothing is read past the padding."""
    width, most = len(piece_ends) - 1, min(len(lengths), len(data) // piece_ends[-1]) + 1
    records, numbers = np.empty(most, np.int64), np.empty((most, width))
    spans, n, following = np.empty((most, width, 2), np.int32), 0, 0
    for record in range(len(lengths)):
        at, in_frame, following = following, 0, following + lengths[record] + 1
        for column in range(width + 1 if is_wanted[record] else 0):
            if not _is_same(_pointer(data), at, _pointer(frame), in_frame, piece_ends[column]):
                break
            start, in_frame = at + piece_ends[column] - in_frame, piece_ends[column]
            if column == width:
                records[n] = record
                n += start + 1 == following
                break
            at, numbers[n, column] = _value(_pointer(data), start)
            spans[n, column, 0], spans[n, column, 1] = start, at
            if at == start:
                break
    is_read = np.ones(width, np.bool_)
    for row in range(n):
        for column in range(width):
            is_read[column] &= abs(numbers[row, column]) != math.inf
    return records[:n], numbers[:n], is_read, spans[:n]


@kernel
def _as_list(data: Bytes, spans: ShortInts, columns: Ints) -> Bytes:
    """The values of these columns, row by row, as one JSON list."""
    text, end = np.empty(len(data), np.uint8), 1
    source, target = _pointer(data), _pointer(text)
    for row in range(len(spans)):
        for column in columns:
            for at in range(spans[row, column, 0], spans[row, column, 1]):
                target[end], end = source[at], end + 1
            target[end], end = _COMMA, end + 1
    last = max(end - 1, 1)
    text[0], text[last] = ord("["), ord("]")
    return text[: last + 1]
