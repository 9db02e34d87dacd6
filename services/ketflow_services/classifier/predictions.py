"""Predictions as JSON. Every transport writes these same bytes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, compress, repeat
from operator import getitem
from typing import Any

import msgspec
import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.data.values import Label
from ketflow.learning.outcome import Outcome
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import Id
from ketflow_services.classifier.reasons import BatchReasons, Reason
from ketflow_services.scoring.classes import class_name, score_keys
from ketflow_services.scoring.pairs import Emitted
from ketflow_services.scoring.scores import Scored

_CELLS_PER_PART = 16_384
_encoder = msgspec.json.Encoder()


class Prediction(msgspec.Struct, gc=False):
    id: Id
    prediction: Label | None
    probabilities: dict[str, float]
    model_version: int


class ExplainedPrediction(Prediction, gc=False, omit_defaults=True):
    reasons: list[Reason] | None = None


decode_prediction = msgspec.json.Decoder(Prediction).decode
"""It passes over any reasons."""
decode_explained = msgspec.json.Decoder(ExplainedPrediction).decode


@dataclass
class Predictions:
    """In input order. `sources` holds the index of each one's record or row in the batch."""

    sources: Sequence[int] = ()
    ids: Sequence[Id] = ()
    classes: tuple[Label, ...] = ()
    probabilities: Doubles = field(default_factory=lambda: np.empty((0, 0)))
    n_classes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    versions: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    decisions: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The index of each predicted class, or -1 for none."""
    reasons: BatchReasons | None = None

    @classmethod
    def of(cls, batch: EventBatch, outcome: Outcome, rows: Bools | slice) -> "Predictions":
        """`rows` are those of the outcome that stand for the batch's events."""
        sources = list(compress(batch.sources, batch.is_event))
        ids = list(compress(batch.ids, batch.is_event))
        arrays = outcome.probabilities[rows], outcome.n_classes[rows], outcome.versions[rows]
        made = cls(sources, ids, outcome.classes, *arrays, outcome.decisions[rows])
        if outcome.reasons:
            places = np.arange(len(outcome.decisions))[rows]
            made.reasons = BatchReasons(outcome.reasons, batch.features, places)
        return made

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def predicted(self) -> list[Label | None]:
        return _picked(self.classes, self.decisions)

    def emitted(self, rows: Ints | slice = slice(None)) -> Emitted:
        keys = score_keys(self.classes)
        return Emitted(keys, self.probabilities[rows], _picked(keys, self.decisions[rows]))

    def against(self, truths: list[Label | None]) -> Scored:
        return Scored.of(truths, *self.emitted())

    def lines(self) -> bytes:
        """JSON Lines."""
        return b"".join(self.parts())

    def messages(self) -> list[bytes]:
        """One JSON object each."""
        return self._messages

    def to_keep(self) -> list[bytes]:
        """The messages without their reasons, which scoring a late label does not need."""
        return (replace(self, reasons=None) if self.reasons else self).messages()

    def parts(self) -> Iterator[bytes]:
        """JSON Lines, a few at a time."""
        return map(_encoder.encode_lines, self._objects())

    def _objects(self) -> Iterator[Iterator[Prediction]]:
        """In parts, since many classes take much memory."""
        names = tuple(map(class_name, self.classes))
        step = _CELLS_PER_PART // (len(names) + 1)
        for start in range(0, len(self), step):
            part = slice(start, start + step)
            shares = _by_name(names, self.probabilities[part], self.n_classes[part])
            columns = self.ids[part], self.predicted[part], shares, self.versions[part].tolist()
            if self.reasons:
                made = map(ExplainedPrediction, *columns, self.reasons.lists(part))
            yield made if self.reasons else map(Prediction, *columns)

    @cached_property
    def _messages(self) -> list[bytes]:
        return list(map(_encoder.encode, chain.from_iterable(self._objects())))


def _picked(classes: Sequence[Label | None], decisions: Ints) -> list[Label | None]:
    return list(np.array([*classes, None], object).take(decisions).tolist())


def _by_name(names: tuple[str, ...], shares: Doubles, n_classes: Ints) -> Iterator[Any]:
    """Each row's probabilities, of the classes that had been seen by then."""
    if n_classes.min() == len(names) > 0:
        with suppress(ValueError):
            return map(_struct_of(names), *shares.T.tolist())
    rows = map(getitem, shares.tolist(), map(slice, n_classes.tolist()))
    return map(dict, map(zip, repeat(names), rows))


@lru_cache(maxsize=16)
def _struct_of(names: tuple[str, ...]) -> type:
    """It is encoded sooner than a dict. Raises `ValueError` for a name that JSON would escape."""
    rename = {f"_{at}": name for at, name in enumerate(names)}
    return msgspec.defstruct("Shares", list(rename), rename=rename, gc=False)
