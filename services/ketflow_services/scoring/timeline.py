"""Sums over equal stretches of a stream of any length, in bounded memory."""

from collections.abc import Callable
from typing import Generic, Protocol, Self, TypeVar


class _Summable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


_Sum = TypeVar("_Sum", bound=_Summable)


class Timeline(Generic[_Sum]):
    """Part `i` covers `width` rows from `i * width`. Past `most` parts, neighbours merge."""

    def __init__(self, most: int) -> None:
        self.width, self.n_rows, self._most = 5, 0, most
        self.parts: list[_Sum] = []

    def add(self, n_rows: int, sum_of: Callable[[slice], _Sum]) -> None:
        """`sum_of` is given slices of these new rows."""
        if not n_rows:
            return
        start, end = self.n_rows, self.n_rows + n_rows
        while end > self.width * self._most:
            pairs = (self.parts[at : at + 2] for at in range(0, len(self.parts), 2))
            self.parts = [sum(pair[1:], pair[0]) for pair in pairs]
            self.width *= 2
        for edge in range(start - start % self.width, end, self.width):
            part = sum_of(slice(max(edge - start, 0), edge + self.width - start))
            if edge < start:
                self.parts[-1] += part
            else:
                self.parts.append(part)
        self.n_rows = end
