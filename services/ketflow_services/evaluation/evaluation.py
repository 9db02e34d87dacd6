"""Scores several learners on one stream. Commands and benchmarks share this."""

import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ketflow_services.evaluation.protocol import Forecast, LabelSchedule, Protocol, Round, Rows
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


class Evaluation:
    def __init__(
        self,
        contenders: Mapping[str, Contender],
        protocol: Protocol,
        *,
        has_trained_model: bool = False,
    ) -> None:
        self.protocol = protocol
        self.timelines = {name: Timeline() for name in contenders}
        self._seconds = dict.fromkeys(contenders, 0.0)
        self.n_labelled = self.n_scored = 0
        self.contenders = contenders
        self._schedule = LabelSchedule(protocol, has_trained_model=has_trained_model)

    @property
    def n_rows(self) -> int:
        return self._schedule.n_rows

    def describe(self) -> str:
        """The protocol in words, as it has turned out on this stream."""
        return self.protocol.describe(is_file_late=self._schedule.is_file_late)

    def feed(self, rows: Rows) -> None:
        round = self._schedule.next_round(rows)
        self.n_labelled += sum(label is not None for label in rows.labels)
        self.n_scored += len(round.truths) - round.truths.count(None)
        for name, contender in self.contenders.items():
            scored, seconds = contender.play(round)
            self.timelines[name].add(round.start, scored)
            self._seconds[name] += seconds

    def results(self) -> dict[str, Result]:
        """There must be at least one scored row."""
        results = {}
        for name, timeline in self.timelines.items():
            total = timeline.total()
            loss = total.log_loss if self.contenders[name].has_probabilities else None
            speed = self.n_rows / max(self._seconds[name], 1e-9)
            results[name] = Result(total.accuracy, total.macro_f1, loss, speed)
        return results


def score(
    stream: Iterable[Rows], contenders: Mapping[str, Contender], protocol: Protocol
) -> dict[str, Result]:
    evaluation = Evaluation(contenders, protocol)
    for rows in stream:
        evaluation.feed(rows)
    return evaluation.results()
