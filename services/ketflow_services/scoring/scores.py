"""Predictions against labels: which were right, and the scores that follow.

Every class here is a `score_key`, so two spellings of one class are equal.
"""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Self

import numpy as np

from ketflow.arrays import Doubles
from ketflow.data.values import Label
from ketflow_services.scoring.classes import columns_of

_SMALLEST_PROBABILITY = 1e-15


@dataclass
class Scored:
    """A column each for labels and for the predictions made before them."""

    truths: list[Label | None] = field(default_factory=list)
    """None is a row that has no label, or is not scored."""
    predicted: list[Label | None] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)
    """What each prediction gave to the true class."""
    baselines: list[Label | None] = field(default_factory=list)
    """What repeating the latest label would have predicted, where that is known."""

    @classmethod
    def of(
        cls,
        truths: list[Label | None],
        classes: Sequence[Label | None],
        probabilities: Doubles,
        predicted: list[Label | None],
    ) -> Self:
        """`classes` name the columns of `probabilities`."""
        given = [0.0] * len(truths)
        if classes:
            columns = columns_of(truths, classes)
            picked = probabilities[np.arange(len(truths)), columns]
            given = np.where(columns >= 0, picked, 0.0).tolist()
        return cls(truths, predicted, given)

    @property
    def hits(self) -> list[bool]:
        return list(map(operator.eq, self.truths, self.predicted))

    def __getitem__(self, rows: slice) -> "Scored":
        return Scored(*(column[rows] for column in vars(self).values()))

    def having(self, column: Sequence[Label | None]) -> "Scored":
        """The rows in which this column is not None."""
        if None not in column:
            return self
        kept = [each is not None for each in column]
        return Scored(*(list(compress(each, kept)) for each in vars(self).values()))


@dataclass
class Tally:
    """Counts over some scored rows, from which each score follows. Tallies add up."""

    n: int = 0
    loss: float = 0.0
    hits: Counter[Label | None] = field(default_factory=Counter)
    mentions: Counter[Label | None] = field(default_factory=Counter)
    """How often each class was the truth, plus how often it was predicted."""

    @classmethod
    def of(cls, scored: Scored) -> Self:
        """Every row must have its truth."""
        losses = -np.log(np.maximum(scored.probabilities, _SMALLEST_PROBABILITY))
        mentions = Counter(scored.truths + scored.predicted)
        del mentions[None]
        hits = Counter(compress(scored.truths, scored.hits))
        return cls(len(scored.truths), 0.0 + float(losses.sum()), hits, mentions)

    def __add__(self, other: "Tally") -> "Tally":
        hits, mentions = self.hits + other.hits, self.mentions + other.mentions
        return Tally(self.n + other.n, self.loss + other.loss, hits, mentions)

    def __sub__(self, part: "Tally") -> "Tally":
        hits, mentions = self.hits - part.hits, self.mentions - part.mentions
        return Tally(self.n - part.n, self.loss - part.loss, hits, mentions)

    def repeated(self, times: int) -> "Tally":
        """As if each row had come this many times."""
        hits, mentions = (
            Counter({label: times * n for label, n in each.items()})
            for each in (self.hits, self.mentions)
        )
        return Tally(times * self.n, times * self.loss, hits, mentions)

    @property
    def accuracy(self) -> float:
        return self.hits.total() / self.n

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that were true or predicted at least once."""
        total = sum(2 * count / self.mentions[label] for label, count in self.hits.items())
        return total / len(self.mentions)

    @property
    def log_loss(self) -> float:
        return self.loss / self.n
