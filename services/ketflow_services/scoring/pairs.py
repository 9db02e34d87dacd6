"""Labels beside the predictions that were emitted for their events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles
from ketflow.data.values import Label
from ketflow_services.scoring.classes import score_keys
from ketflow_services.scoring.scores import Scored

_NO_PROBABILITIES = np.empty((0, 0))


@dataclass
class Pairs:
    """In the order in which they were brought together. Every class is a `score_key`."""

    scored: Scored = field(default_factory=Scored)
    positions: Sequence[int] = ()
    """How many events came before each label's own."""
    weights: Sequence[int] = ()
    """How many events each label stands for, where only a sample could wait."""
    sources: Sequence[int] = ()
    """The index in the batch of the record that completed the pair."""
    classes: Sequence[Label | None] = ()
    probabilities: Doubles = field(default_factory=lambda: _NO_PROBABILITIES)
    """A column for each of `classes`."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> "Pairs":
        columns = self.positions[rows], self.weights[rows], self.sources[rows]
        return Pairs(self.scored[rows], *columns, self.classes, self.probabilities[rows])

    def having(self, column: Sequence[Label | None]) -> "Pairs":
        """The rows in which this column is not None."""
        if None not in column:
            return self
        kept = [each is not None for each in column]
        positions, weights, sources = (
            list(compress(each, kept)) for each in (self.positions, self.weights, self.sources)
        )
        shares = self.probabilities[np.array(kept)]
        return Pairs(self.scored.having(column), positions, weights, sources, self.classes, shares)

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        if len(parts) == 1:
            return parts[0]
        whole, positions, weights = Scored(), list[int](), list[int]()
        for part in parts:
            whole.truths += part.scored.truths
            whole.predicted += part.scored.predicted
            whole.probabilities += part.scored.probabilities
            whole.baselines += part.scored.baselines
            positions += part.positions
            weights += part.weights
        classes = parts[0].classes
        if all(part.classes == classes for part in parts):
            shares = np.concatenate([part.probabilities for part in parts])
        else:
            ends = np.cumsum([len(part) for part in parts]).tolist()
            blocks = [
                (range(end - len(part), end), part.classes, part.probabilities)
                for part, end in zip(parts, ends, strict=True)
            ]
            classes, shares = _one_matrix(blocks, len(positions))
        return cls(whole, positions, weights, [0] * len(positions), classes, shares)


class Emitted(NamedTuple):
    """Predictions, with a column of probabilities for each class."""

    classes: Sequence[Label | None]
    probabilities: Doubles
    predicted: list[Label | None]

    def interleaved(self, other: "Emitted", from_self: Bools) -> "Emitted":
        if not self.predicted:
            return other
        predicted, blocks = np.empty(len(from_self), object), []
        for part, is_own in ((self, from_self), (other, ~from_self)):
            predicted[is_own] = part.predicted
            blocks.append((is_own.nonzero()[0].tolist(), part.classes, part.probabilities))
        return Emitted(*_one_matrix(blocks, len(from_self)), predicted.tolist())

    def against(
        self,
        truths: list[Label | None],
        baselines: list[Label | None],
        positions: Sequence[int],
        weights: Sequence[int],
        sources: Sequence[int],
    ) -> Pairs:
        scored = Scored.of(truths, *self)
        scored.baselines = baselines
        return Pairs(scored, positions, weights, sources, self.classes, self.probabilities)


def matrix_of(shares: Sequence[dict[str, float]]) -> tuple[list[Label | None], Doubles]:
    """The classes and their columns, from models that may have had different classes."""
    if len(distinct := set(map(tuple, shares))) == 1:
        names, cells = distinct.pop(), chain.from_iterable(map(dict.values, shares))
        return score_keys(names), np.fromiter(cells, float).reshape(len(shares), len(names))
    rows_by_names = defaultdict(list)
    for row, names in enumerate(map(tuple, shares)):
        rows_by_names[names].append(row)
    blocks = [(rows, *matrix_of([shares[row] for row in rows])) for rows in rows_by_names.values()]
    return _one_matrix(blocks, len(shares))


def _one_matrix(
    blocks: Sequence[tuple[Sequence[int], Sequence[Label | None], Doubles]], n_rows: int
) -> tuple[list[Label | None], Doubles]:
    """From blocks, each after the rows that it fills and the classes of its columns."""
    classes = list(dict.fromkeys(chain.from_iterable(block[1] for block in blocks)))
    column_of = {label: column for column, label in enumerate(classes)}
    matrix = np.zeros((n_rows, len(classes)))
    for rows, own, shares in blocks:
        if own:
            matrix[np.ix_(rows, [column_of[label] for label in own])] = shares
    return classes, matrix
