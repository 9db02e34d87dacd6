"""Chunks as text, and as numbered lines for the formats that have a row on each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Ints
from ketflow.errors import InputError
from ketflow_services.files.chunks import LineChunk

T = TypeVar("T")


class BadLine(InputError):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number} {problem}")
        self.number = number


@dataclass(frozen=True)
class Lines:
    """Stripped lines that hold something, and where each is in the file."""

    text: pl.Series
    numbers: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Lines":
        return Lines(self.text[rows], self.numbers[rows])


def decode(chunks: Iterable[LineChunk], hint: str = "") -> Iterator[str]:
    for data, first_line in chunks:
        try:
            yield data.decode()
        except UnicodeDecodeError as error:
            good = data[: data.rfind(b"\n", 0, error.start) + 1]
            yield good.decode()
            line = first_line + good.count(b"\n")
            raise InputError(
                f"line {line} is not UTF-8 text (byte 0x{data[error.start]:02x}); "
                f"save the file as UTF-8{hint}"
            ) from None


def read_lines(
    chunks: Iterable[LineChunk], mark: str, uncomment: Callable[[pl.Series], pl.Series]
) -> Iterator[Lines]:
    """`uncomment` is called where the text has the `mark` that may start a comment."""
    first = 1
    for text in decode(_cut_comments(chunk, uncomment) for chunk in chunks):
        lines = pl.Series(text.split("\n")[:-1], dtype=pl.String)
        lines = (uncomment(lines) if mark in text else lines).str.strip_chars()
        kept = np.flatnonzero((lines != "").to_numpy())
        if len(kept):
            yield Lines(lines.gather(kept), first + kept)
        first += len(lines)


def _cut_comments(chunk: LineChunk, uncomment: Callable[[pl.Series], pl.Series]) -> LineChunk:
    """End each comment at its first byte that is not UTF-8, since it may be in any encoding."""
    if chunk.data.isascii():
        return chunk
    lines, starts = chunk.data.split(b"\n"), {}
    for at, line in enumerate(lines):
        try:
            line.decode()
        except UnicodeDecodeError as error:
            starts[at] = line[: error.start].decode()
    left = uncomment(pl.Series(list(starts.values()), dtype=pl.String))
    for (at, start), code in zip(starts.items(), left, strict=True):
        if code != start:
            lines[at] = start.encode()
    return chunk._replace(data=b"\n".join(lines))


def parse_lines(parts: Iterable[Lines], parse: Callable[[Lines], T], step: int) -> Iterator[T]:
    """Parse `step` lines at a time. The first bad line raises, after all those before it.

    So `parse` can make each check on all of its lines at once, and raise `BadLine` for any.
    """
    for part in parts:
        for start in range(0, len(part), step):
            lines, fault = part[start : start + step], None
            while len(lines):
                try:
                    parsed = parse(lines)
                except BadLine as bad:
                    lines, fault = lines[: np.searchsorted(lines.numbers, bad.number)], bad
                else:
                    yield parsed
                    break
            if fault:
                raise fault


def refuse(is_bad: Bools, line_numbers: Ints, problem: Callable[[int], str]) -> None:
    """Raise for the first bad item. `problem` is given its position."""
    if is_bad.any():
        at = int(is_bad.argmax())
        raise BadLine(int(line_numbers[at]), problem(at))
