"""A bounded sample of past rows, and the weighted draw that replays them without bias.

A row counts for less as it ages. Rare classes are kept longer and drawn more often than they
count, and their weights undo both, so that the draw stands for the stream in every class at every
age. If it did not, a field that changes with time would seem to tell the classes apart.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled.index import mixed
from ketflow.compiled.jit import kernel
from ketflow.data.store import RowStore
from ketflow.data.table import Table
from ketflow.learning.learner import Block
from ketflow.saved.container import require

MAX_ROWS = 6000
MAX_CELLS = 2_000_000

# A row of this age counts a quarter as much as a new one.
_RECENT = 2500.0
_RUN_ROWS = 15
# A full memory is thinned to this share, so that most blocks need no thinning.
_KEPT_SHARE = 0.85
_GOLDEN_RATIO = 0.6180339887498949
_COLUMNS = "labels", "weights", "times", "lots", "trust", "own_angles"


class Draw(NamedTuple):
    """What one training sees: `n_new` new rows, then those at `drawn` in the memory."""

    rows: Table
    labels: Ints
    weights: Floats
    order: Ints
    """The rows in the order of training, many of them more than once."""
    n_new: int
    drawn: Ints
    remembered: Floats
    """The memory's `own_angles`, which a training updates."""
    is_sorted: bool = False
    """Whether the new rows' labels seem sorted, so that they are no sample of the stream."""


