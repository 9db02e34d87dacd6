"""One learner's scores, overall and along the stream, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from ketflow.data.values import Label
from ketflow_services.scoring.live import log_loss, macro_f1

MAX_SPANS = 512


class Forecast(NamedTuple):
    """A learner's answers for the new rows of a round."""

    predicted: Sequence[Label | None]
    probabilities: Sequence[float] | None
    """What it gave to each true class. None for a learner without probabilities."""
    seconds: float
    """CPU time spent predicting and learning."""


@dataclass
class Span:
    """Counts over some scored rows, from which each score follows."""

    n: int = 0
    loss: float = 0.0
    hits: Counter[Label] = field(default_factory=Counter)
    mentions: Counter[Label] = field(default_factory=Counter)

    def __add__(self, other: "Span") -> "Span":
        hits, mentions = self.hits + other.hits, self.mentions + other.mentions
        return Span(self.n + other.n, self.loss + other.loss, hits, mentions)

    @property
    def accuracy(self) -> float:
        return self.hits.total() / self.n

    @property
    def macro_f1(self) -> float:
        return macro_f1(self.hits, self.mentions)

    @property
    def log_loss(self) -> float:
        return self.loss / self.n


class Tally:
    """Span `i` covers rows from `i * width`. As the stream grows, neighbours merge."""

    def __init__(self) -> None:
        self.width = 5
        self.spans: list[Span] = []
        self.confusion: Counter[tuple[Label, Label | None]] = Counter()
        self.seconds = 0.0
        self.has_probabilities = True

    def add(self, start: int, truths: Sequence[Label | None], forecast: Forecast) -> None:
        self.seconds += forecast.seconds
        self.has_probabilities = forecast.probabilities is not None
        end = start + len(truths)
        while end > self.width * MAX_SPANS:
            pairs = range(0, len(self.spans), 2)
            self.spans = [sum(self.spans[at : at + 2], Span()) for at in pairs]
            self.width *= 2
        for edge in range(start - start % self.width, end, self.width):
            if edge // self.width == len(self.spans):
                self.spans.append(Span())
            rows = slice(max(edge - start, 0), edge + self.width - start)
            given = forecast.probabilities[rows] if forecast.probabilities else ()
            self._count(self.spans[-1], truths[rows], forecast.predicted[rows], given)

    def total(self) -> Span:
        return sum(self.spans, Span())

    def rolling(self, n_spans: int) -> list[Span]:
        """For each span, the counts over it and those just before it."""
        ends = range(1, len(self.spans) + 1)
        return [sum(self.spans[max(0, end - n_spans) : end], Span()) for end in ends]

    def _count(
        self,
        span: Span,
        truths: Sequence[Label | None],
        predicted: Sequence[Label | None],
        probabilities: Sequence[float],
    ) -> None:
        for (truth, guess), count in Counter(zip(truths, predicted, strict=True)).items():
            if truth is not None:
                self.confusion[truth, guess] += count
                span.n += count
                span.mentions[truth] += count
                if guess is not None:
                    span.mentions[guess] += count
                if guess == truth:
                    span.hits[truth] += count
        if scored := list(compress(probabilities, (truth is not None for truth in truths))):
            span.loss += log_loss(scored) * len(scored)
