"""When each label reaches the learners. Every learner is given the same rounds."""

import heapq
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketflow.arrays import Doubles
from ketflow.data.values import Label
from ketflow_services.scoring.classes import score_keys
from ketflow_services.scoring.scores import Scored

if TYPE_CHECKING:
    import polars as pl

Features = dict[str, Any]

# More than the limit on classes, so a label that is new in every row stops the first round.
ROUND_ROWS = 1024


@dataclass(frozen=True)
class Protocol:
    """The defaults are River's: predict a row, then learn it."""

    label_delay: int = 0
    """As in River, a row's label comes just before the row this many later is predicted."""
    label_batch: int = 1
    """Labels are handed over only after every this many rows."""
    labelled_share: float = 1.0
    """The other labels are withheld at random. Their rows are still scored."""
    warm_up: int = 0
    """The first rows, which are not scored."""
    seed: int = 0

    def describe(self, *, is_file_late: bool = False) -> str:
        timing = [f"{self.label_delay:,} rows late"] if self.label_delay > 1 else []
        if is_file_late:
            timing.append("no sooner than the file gives them")
        if self.label_batch > 1:
            timing.append(f"in batches of {self.label_batch:,}")
        parts = [f"test-then-train, labels {' and '.join(timing) or 'at once'}"]
        if self.labelled_share < 1:
            parts.append(f"{100 * self.labelled_share:g}% of them given")
        if self.warm_up:
            parts.append(f"first {self.warm_up:,} rows not scored")
        return ", ".join(parts)


@dataclass
class Rows:
    """A piece of the stream with its true labels, None where there is none."""

    features: "pl.DataFrame | list[Features]"
    labels: Sequence[Label | None]
    arrivals: Sequence[int] | None = None
    """For labels that came late in the file itself, the position of the last row before each."""
    weights: Sequence[float] | None = None
    """For learning. Scores are not weighted."""

    @cached_property
    def dicts(self) -> list[Features]:
        return self.features if isinstance(self.features, list) else self.features.to_dicts()


class Step(NamedTuple):
    """Predict a new row, and learn it if it has a label. Or learn an earlier row."""

    position: int
    features: Features
    label: Label | None
    is_late: bool = False
    weight: float = 1.0


@dataclass
class Round:
    """New rows from position `start`, and the labels that become known among them."""

    start: int
    rows: Rows
    given: list[Label | None]
    """Each new row's label, unless it is withheld."""
    late_steps: list[Step] | None
    """All the steps, where some label is late. None where each comes with its row."""
    truths: list[Label | None]
    """What each prediction is scored against. None where it is not scored."""

    @cached_property
    def steps(self) -> list[Step]:
        if self.late_steps is not None:
            return self.late_steps
        positions = range(self.start, self.start + len(self.given))
        weights = self.rows.weights or repeat(1.0)
        return list(map(Step, positions, self.rows.dicts, self.given, repeat(False), weights))


class Forecast(NamedTuple):
    """A learner's answers for the new rows of a round."""

    scored: Scored
    classes: Sequence[Label | None]
    """The `score_key` of each column of `probabilities`."""
    probabilities: Doubles
    seconds: float
    """CPU time spent predicting and learning."""


class LabelSchedule:
    """Cuts a stream into rounds. How the stream is cut does not change what a learner sees."""

    def __init__(self, protocol: Protocol, *, has_trained_model: bool = False) -> None:
        self.n_rows = 0
        self.is_file_late = False
        """Whether the file itself has held back a label for longer than the protocol would."""
        self._protocol = protocol
        self._random = np.random.default_rng(protocol.seed)
        self._due: list[tuple[int, int, Step]] = []
        # Before the first label nobody can predict, and River does not score those rows either.
        self._first_label = -1 if has_trained_model else sys.maxsize

    def next_round(self, rows: Rows) -> Round:
        protocol, start = self._protocol, self.n_rows
        self.n_rows += len(rows.labels)
        kept = (self._random.random(len(rows.labels)) < protocol.labelled_share).tolist()
        given = [label if keep else None for label, keep in zip(rows.labels, kept, strict=True)]

        due = np.arange(start, self.n_rows) + max(protocol.label_delay - 1, 0)
        if rows.arrivals is not None:
            self.is_file_late |= bool((due < rows.arrivals).any())
            due = np.maximum(due, rows.arrivals)
        due += -(due + 1) % protocol.label_batch
        is_late = bool(self._due) or bool((due > np.arange(start, self.n_rows)).any())
        steps = self._interleave(start, rows, given, due.tolist()) if is_late else None

        if self._first_label >= start:
            times = (at for at, label in zip(due.tolist(), given, strict=True) if label is not None)
            self._first_label = min([self._first_label, *times])
        skipped = min(max(self._first_label + 1, protocol.warm_up, start), self.n_rows) - start
        truths = score_keys(rows.labels[skipped:])
        return Round(start, rows, given, steps, [None] * skipped + truths)

    def _interleave(
        self, start: int, rows: Rows, given: list[Label | None], due: list[int]
    ) -> list[Step]:
        steps, waiting = [], self._due
        for position, (features, label, time) in enumerate(
            zip(rows.dicts, given, due, strict=True), start
        ):
            weight = rows.weights[position - start] if rows.weights else 1.0
            if time == position and not (waiting and waiting[0][0] <= position):
                steps.append(Step(position, features, label, False, weight))
                continue
            steps.append(Step(position, features, None, False, weight))
            if label is not None:
                late = Step(position, features, label, True, weight)
                heapq.heappush(waiting, (time, position, late))
            while waiting and waiting[0][0] <= position:
                steps.append(heapq.heappop(waiting)[2])
        return steps
