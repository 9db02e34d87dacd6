"""Answers events at once, with a copy of the model that the main loop leaves after each commit."""

import time

import msgspec

from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings

MIN_TOKEN_LENGTH = 16

_NO_FEATURES = "it is a label or a deletion, and has no features to predict from"


class Refusal(msgspec.Struct):
    error: str
    """For an event, the reason that its dead letter would have."""
    detail: str


class Predictor:
    """The main loop calls `offer` and `withdraw`, and other threads call `answer`."""

    def __init__(self, settings: Settings) -> None:
        token = settings.predict_token
        if token is not None and not (
            len(token) >= MIN_TOKEN_LENGTH and all("!" <= each <= "~" for each in token)
        ):
            raise InputError(
                f"{settings.origin('predict_token')} must be {MIN_TOKEN_LENGTH} or more ASCII "
                "characters, with no space or line break; `openssl rand -hex 32` makes one"
            )
        self.settings = settings
        self.has_model = False
        self._pipeline: Pipeline | None = None

    def offer(self, model: HybridQuantumClassifier) -> None:
        """Call this only from the thread that trains the model."""
        copy = model.serving_copy()
        if self._pipeline:
            self._pipeline.replace_model(copy)
        else:
            self._pipeline = Pipeline(self.settings, copy, role="scorer")
        self.has_model = bool(copy.classes)

    def withdraw(self) -> None:
        """Another instance goes on learning, and this one no longer follows."""
        self.has_model = False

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
