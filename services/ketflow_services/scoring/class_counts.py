"""Histograms of each class's probability, from which `class_scores` computes every score.

They hold only whole numbers, in a fixed order, so a sum is the same however its rows were batched.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.values import Label
from ketflow.saved.container import require
from ketflow_services.saved.scores import SavedClassCounts
from ketflow_services.scoring.class_scores import EDGES, N_BINS, ClassScores
from ketflow_services.scoring.classes import class_order, columns_of

MAX_CLASSES = 100

_SHAPE = (2, 2, N_BINS)  # whether the class was true, whether it was predicted, and the bin
_CELLS = 4 * N_BINS
_PROBABILITY_UNIT = 2.0**-24
_SEARCH_STEPS = N_BINS.bit_length()
_PADDED_EDGES = np.append(EDGES[:-1], np.full((1 << _SEARCH_STEPS) - N_BINS, np.inf))


def _no_cells() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Never changed once made, so threads may share one. Counts add up with `+` or `total`.

    Only cells that hold a row are kept. A class's first cell, of the rows that neither had it nor
    gave it any probability, is what the others leave of `weight`. So it makes no difference
    whether a class has a column of zeros before it is first seen, or no column.

    >>> probabilities = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7]])
    >>> truths, predicted = ["ok", "ok", "fraud"], ["ok", "fraud", "fraud"]
    >>> fraud = ClassCounts.of(["ok", "fraud"], probabilities, truths, predicted)["fraud"]
    >>> fraud.precision.value, fraud.recall.value, fraud.average_precision.value
    (0.5, 1.0, 1.0)
    """

    classes: tuple[Label, ...] = ()
    """In `class_order`. Each was true, predicted or given some probability in a row."""
    probability_sums: tuple[int, ...] = ()
    weight: int = 0
    """Of all rows."""
    square: int = 0
    """The sum of their squared weights."""
    cells: Ints = field(default_factory=_no_cells)
    weights: Ints = field(default_factory=_no_cells)
    squares: Ints = field(default_factory=_no_cells)

    @classmethod
    def of(
        cls,
        classes: Sequence[Label],
        probabilities: Doubles,
        truths: Sequence[Label | None],
        predicted: Sequence[Label | None],
        weights: Sequence[int] | Ints | None = None,
        max_classes: int = MAX_CLASSES,
    ) -> "ClassCounts":
        """Counts the first `max_classes` of `classes`, which name the columns of `probabilities`.

        Every label is a `score_key`, and every row has its truth. `predicted` is the decision that
        was emitted. `weights` says how many events each row stands for.
        """
        classes = classes[:max_classes]
        columns = columns_of(truths, classes), columns_of(predicted, classes)
        given = np.ones(len(truths), np.int64) if weights is None else np.array(weights, np.int64)
        return cls.of_columns(classes, probabilities, *columns, given)

    @classmethod
    def of_columns(
        cls,
        classes: Sequence[Label],
        probabilities: Doubles,
        truths: Ints,
        predicted: Ints,
        weights: Ints,
    ) -> "ClassCounts":
        """The same, with each label as its class's column, or else -1."""
        order = sorted(range(len(classes)), key=lambda column: class_order(classes[column]))
        shares = np.ascontiguousarray(probabilities.T[order], np.float64)
        kept, sums, *cells = _count(shares, np.array(order, np.int64), truths, predicted, weights)
        return cls(
            tuple(classes[column] for column in kept.tolist()),
            tuple(sums.tolist()),
            int(weights.sum()),
            int(weights @ weights),
            *cells,
        )

    @classmethod
    def total(cls, parts: Iterable["ClassCounts"]) -> "ClassCounts":
        """Faster than adding them one by one."""
        parts = [cls(), *parts]
        labels = sorted({label for part in parts for label in part.classes}, key=class_order)
        index_of = {label: index for index, label in enumerate(labels)}
        sums, moved = [0] * len(labels), []
        for part in parts:
            indexes = [index_of[label] for label in part.classes]
            for index, amount in zip(indexes, part.probability_sums, strict=True):
                sums[index] += amount
            shifts = (np.array(indexes, np.int64) - np.arange(len(indexes))) * _CELLS
            moved.append(part.cells + shifts[part.cells // _CELLS])
        cells = np.concatenate(moved)
        weights, squares = np.zeros((2, len(labels) * _CELLS), np.int64)
        np.add.at(weights, cells, np.concatenate([part.weights for part in parts]))
        np.add.at(squares, cells, np.concatenate([part.squares for part in parts]))
        filled = np.flatnonzero(weights > 0)
        return cls(
            tuple(labels),
            tuple(sums),
            sum(part.weight for part in parts),
            sum(part.square for part in parts),
            filled,
            weights[filled],
            squares[filled],
        )

    def __add__(self, other: "ClassCounts") -> "ClassCounts":
        return self.total([self, other])

    def __getitem__(self, label: Label) -> ClassScores:
        """A class that is not in `classes` was never true, predicted or given a probability."""
        weights, squares = np.zeros((2, _CELLS), np.int64)
        probability = 0.0
        if label in self.classes:
            index = self.classes.index(label)
            own = slice(*np.searchsorted(self.cells, [index * _CELLS, (index + 1) * _CELLS]))
            weights[self.cells[own] % _CELLS] = self.weights[own]
            squares[self.cells[own] % _CELLS] = self.squares[own]
            probability = self.probability_sums[index] * _PROBABILITY_UNIT
        weights[0], squares[0] = self.weight - weights.sum(), self.square - squares.sum()
        return ClassScores(weights.reshape(_SHAPE), squares.reshape(_SHAPE), probability)

    def to_record(self) -> SavedClassCounts:
        return SavedClassCounts(
            list(self.classes),
            list(self.probability_sums),
            self.weight,
            self.square,
            np.diff(self.cells, prepend=0).tolist(),
            self.weights.tolist(),
            [] if self.square == self.weight else self.squares.tolist(),
        )

    @classmethod
    def from_record(cls, saved: SavedClassCounts) -> Self:
        columns = saved.gaps, saved.weights, saved.squares or saved.weights
        require(
            len(set(map(len, columns))) == 1
            and len(saved.classes) == len(saved.probability_sums)
            and all(min(column, default=1) > 0 for column in columns)
            and sum(saved.gaps) < max(1, len(saved.classes) * _CELLS),
            "the scores by class are out of shape",
        )
        gaps, weights, squares = (np.array(column, np.int64) for column in columns)
        sums, cells = tuple(saved.probability_sums), gaps.cumsum()
        return cls(tuple(saved.classes), sums, saved.weight, saved.square, cells, weights, squares)


@kernel
def _count(
    shares: Doubles, columns: Ints, truths: Ints, predicted: Ints, row_weights: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """`shares` has a row for each of `columns`.

    Returns the columns that have a cell, their probability sums, and the cells with their weights.
    """
    n_classes, n_rows = shares.shape
    kept, sums, n_kept = np.empty(n_classes, np.int64), np.empty(n_classes, np.int64), 0
    found, n = np.empty((3, n_classes * min(n_rows, _CELLS) + 1), np.int64), 0
    for at, column in enumerate(columns):
        own, total, first = shares[at], 0, n
        weights, squares = np.zeros(_CELLS, np.int64), np.zeros(_CELLS, np.int64)
        # A binary search for all rows at once has no branch to mispredict.
        bins = np.zeros(n_rows, np.uint64)
        for power in range(_SEARCH_STEPS - 1, -1, -1):
            step = np.uint64(1 << power)
            for row in range(n_rows):
                bins[row] += step * np.uint64(_PADDED_EDGES[bins[row] + step] <= own[row])
        for row, weight in enumerate(row_weights):
            part = 2 * (truths[row] == column) + (predicted[row] == column)
            cell = part * N_BINS + np.int64(bins[row])
            weights[cell] += weight
            squares[cell] += weight * weight
            total += weight * np.int64(np.rint(own[row] / _PROBABILITY_UNIT))
        for cell in range(1, _CELLS):
            found[0, n] = n_kept * _CELLS + cell
            found[1, n], found[2, n] = weights[cell], squares[cell]
            n += weights[cell] > 0
        kept[n_kept], sums[n_kept] = column, total
        n_kept += n > first
    found = found[:, :n].copy()
    return kept[:n_kept], sums[:n_kept], found[0], found[1], found[2]
