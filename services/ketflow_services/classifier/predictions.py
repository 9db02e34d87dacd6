"""Predictions as JSON. Every transport writes these same bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import msgspec
import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.values import Label
from ketflow.learning.outcome import Outcome
from ketflow_services.classifier.events import Id

_encoder = msgspec.json.Encoder()


class Prediction(msgspec.Struct, gc=False):
    id: Id
    prediction: Label | None
    probabilities: dict[str, float]
    model_version: int


decode_prediction = msgspec.json.Decoder(Prediction).decode


def class_name(label: Label) -> str:
    """A class as a key of a JSON object.

    >>> [class_name(label) for label in ("ok", 1, 2.5, True)]
    ['ok', '1', '2.5', 'true']
    """
    return label if isinstance(label, str) else _encoder.encode(label).decode()


@dataclass
class Predictions:
    """In input order. `sources` holds the index of each one's record or row in the batch."""

    sources: Sequence[int] = ()
    ids: Sequence[Id] = ()
    classes: tuple[Label, ...] = ()
    probabilities: Doubles = field(default_factory=lambda: np.empty((0, 0)))
    n_classes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    versions: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        sources: Sequence[int],
        ids: Sequence[Id],
        rows: list[int] | slice = slice(None),
    ) -> "Predictions":
        arrays = outcome.probabilities[rows], outcome.n_classes[rows], outcome.versions[rows]
        return cls(sources, ids, outcome.classes, *arrays)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def predicted(self) -> list[Label | None]:
        return best_classes(self.probabilities, self.n_classes, self.classes)

    def lines(self) -> bytes:
        """JSON Lines."""
        return self._lines

    def messages(self) -> list[bytes]:
        """One JSON object each."""
        return self._lines.split(b"\n")[:-1]

    @cached_property
    def _lines(self) -> bytes:
        names = [class_name(label) for label in self.classes]
        rows = self.probabilities.tolist()
        for row in np.flatnonzero(self.n_classes < len(names)).tolist():
            del rows[row][self.n_classes[row] :]  # classes that had not been seen by then
        shares = map(dict, map(zip, repeat(names), rows))
        versions = self.versions.tolist()
        return _encoder.encode_lines(map(Prediction, self.ids, self.predicted, shares, versions))


def best_classes(
    probabilities: Doubles, n_classes: Ints, classes: Sequence[Label]
) -> list[Label | None]:
    """Each row's likeliest class, or None where it knew no class."""
    if not classes:
        return [None] * len(n_classes)
    choices = np.array([*classes, None], object)
    return list(choices.take(np.where(n_classes > 0, probabilities.argmax(axis=1), -1)).tolist())
