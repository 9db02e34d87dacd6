"""Sorts a transport's records into events, tombstones, dead letters and scorers' predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from ketflow.data.values import read_label
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import (
    SOURCE_HEADER,
    Event,
    EventDecoder,
    RecordLike,
    Rejected,
)
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.scoring.live import Pairing


@dataclass(frozen=True)
class Intake:
    label_topic: str | None
    prediction_topic: str | None
    is_learner: bool

    def events(
        self,
        records: Sequence[RecordLike],
        decoder: EventDecoder,
        pairing: Pairing,
        batch: BatchResult,
    ) -> Iterator[tuple[int, Event]]:
        """Lazy, so that a learner meets predictions and labels in the order that they came."""
        for source, record in enumerate(records):
            value, topic = record.value, record.topic
            if value is None:
                batch.counts["tombstone", "skipped"] += 1
            elif topic == self.prediction_topic:
                _read_prediction(value, record, pairing, batch)
            else:
                try:
                    yield source, decoder.decode(value, record, topic == self.label_topic)
                except Rejected as error:
                    batch.counts["invalid", "dead_letter"] += 1
                    # Scorers write the dead letters of the topic that they read.
                    if not self.is_learner or topic == self.label_topic:
                        letter = DeadLetter(source, error.reason, str(error), record)
                        batch.dead_letters.append(letter)


def _read_prediction(
    message: bytes, record: RecordLike, pairing: Pairing, batch: BatchResult
) -> None:
    ticket = dict(record.headers or ()).get(SOURCE_HEADER)
    try:
        predicted = read_label(decode_prediction(message).prediction)
    except (msgspec.DecodeError, ValueError, RecursionError):
        ticket = None
    if not ticket:
        batch.counts["prediction", "skipped"] += 1
        return
    batch.counts["prediction", "read"] += 1
    batch.scorer_predictions.append(predicted)
    pairing.add_prediction(ticket.decode(errors="replace"), message, batch.scored)
