"""A bounded sample of past rows, and the weighted draw that replays them without bias.

A row counts for less as it ages. Rare classes are kept longer and drawn more often than they
count, and their weights undo both, so that the draw stands for the stream in every class at every
age. If it did not, a field that changes with time would seem to tell the classes apart.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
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
    own_angles: Floats
    order: Ints
    """The rows in the order of training, many of them more than once."""
    n_new: int
    drawn: Ints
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
    """The sum of `_elapsed`."""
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

    @classmethod
    def empty(cls, n_slots: int) -> Self:
        none, no_angles = np.empty(0), np.empty((0, n_slots), np.float32)
        return cls(RowStore(), np.empty(0, np.int64), none, none, none, none, no_angles)

    def __len__(self) -> int:
        return len(self.labels)

    def shares(self, block: Block) -> Doubles:
        """Of each class, in the memory and the block together."""
        totals = self._masses(self.trust, block.n_classes)[1]
        totals += np.bincount(block.labels, block.weights, block.n_classes)
        return np.asarray(totals / totals.sum())

    def mean_weight(self, block: Block) -> float:
        return float((self.total_weight + block.weights.sum()) / (self.n_seen + len(block.weights)))

    def add(self, block: Block, own_angles: Floats) -> None:
        """`own_angles` are those of its last rows, which were trained on."""
        n_new, now = len(block.labels), self.times[-1] if len(self) else 0.0
        times = now + _elapsed(self.labels, block.labels)
        lots = np.arange(self.n_seen + 1, self.n_seen + 1 + n_new) * _GOLDEN_RATIO % 1
        angles = np.zeros((n_new, self.own_angles.shape[1]), np.float32)
        angles[n_new - len(own_angles) :] = own_angles
        new = block.labels, block.weights, times, lots, np.ones(n_new), angles
        for name, values in zip(_COLUMNS, new, strict=True):
            setattr(self, name, np.concatenate([getattr(self, name), values]))
        self.rows.append(block.rows)
        self.n_seen += n_new
        self.total_weight += float(block.weights.sum())
        while len(self) > (room := min(MAX_ROWS, len(self) * MAX_CELLS // (self.rows.n_cells + 1))):
            self._thin(int(_KEPT_SHARE * room), block.n_classes)

    def draw(self, block: Block, ratio: float, passes: float, rng: np.random.Generator) -> Draw:
        """The block with `ratio` times as many replayed rows.

        Where too few rows are trusted, the same effort goes into more passes.
        """
        n_new = len(block.labels)
        n_old = min(ratio * n_new, float(self.trust.sum()))
        passes *= (1 + ratio) * n_new / (n_new + n_old)
        masses, totals = self._masses(self.trust, block.n_classes)
        drawn, order, weights = _draw(
            masses, totals, self.labels, n_new, n_old, passes, rng.random()
        )
        rng.shuffle(order)
        weights[:n_new] = block.weights / self.mean_weight(block)
        own_angles = np.zeros((len(weights), self.own_angles.shape[1]), np.float32)
        self.own_angles.take(drawn, axis=0, out=own_angles[n_new:], mode="clip")
        rows = self.rows.after(block.rows, drawn)
        labels = np.concatenate([block.labels, self.labels[drawn]])
        return Draw(rows, labels, weights, own_angles, order, n_new, drawn)

    def _masses(self, trust: Doubles, n_classes: int) -> tuple[Doubles, Doubles]:
        """What each row and each class counts for now."""
        return _masses(self.weights, trust, self.times, self.labels, n_classes)

    def _thin(self, n_kept: int, n_classes: int) -> None:
        """Priority sampling, in which every class has the same claim to room."""
        masses, totals = self._masses(np.ones(len(self)), n_classes)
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
def _elapsed(earlier: Ints, labels: Ints) -> Doubles:
    """A clock that counts rows, but stands still in a long run of one label.

    Such a run says little about how the classes' shares have changed: the labels may be sorted,
    or the other classes rare. Either way, the rows before it should go on counting.
    """
    before = earlier[-_RUN_ROWS:]
    out, now, length, last = np.empty(len(labels)), 0, 0, -1
    for at, label in enumerate(np.concatenate((before, labels))):
        length, last = length + 1 if label == last else 1, label
        if at >= len(before):
            now += length <= _RUN_ROWS
            out[at - len(before)] = now
    return out


@kernel
def _masses(
    weights: Doubles, trust: Doubles, times: Doubles, labels: Ints, n_classes: int
) -> tuple[Doubles, Doubles]:
    masses, totals = np.empty(len(weights)), np.zeros(n_classes)
    horizon = _RECENT + (times[-1] if len(times) else 0)
    for row in range(len(masses)):
        masses[row] = weights[row] * trust[row] * (_RECENT / (horizon - times[row])) ** 2
    for row in range(len(masses)):
        totals[labels[row]] += masses[row]
    return masses, totals


@kernel
def _draw(
    masses: Doubles,
    totals: Doubles,
    labels: Ints,
    n_new: int,
    n_old: float,
    passes: float,
    phase: float,
) -> tuple[Ints, Ints, Floats]:
    """The remembered rows that are drawn, every showing of a row, and the rows' weights.

    This is systematic sampling: evenly spaced marks along the rows' chances laid end to end.
    """
    # Classes are drawn by the square roots of their shares.
    boosts = 1 / np.sqrt(totals + 1e-300)
    boosts *= (totals.sum() + 1e-300) / ((boosts * totals).sum() + 1e-300)
    pitches = boosts * (n_old * passes / (totals.sum() + 1e-300))
    order = np.empty(int((n_new + n_old) * passes) + 2, np.int64)
    drawn, weights = np.empty(len(order), np.int64), np.empty(n_new + len(order), np.float32)
    n_shown, n_drawn, reach = 0, 0, phase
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
    return drawn[:n_drawn], order[:n_shown], weights[: n_new + n_drawn]
