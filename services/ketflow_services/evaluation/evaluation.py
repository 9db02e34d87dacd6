"""Scores several learners on one stream. Commands and benchmarks share this."""

import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ketflow_services.evaluation.protocol import Protocol, Referee, Round, Rows
from ketflow_services.evaluation.tally import Forecast, Tally


class Contender(typing.Protocol):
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
        self.tallies = {name: Tally() for name in contenders}
        self.n_labelled = self.n_scored = 0
        self._contenders = contenders
        self._referee = Referee(protocol, has_trained_model=has_trained_model)

    @property
    def n_rows(self) -> int:
        return self._referee.n_rows

    def describe(self) -> str:
        """The protocol in words, as it has turned out on this stream."""
        return self.protocol.describe(is_file_late=self._referee.is_file_late)

    def feed(self, rows: Rows) -> None:
        round = self._referee.next_round(rows)
        self.n_labelled += sum(label is not None for label in rows.labels)
        self.n_scored += len(round.truths) - round.truths.count(None)
        for name, contender in self._contenders.items():
            self.tallies[name].add(round.start, round.truths, contender.play(round))

    def results(self) -> dict[str, Result]:
        """There must be at least one scored row."""
        results = {}
        for name, tally in self.tallies.items():
            total = tally.total()
            loss = total.log_loss if tally.has_probabilities else None
            speed = self.n_rows / max(tally.seconds, 1e-9)
            results[name] = Result(total.accuracy, total.macro_f1, loss, speed)
        return results


def score(
    stream: Iterable[Rows], contenders: Mapping[str, Contender], protocol: Protocol
) -> dict[str, Result]:
    evaluation = Evaluation(contenders, protocol)
    for rows in stream:
        evaluation.feed(rows)
    return evaluation.results()
