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

# Indices are unsigned, so that the compiler need not allow for negative ones.
_ONE, _TEN = np.uint64(1), np.uint64(10)
_MOST_DIGITS = 18
_EXACT = 1 << 53
_TENS = np.array([float(10**power) for power in range(22)])
_FIVES = 5 ** np.arange(len(_TENS))


@dataclass
class JsonLines:
    records: Sequence[bytes]

    @cached_property
    def joined(self) -> tuple[Bytes, NDArray[np.uint64]]:
        """With a zero byte after each, and their lengths."""
        data = np.frombuffer(b"\0".join([*self.records, b""]), np.uint8)
        return data, np.fromiter(map(len, self.records), np.uint64, len(self.records))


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
        self._frame = np.frombuffer(b"".join(self._pieces), np.uint8)
        self._ends = np.cumsum(list(map(len, self._pieces)), dtype=np.uint64)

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


@inline
def _digits(data: Any, at: Any, number: Any) -> tuple[Any, Any]:
    """Where they end, and the number with them appended. Past `_MOST_DIGITS` it may overflow."""
    while _ZERO <= data[at] <= _NINE:
        number = number * _TEN + np.uint64(data[at] - _ZERO)
        at += _ONE
    return at, number


@inline
def _quotient(whole: Any, power: int) -> float:
    """`whole / 10**power`, correctly rounded, or infinity where that would take more work.

    Up to 2**53 both numbers are exact doubles (Clinger, 1990). Above it, the first guess is put
    right by its remainder, which is small, so the products may overflow.
    """
    if whole <= _EXACT:
        return float(whole / _TENS[power])
    fives = _FIVES[power]
    fraction, exponent = math.frexp(whole / fives)
    if exponent > 53:
        return math.inf
    guess, shift = int(fraction * _EXACT), 53 - exponent
    return math.ldexp(guess + ((whole << shift) - guess * fives) / fives, -shift - power)


@inline
def _number(data: Any, at: Any) -> tuple[Any, float]:
    """Where it ends, and its value. Infinity stands for whatever this does not read."""
    is_negative = data[at] == _MINUS
    first = at + np.uint64(is_negative)
    point, whole = _digits(data, first, np.uint64(0))
    at, power, n_digits = point, 0, np.int64(point - first)
    is_good = n_digits == 1 or (n_digits > 1 and data[first] != _ZERO)
    if data[at] == _POINT:
        at, whole = _digits(data, at + _ONE, whole)
        power = int(np.int64(at - point)) - 1
        is_good &= power > 0
        n_digits += power
    if n_digits > _MOST_DIGITS:
        while data[first] == _ZERO or data[first] == _POINT:
            first, n_digits = first + _ONE, n_digits - (data[first] == _ZERO)
    if data[at] | _LOWER_CASE == _EXPONENT:
        sign = data[at + _ONE]
        start = at + _ONE + np.uint64(sign == _MINUS or sign == _PLUS)  # noqa: SIM109
        at, exponent = _digits(data, start, np.uint64(0))
        is_good &= 0 < at - start < _MOST_DIGITS
        power += int(np.int64(exponent)) * (1 if sign == _MINUS else -1)
    if not is_good or n_digits > _MOST_DIGITS or not 0 <= power < len(_TENS):
        return at, math.inf
    size = _quotient(np.int64(whole), power)
    # -0 is a whole number, which has no sign.
    return at, size * (1 - 2 * (is_negative & ((at != point) | (whole != 0))))


@inline
def _value(data: Any, start: Any) -> tuple[Any, float]:
    """As `_number`, for any value. What is none ends where it starts."""
    at = start
    if data[at] == _QUOTE:
        at += _ONE
        while data[at] and data[at] != _QUOTE:
            at += _ONE + np.uint64(data[at] == _BACKSLASH and data[at + _ONE] != 0)
        return at + _ONE if data[at] else start, math.inf
    at, number = _number(data, start)
    if not _IN_WORD[data[at]]:
        return at, number
    at, word = start, 0
    while _IN_WORD[data[at]]:
        at, word = at + _ONE, min(word << 8 | data[at], _FALSE << 8)
    return (
        at,
        math.nan if word == _NULL else 1 if word == _TRUE else 0 if word == _FALSE else np.inf,
    )


@kernel
def _match(
    data: Bytes, lengths: Any, is_wanted: Bools, frame: Bytes, piece_ends: Any
) -> tuple[Ints, Doubles, Bools, ShortInts]:
    """A zero byte follows each record. No piece or value has one, so nothing is read beyond it."""
    width, most = len(piece_ends) - 1, min(len(lengths), len(data) // len(frame)) + 1
    records, numbers = np.empty(most, np.int64), np.empty((most, width))
    spans, n, following = np.empty((most, width, 2), np.int32), 0, np.uint64(0)
    for record in range(len(lengths)):
        at, in_frame, following = following, np.uint64(0), following + lengths[record] + _ONE
        for column in range(width + 1 if is_wanted[record] else 0):
            piece_end = piece_ends[column]
            while in_frame < piece_end and data[at] == frame[in_frame]:
                at, in_frame = at + _ONE, in_frame + _ONE
            if in_frame < piece_end:
                break
            if column == width:
                records[n] = record
                n += at + _ONE == following
                break
            start = at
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
    text, end = np.empty(len(data) + 2, np.uint8), _ONE
    for row in range(len(spans)):
        for column in columns:
            for at in range(np.uint64(spans[row, column, 0]), np.uint64(spans[row, column, 1])):
                text[end], end = data[at], end + _ONE
            text[end], end = _COMMA, end + _ONE
    last = max(int(np.int64(end)) - 1, 1)
    text[0], text[last] = ord("["), ord("]")
    return text[: last + 1]
