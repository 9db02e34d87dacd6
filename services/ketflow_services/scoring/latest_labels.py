"""The labels of the latest events, in the order of those events."""

from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.data.values import Label
from ketflow.saved.container import require
from ketflow_services.saved.live_scores import SavedLatestLabels
from ketflow_services.scoring.pairs import Pairs
from ketflow_services.scoring.scores import Scored

KEPT = 8000
"""Enough to measure any accuracy with a standard error of about half a point."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_SHORT_WAIT = 1000


class LabelRows(NamedTuple):
    positions: Ints
    weights: Ints
    hits: Bools
    probabilities: Doubles
    labels: NDArray[np.object_]
    """The truth, the prediction and the baseline's, in three columns."""
    codes: Ints
    """Equal where the truths are. Counting them is far quicker than counting objects."""

    def take(self, rows: slice | Ints | Bools) -> "LabelRows":
        return LabelRows._make([column[rows] for column in self])

    def last(self, n_rows: int) -> "LabelRows":
        return self.take(slice(-n_rows, None))

    def commonest(self) -> list[tuple[Label, float]]:
        """The two classes with most rows, each with its share of the weight, the larger first."""
        codes, weights, counts = self.codes, self.weights, np.bincount(self.codes)
        firsts: list[int] = []
        while len(firsts) < 2 and (most := counts.max(initial=0)):  # Of equals, the earliest.
            firsts.append(int((counts == most)[codes].argmax()))
            counts[codes[firsts[-1]]] = 0
        total = weights.sum()
        shares = [
            (self.labels[at, 0], float(weights @ (codes == codes[at]) / total)) for at in firsts
        ]
        return sorted(shares, key=lambda each: -each[1])

    def count_to(self, position: int) -> int:
        """How many rows lie at or before it."""
        return int(self.positions.searchsorted(position, side="right"))

    def scored(self) -> Scored:
        truths, predicted, baselines = self.labels.T.tolist()
        return Scored(truths, predicted, self.probabilities.tolist(), baselines)

    def accuracy(self) -> tuple[float, float]:
        """With Kish's effective number of rows. There must be a row."""
        weights = self.weights.astype(np.float64)
        total = float(weights.sum())
        return float(weights @ self.hits) / total, total**2 / float(weights @ weights)


class LatestLabels:
    """A position is *settled* once nearly all the labels up to it have come.

    It keeps `KEPT` settled rows. Where the unsettled ones are more than that, it keeps a sample of
    all rows, chosen by position alone so that it favours neither quick labels nor slow ones.
    """

    def __init__(self, saved: SavedLatestLabels | None = None) -> None:
        saved = saved or SavedLatestLabels([], [], [], [], [], 0, 0)
        n_rows, indexes = len(saved.positions), np.array(saved.labels, np.int64)
        require(
            (len(saved.weights), len(saved.probabilities), len(indexes) / 3) == (n_rows,) * 3
            and ((indexes >= 0) & (indexes < len(saved.classes))).all()
            and min(saved.weights, default=1) > 0
            and 0 <= saved.thinning < 64,
            "the scores are out of shape",
        )
        labels = np.array(saved.classes, object)[indexes].reshape(n_rows, 3)
        self._code_of: dict[Label | None, int] = {}
        self.rows = self._rows(saved.positions, saved.weights, saved.probabilities, labels)
        self._oldest, self._thinning = saved.oldest, saved.thinning

    def rows_of(self, pairs: Pairs) -> LabelRows:
        scored = pairs.scored
        cells = chain(scored.truths, scored.predicted, scored.baselines)
        labels = np.fromiter(cells, object, 3 * len(pairs)).reshape(3, -1).T
        return self._rows(pairs.positions, pairs.weights, scored.probabilities, labels)

    def add(self, new: LabelRows) -> None:
        if self._thinning or new.positions.min() < self._oldest:
            new = new.take(self._is_sampled(new.positions) & (new.positions >= self._oldest))
        rows = LabelRows._make(map(np.concatenate, zip(self.rows, new, strict=True)))
        if (rows.positions[1:] < rows.positions[:-1]).any():
            rows = rows.take(rows.positions.argsort(kind="stable"))
        self.rows = rows

    def up_to(self, position: int) -> LabelRows:
        """The rows of a sample also weigh for those that it leaves out."""
        rows = self.rows.take(slice(self.rows.count_to(position)))
        return rows._replace(weights=rows.weights << self._thinning)

    def trim(self, settled: int, newest: int) -> None:
        if (n_old := self.rows.count_to(settled) - KEPT) > 0:
            self.rows = self.rows.take(slice(n_old, None))
            self._oldest = int(self.rows.positions[0])
        if len(self.rows.positions) - self.rows.count_to(settled) > KEPT:
            self._thinning += 1
            self.rows = self.rows.take(self._is_sampled(self.rows.positions))
        elif newest - settled <= _SHORT_WAIT:
            self._thinning = 0
        if len(self._code_of) > 2 * len(self.rows.codes):  # Labels may have classes without end.
            self._code_of = {}
            self.rows = self.rows._replace(codes=self._codes(self.rows.labels))

    def to_record(self) -> SavedLatestLabels:
        rows, labels = self.rows, self.rows.labels.ravel().tolist()
        index_of = {label: index for index, label in enumerate(dict.fromkeys(labels))}
        return SavedLatestLabels(
            rows.positions.tolist(),
            rows.weights.tolist(),
            rows.probabilities.tolist(),
            list(index_of),
            list(map(index_of.__getitem__, labels)),
            self._oldest,
            self._thinning,
        )

    def _is_sampled(self, positions: Ints) -> Bools:
        """One position in `2**thinning`, evenly spread over events of any period."""
        limit = np.uint64((1 << 64 - self._thinning) - 1)
        return positions.astype(np.uint64) * _GOLDEN_RATIO <= limit

    def _rows(
        self, positions: object, weights: object, probabilities: object, labels: NDArray[np.object_]
    ) -> LabelRows:
        whole = np.array(positions, np.int64), np.array(weights, np.int64)
        hits = labels[:, 0] == labels[:, 1]
        return LabelRows(*whole, hits, np.array(probabilities, float), labels, self._codes(labels))

    def _codes(self, labels: NDArray[np.object_]) -> Ints:
        truths, code_of = labels[:, 0].tolist(), self._code_of
        code_of.update(zip(set(truths).difference(code_of), count(len(code_of))))
        return np.fromiter(map(code_of.__getitem__, truths), np.int64, len(truths))
