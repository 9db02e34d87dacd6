"""Answers events at once, with a copy of the model."""

import time

import msgspec

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings

_NO_FEATURES = "it is a label or a deletion, and has no features to predict from"


class Refusal(msgspec.Struct):
    error: str
    """For an event, the reason that its dead letter would have."""
    detail: str


class Predictor:
    """One thread calls `take` and `withdraw`, and others call `answer`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.refusal: Refusal | None = Refusal("no_model", "this instance has no model yet")
        """Why it cannot answer."""
        self._pipeline: Pipeline | None = None

    def take(self, model: HybridQuantumClassifier) -> None:
        """Nothing else may use this model."""
        model.predict_outcome([{}])  # A model's first prediction takes several times as long.
        if self._pipeline:
            self._pipeline.replace_model(model)
        else:
            self._pipeline = Pipeline(self.settings, model, role="scorer")
        self.refusal = None if model.classes else Refusal("no_model", "no label has been learned")

    def withdraw(self) -> None:
        self.refusal = Refusal("standby", "this instance stands by; ask another")

    def answer(self, events: list[bytes]) -> list[bytes | Refusal]:
        """For each JSON event, its prediction as on the topic. There must have been a model."""
        assert self._pipeline
        now = time.time_ns() // 1_000_000
        records = [Record(each, offset=at, timestamp=now) for at, each in enumerate(events)]
        result = self._pipeline.preview(records)
        answers: list[bytes | Refusal] = [Refusal("empty_event", _NO_FEATURES)] * len(events)
        lines = result.predictions.lines().splitlines()
        for source, message in zip(result.predictions.sources, lines, strict=True):
            answers[source] = message
        for letter in result.dead_letters:
            answers[letter.source] = Refusal(letter.reason, letter.detail)
        return answers
