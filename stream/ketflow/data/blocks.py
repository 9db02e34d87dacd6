"""Sorts a stream's rows into labelled and unlabelled blocks, however the stream is chunked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.buffer import RowBuffer
from ketflow.data.classes import MAX_CLASSES, Classes
from ketflow.data.table import Table
from ketflow.data.weights import MAX_WEIGHT
from ketflow.saved.container import require

MAX_BLOCK_SIZE = 20_000


@dataclass
class BlockFiller:
    """The two open blocks. A label is an index into `classes`, and -1 is no label."""

    labelled: RowBuffer
    unlabelled: RowBuffer
    labels: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    """Both of the rows in `labelled`."""
    classes: Classes = field(default_factory=Classes)

    def __post_init__(self) -> None:
        n_classes = len(self.classes.labels)
        require(
            self.labelled.capacity == self.unlabelled.capacity
            and min(self.labelled.room, self.unlabelled.room) > 0
            and len(self.labels) == len(self.weights) == self.labelled.n_rows,
            "an open block is out of shape",
        )
        require(all(0 <= label < n_classes for label in self.labels), "a label has no class")
        require(all(0 < each <= MAX_WEIGHT for each in self.weights), "a weight is out of range")
        require(n_classes <= MAX_CLASSES, "there are too many classes")

    @classmethod
    def empty(cls, block_size: int) -> Self:
        return cls(RowBuffer(block_size), RowBuffer(block_size))

    def split(
        self,
        tables: list[Table],
        labels: Ints,
        labelled_room: Callable[[], int],
        last_rows: Iterable[int] = (),
    ) -> Iterator[tuple[slice, Table]]:
        """Cut rows into pieces, each with its place. Add each piece before taking the next.

        A piece ends with the row that fills the unlabelled block, with the one that uses up
        `labelled_room`, and with each of `last_rows`.
        """
        ends, at = [len(labels), *sorted((row + 1 for row in last_rows), reverse=True)], 0
        for table in tables:
            first = at
            while at < first + len(table):
                end = min(first + len(table), ends[-1])
                end = at + _n_fitting(labels[at:end], labelled_room(), self.unlabelled.room)
                if end == ends[-1]:
                    ends.pop()
                yield slice(at, end), table[at - first : end - first]
                at = end

    def add(self, rows: Table, labels: list[int], weights: Doubles | None = None) -> Table | None:
        """Add rows, which must fit. Returns the labelled ones, if there are any."""
        if -1 in labels:
            is_labelled = np.array(labels) >= 0
            self.unlabelled.append(rows.take(~is_labelled))
            rows, labels = rows.take(is_labelled), [label for label in labels if label >= 0]
            weights = None if weights is None else weights[is_labelled]
        if not labels:
            return None
        self.labelled.append(rows)
        self.labels += labels
        self.weights += [1.0] * len(labels) if weights is None else weights.tolist()
        return rows

    def take_labelled(self) -> Table:
        self.labels, self.weights = [], []
        return self.labelled.take()


@kernel
def _n_fitting(labels: Ints, labelled_room: int, unlabelled_room: int) -> int:
    for row, label in enumerate(labels):
        labelled_room -= label >= 0
        unlabelled_room -= label < 0
        if not labelled_room or not unlabelled_room:
            return row + 1
    return len(labels)
