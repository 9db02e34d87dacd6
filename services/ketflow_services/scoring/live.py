"""Live scores over the latest labels, against the predictions that were really emitted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeVar

import msgspec
import numpy as np

from ketflow.data.values import Label, class_key
from ketflow.saved.container import require
from ketflow_services.classifier.predictions import (
    Prediction,
    Predictions,
    best_classes,
    class_name,
    decode_prediction,
)
from ketflow_services.classifier.results import Scored
from ketflow_services.classifier.stores import BoundedStore

WINDOW = 1000
_SMALLEST_PROBABILITY = 1e-15

T = TypeVar("T")
_decode_truth = msgspec.json.Decoder(tuple[Label, Label | None]).decode


@lru_cache(maxsize=4096)
def score_key(label: Label) -> Label:
    """`class_key`, but a number too large to be saved stays text."""
    key = class_key(label)
    return key if isinstance(key, str) or abs(key) < 2**63 else label


@dataclass(frozen=True)
class Scores:
    """Over the last `n` labels whose event had a prediction. None until there is one."""

    n: int = 0
    accuracy: float | None = None
    macro_f1: float | None = None
    log_loss: float | None = None
    baseline_accuracy: float | None = None
    baseline_macro_f1: float | None = None
    predicted_mix: dict[str, float] = field(default_factory=dict)
    """Each class's share of the latest predictions, labelled or not."""


@dataclass
class LiveScores:
    window: Scored = field(default_factory=Scored)
    predicted: list[Label | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(len(set(map(len, vars(self.window).values()))) == 1, "the scores are out of shape")

    def add(self, scored: Scored, predicted: Sequence[Label | None]) -> None:
        # Replaced whole, never edited, so that another thread may call `summary` meanwhile.
        if scored.truths:
            pairs = zip(vars(self.window).values(), vars(scored).values(), strict=True)
            self.window = Scored(*(_latest(old, new) for old, new in pairs))
        if predicted:
            self.predicted = _latest(self.predicted, predicted)

    def summary(self) -> Scores:
        mix = Counter(label for label in self.predicted if label is not None)
        shares = {class_name(label): count / mix.total() for label, count in mix.most_common()}
        rows = [row for row in zip(*vars(self.window).values(), strict=True) if row[1] is not None]
        if not rows:
            return Scores(predicted_mix=shares)
        truths, predicted, probabilities, baselines = zip(*rows, strict=True)
        return Scores(
            len(rows),
            *accuracy_and_macro_f1(truths, predicted),
            log_loss(probabilities),
            *accuracy_and_macro_f1(truths, baselines),
            shares,
        )


def accuracy_and_macro_f1(
    truths: Sequence[Label], predicted: Sequence[Label | None]
) -> tuple[float, float]:
    hits = Counter(truth for truth, guess in zip(truths, predicted, strict=True) if truth == guess)
    return hits.total() / len(truths), macro_f1(hits, Counter([*truths, *predicted]))


def macro_f1(hits: Counter[Any], mentions: Counter[Any]) -> float:
    """The mean F1 of the classes mentioned, as a truth or as a prediction. None is no class."""
    total = sum(2 * count / mentions[label] for label, count in hits.items())
    return total / (len(mentions) - (None in mentions))


def log_loss(probabilities: Sequence[float]) -> float:
    """The mean, given what each prediction gave to its true class."""
    return 0.0 - float(np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY)).mean())


def judge(
    predictions: Predictions, truths: Sequence[Label | None]
) -> tuple[list[Label | None], list[float]]:
    """Each row's predicted class, and the probability that it gave to its true class."""
    keys = [score_key(label) for label in predictions.classes]
    predicted = best_classes(predictions.probabilities, predictions.n_classes, keys)
    if not keys:
        return predicted, [0.0] * len(truths)
    index_of: dict[Label | None, int] = {key: index for index, key in enumerate(keys)}
    columns = np.fromiter(map(index_of.get, truths, repeat(-1)), np.intp, len(truths))
    given = predictions.probabilities[np.arange(len(truths)), columns]
    return predicted, np.where(columns >= 0, given, 0.0).tolist()


@dataclass
class Pairing:
    """Keeps an emitted prediction until its label comes, and on a learner the other way round."""

    predictions: BoundedStore
    truths: BoundedStore

    def add_prediction(self, ticket: str, message: bytes, scored: Scored) -> None:
        if self.truths.entries and (stored := self.truths.pop(ticket)) is not None:
            _score(decode_prediction(message), *_decode_truth(stored), scored)
        else:
            self.predictions.put(ticket, message)

    def score(self, ticket: str, truth: Label, baseline: Label | None, scored: Scored) -> bool:
        """Score the label if its prediction is held, and say whether it was."""
        message = self.predictions.pop(ticket)
        if message is not None:
            _score(decode_prediction(message), truth, baseline, scored)
        return message is not None

    def hold(self, ticket: str, truth: Label, baseline: Label | None) -> int:
        """Keep the label for its prediction, and return how many older ones made room."""
        return len(self.truths.put(ticket, msgspec.json.encode((truth, baseline))))


def _score(emitted: Prediction, truth: Label, baseline: Label | None, scored: Scored) -> None:
    shares = (share for name, share in emitted.probabilities.items() if score_key(name) == truth)
    predicted = None if emitted.prediction is None else score_key(emitted.prediction)
    scored.add(truth, predicted, next(shares, 0.0), baseline)


def _latest(old: list[T], new: Sequence[T]) -> list[T]:
    return [*old[max(0, len(old) + len(new) - WINDOW) :], *new[-WINDOW:]]
