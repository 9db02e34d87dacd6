"""Scores several learners on one stream. Commands and benchmarks share this."""

import typing
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ketflow.data.classes import MAX_CLASSES
from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.evaluation.protocol import Forecast, LabelSchedule, Protocol, Round, Rows
from ketflow_services.evaluation.scoreboard import FOLLOWED_CLASSES, MAX_TALLIES, Scoreboard
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.timeline import Timeline


class Contender(typing.Protocol):
    has_probabilities: bool

    def play(self, round: Round) -> Forecast:
        """Take the round's steps in order."""


@dataclass(frozen=True)
class Result:
    accuracy: float
    macro_f1: float
    log_loss: float | None
    events_per_second: float
    """Rows over the CPU time of predicting and learning, without reading the file."""


@dataclass(frozen=True)
class Stretch:
    """Some scored rows in a run."""

    last_row: int
    """In the stream, counting from 1."""
    truths: Counter[Label | None]

    def __add__(self, later: "Stretch") -> "Stretch":
        return Stretch(later.last_row, self.truths + later.truths)


class Evaluation:
    def __init__(
        self,
        contenders: Mapping[str, Contender],
        protocol: Protocol,
        *,
        known_classes: Sequence[Label] = (),
        positive: Label | None = None,
    ) -> None:
        """`known_classes` are those of a model that starts trained. `positive` is being flagged."""
        self.protocol, self.contenders, self.positive = protocol, contenders, score_key(positive)
        self.boards = {name: Scoreboard() for name in contenders}
        self.stretches = Timeline[Stretch](MAX_TALLIES)
        self.n_labelled = 0
        self.classes: dict[Label, Label] = {}
        """The stream's, given to the learners or not: each `score_key`, and its first spelling."""
        self.supports: Counter[Label] = Counter()
        """Each class's scored rows."""
        keys = map(score_key, [positive, *known_classes])
        self._columns = dict.fromkeys(key for key in keys if key is not None)
        self._schedule = LabelSchedule(protocol, has_trained_model=bool(known_classes))

    @property
    def n_rows(self) -> int:
        return self._schedule.n_rows

    @property
    def n_scored(self) -> int:
        return self.stretches.n_rows

    @property
    def followed(self) -> list[Label]:
        """The classes that have histograms along the stream."""
        return list(self._columns)[:FOLLOWED_CLASSES]

    def describe(self) -> str:
        """The protocol in words, as it has turned out on this stream."""
        return self.protocol.describe(is_file_late=self._schedule.is_file_late)

    def feed(self, rows: Rows) -> None:
        round = self._schedule.next_round(rows)
        self._add_classes(rows.labels)
        truths = [truth for truth in round.truths if truth is not None]
        scored = np.flatnonzero([truth is not None for truth in round.truths])
        self.supports.update(truths)
        self.stretches.add(
            len(truths),
            lambda part: Stretch(round.start + int(scored[part][-1]) + 1, Counter(truths[part])),
        )
        for name, contender in self.contenders.items():
            self.boards[name].add(contender.play(round), scored, list(self._columns))

    def results(self) -> dict[str, Result]:
        """There must be at least one scored row."""
        results = {}
        for name, board in self.boards.items():
            total = board.total()
            loss = total.log_loss if self.contenders[name].has_probabilities else None
            speed = self.n_rows / max(board.seconds, 1e-9)
            results[name] = Result(total.accuracy, total.macro_f1, loss, speed)
        return results

    def _add_classes(self, labels: Sequence[Label | None]) -> None:
        for label, count in Counter(labels).items():
            if label is not None and (key := score_key(label)) is not None:
                self.n_labelled += count
                self.classes.setdefault(key, label)
                self._columns.setdefault(key)
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"the labels have more than {MAX_CLASSES:,} classes; is --label the right column?"
            )


def score(
    stream: Iterable[Rows], contenders: Mapping[str, Contender], protocol: Protocol
) -> dict[str, Result]:
    evaluation = Evaluation(contenders, protocol)
    for rows in stream:
        evaluation.feed(rows)
    return evaluation.results()