@dataclass
class Replay:
    """Rows in their order of arrival."""

    rows: RowStore
    labels: Ints
    weights: Doubles
    """The user's, divided by the chance that the row had of being kept so far."""
    times: Doubles
    """On the clock of `_fill_last`."""
    lots: Doubles
    """Spread evenly from 0 to 1. A row with a low one outlasts its neighbours."""
    trust: Doubles
    """From 0 to 1: how far each row's label still means what it did."""
    own_angles: Floats
    """How far training on each row has moved the sum of its own tokens."""
    n_seen: int = 0
    total_weight: float = 0.0

    def __post_init__(self) -> None:
        shapes = {getattr(self, name).shape for name in _COLUMNS[:-1]}
        fits = self.own_angles.ndim == 2 and shapes == {
            (len(self.rows),),
            self.own_angles.shape[:1],
        }
        require(fits and self.n_seen >= len(self), "the replay memory is out of shape")
        require((self.labels >= 0).all(), "the replay memory holds a bad label")
        for shares in (self.trust, self.lots):
            require(((shares >= 0) & (shares <= 1)).all(), "the replay memory has a bad share")
        require(((self.weights > 0) & (self.weights < 1e100)).all(), "a weight is out of range")
        require(0 <= self.total_weight < 1e100, "a weight is out of range")
        in_order = (np.diff(self.times, prepend=0) >= 0).all() and self.times.sum() < 1e30
        require(in_order, "the replay memory is out of order")
        self._buffers: dict[str, Any] = {}
        self._latest_masses: Any = None, None, None

    @classmethod
    def empty(cls, n_slots: int) -> Self:
        none, no_angles = np.empty(0), np.empty((0, n_slots), np.float32)
        return cls(RowStore(), np.empty(0, np.int64), none, none, none, none, no_angles)

    def __len__(self) -> int:
        return len(self.labels)

    def shares(self, block: Block) -> Doubles:
        """Of each class, in the memory and the block together."""
        return _shares(self._masses[1], block.labels, block.weights, block.n_classes)

    def mean_weight(self, block: Block) -> float:
        return float((self.total_weight + block.weights.sum()) / (self.n_seen + len(block.weights)))

    def add(self, block: Block, own_angles: Floats) -> None:
        """`own_angles` are those of its last rows, which were trained on."""
        n_new, size = len(block.labels), len(self) + len(block.labels)
        columns = tuple(self._extend(name, size) for name in _COLUMNS)
        _fill_last(columns, block.labels, block.weights, self.n_seen)
        self.own_angles[size - len(own_angles) :] = own_angles
        self.rows.append(block.rows)
        self.n_seen += n_new
        self.total_weight += float(block.weights.sum())
        while len(self) > (room := min(MAX_ROWS, len(self) * MAX_CELLS // (self.rows.n_cells + 1))):
            self._thin(int(_KEPT_SHARE * room))

    def draw(self, block: Block, ratio: float, passes: float, seed: int) -> Draw:
        """The block with `ratio` times as many replayed rows.

        Where too few rows are trusted, the same effort goes into more passes.
        """
        n_new, (masses, totals, n_trusted) = len(block.labels), self._masses
        n_old = min(ratio * n_new, n_trusted)
        passes *= (1 + ratio) * n_new / (n_new + n_old)
        drawn, order, weights = _draw(
            masses, totals, self.labels, n_new, float(n_old), passes, seed
        )
        weights[:n_new] = block.weights / self.mean_weight(block)
        labels = np.concatenate([block.labels, self.labels.take(drawn)])
        rows = self.rows.after(block.rows, drawn)
        return Draw(rows, labels, weights, order, n_new, drawn, self.own_angles)

    @property
    def _masses(self) -> tuple[Doubles, Doubles, float]:
        """What each row and each class counts for now, and the sum of the rows' trust."""
        labels, trust, found = self._latest_masses
        if labels is not self.labels or trust is not self.trust:
            found = _masses(self.weights, self.trust, self.times, self.labels)
            self._latest_masses = self.labels, self.trust, found
        return found  # type: ignore[no-any-return]

    def _extend(self, name: str, size: int) -> Any:
        """A column is the start of a buffer, so that most blocks need no copy of it."""
        column, buffer = getattr(self, name), self._buffers.get(name)
        if buffer is None or column.base is not buffer or size > len(buffer):
            buffer = np.zeros((size + min(size, MAX_ROWS // 4), *column.shape[1:]), column.dtype)
            buffer[: len(column)], self._buffers[name] = column, buffer
        setattr(self, name, buffer[:size])
        return buffer[:size]

    def _thin(self, n_kept: int) -> None:
        """Priority sampling, in which every class has the same claim to room."""
        masses, totals, _ = _masses(self.weights, np.ones(len(self)), self.times, self.labels)
        sizes = masses / totals[self.labels]
        priorities = sizes / (self.lots + 1e-12)
        threshold = np.partition(priorities, -n_kept - 1)[-n_kept - 1]
        chances, kept = np.minimum(1, sizes / threshold), np.flatnonzero(priorities > threshold)
        self.weights, self.lots = self.weights / chances, self.lots / chances
        for name in _COLUMNS:
            setattr(self, name, getattr(self, name).take(kept, axis=0))
        self.rows.keep(kept)


def with_shares(draw: Draw, shares: Doubles) -> Draw:
    """For sorted labels: reweighted, so that its classes have these shares of the training."""
    shown = np.bincount(draw.labels[draw.order], draw.weights[draw.order], len(shares))
    factors = np.divide(shares, shown, np.zeros(len(shares)), where=shown > 0)
    factors *= len(draw.order) / shares[shown > 0].sum()
    return draw._replace(
        weights=(draw.weights * factors[draw.labels]).astype(np.float32), is_sorted=True
    )


@kernel
def _fill_last(columns: Any, new_labels: Ints, new_weights: Doubles, n_seen: int) -> None:
    """The clock counts rows, but stands still in a long run of one label.

    Such a run says little about how the classes' shares have changed: the labels may be sorted,
    or the other classes rare. Either way, the rows before it should go on counting.
    """
    labels, weights, times, lots, trust, _ = columns
    first, length, last = len(labels) - len(new_labels), 0, -1
    for row in range(max(0, first - _RUN_ROWS), len(labels)):
        label = labels[row] if row < first else new_labels[row - first]
        length, last = length + 1 if label == last else 1, label
        if row >= first:
            labels[row], weights[row], trust[row] = label, new_weights[row - first], 1
            times[row] = (times[row - 1] if row else 0) + (length <= _RUN_ROWS)
            lot = (n_seen + row - first + 1) * _GOLDEN_RATIO
            lots[row] = lot - np.floor(lot)


@kernel
def _masses(
    weights: Doubles, trust: Doubles, times: Doubles, labels: Ints
) -> tuple[Doubles, Doubles, float]:
    masses, n_classes, n_trusted = np.empty(len(weights)), 0, 0.0
    horizon = _RECENT + (times[-1] if len(times) else 0)
    for row in range(len(masses)):
        masses[row] = weights[row] * trust[row] * (_RECENT / (horizon - times[row])) ** 2
        n_classes = max(n_classes, labels[row] + 1)
    totals = np.zeros(n_classes)
    for row in range(len(masses)):
        totals[np.uint64(labels[row])] += masses[row]
        n_trusted += trust[row]
    return masses, totals, n_trusted


@kernel
def _shares(remembered: Doubles, labels: Ints, weights: Doubles, n_classes: int) -> Doubles:
    totals = np.zeros(n_classes)
    for label, mass in enumerate(remembered):
        totals[label] = mass
    for row, label in enumerate(labels):
        totals[label] += weights[row]
    totals /= totals.sum()
    return totals


@kernel
def _draw(
    masses: Doubles,
    totals: Doubles,
    labels: Ints,
    n_new: int,
    n_old: float,
    passes: float,
    seed: int,
) -> tuple[Ints, Ints, Floats]:
    """The remembered rows that are drawn, every showing of a row, shuffled, and the rows' weights.

    This is systematic sampling: evenly spaced marks along the rows' chances laid end to end.
    """
    # Classes are drawn by the square roots of their shares.
    boosts = 1 / np.sqrt(totals + 1e-300)
    boosts *= (totals.sum() + 1e-300) / ((boosts * totals).sum() + 1e-300)
    pitches = boosts * (n_old * passes / (totals.sum() + 1e-300))
    order = np.empty(int((n_new + n_old) * passes) + 2, np.int64)
    drawn, weights = np.empty(len(order), np.int64), np.empty(n_new + len(order), np.float32)
    n_shown, n_drawn, reach = 0, 0, mixed(seed) / 2**32
    for row in range(n_new):
        reach += passes
        while n_shown < int(reach):
            order[n_shown], n_shown = row, n_shown + 1
    for row in range(len(labels)):
        reach += masses[row] * pitches[labels[row]]
        if n_shown + 1 <= reach:
            while n_shown < min(int(reach), len(order)):
                order[n_shown], n_shown = n_new + n_drawn, n_shown + 1
            drawn[n_drawn], weights[n_new + n_drawn] = row, 1 / boosts[labels[row]]
            n_drawn += 1
    for at in range(1, n_shown):
        other = mixed(seed + at) * (at + 1) >> 32
        order[at], order[other] = order[other], order[at]
    return drawn[:n_drawn], order[:n_shown], weights[: n_new + n_drawn]
