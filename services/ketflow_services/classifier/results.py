"""What the pipeline hands back for a batch of input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from ketflow.data.values import Label
from ketflow.drift.reading import Alarm, Reading
from ketflow.learning.outcome import Training
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.predictions import Predictions
from ketflow_services.scoring.pairs import Pairs
from ketflow_services.scoring.scores import Scored

Counts = Counter[tuple[str, str]]

RECORD_OUTCOMES = (
    ("event", "labelled"),
    ("event", "unlabelled"),
    ("label", "joined"),
    ("label", "early"),
    ("label", "repeated"),
    ("label", "expired"),  # its event had been evicted
    ("label", "overdue"),  # its event had timed out
    ("label", "skipped"),  # by a scorer
    ("prediction", "read"),  # a scorer's, by the learner
    ("prediction", "skipped"),  # on the scorers' topic, and not theirs
    ("tombstone", "skipped"),
    ("change", "skipped"),  # Debezium's, that is neither a new row nor a label
    ("invalid", "dead_letter"),
)
"""Each record counts under exactly one of these."""

EFFECTS = (
    ("truth", "learned"),
    ("truth", "frozen"),
    ("truth", "refused"),  # one class too many
    ("truth", "overruled"),  # an event's own label, where an early one stands
    ("truth", "unscored"),  # its emitted prediction is no longer held
    ("waiting", "evicted"),
    ("waiting", "replaced"),  # by a labelled event with its id
    ("waiting", "defaulted"),  # at its timeout
    ("waiting", "timed_out"),  # with no default label to give it
    ("early", "evicted"),
)
"""What became of labels, and of the entries in the pending stores."""

LABEL_RECORDS = (("event", "labelled"), *(pair for pair in RECORD_OUTCOMES if pair[0] == "label"))

_MAX_CLASSES = 20


def n_events(counts: Counts) -> int:
    return counts["event", "labelled"] + counts["event", "unlabelled"]


def n_reported(counts: Counts) -> int:
    """Labels that were read, whatever became of them."""
    return sum([counts.get(pair, 0) for pair in LABEL_RECORDS])


def n_used(counts: Counts) -> int:
    """Labels, default ones too, that met their event."""
    return counts["truth", "learned"] + counts["truth", "frozen"] + counts["truth", "refused"]


@dataclass(frozen=True)
class Alert:
    source: int
    """The index in the batch of the record that completed the drifting block."""
    alarm: Alarm
    model_version: int

    def encode(self) -> bytes:
        alarm = self.alarm
        return msgspec.json.encode(
            {
                "alert": "drift",
                "row": alarm.row,
                "signal": alarm.signal,
                "statistic": float(alarm.statistic),
                "threshold": float(alarm.threshold),
                "features": alarm.features,
                "classes": alarm.classes[:_MAX_CLASSES],
                "model_version": self.model_version,
            }
        )


@dataclass
class BatchResult:
    predictions: Predictions = field(default_factory=Predictions)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    rejected: list[DeadLetter] = field(default_factory=list)
    """The records that were no event or label, also those whose dead letter a scorer writes."""
    alerts: list[Alert] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    reading_sources: list[int] = field(default_factory=list)
    """For each reading, the index of the record that completed its block."""
    trainings: list[Training] = field(default_factory=list)
    counts: Counts = field(default_factory=Counter)
    pairs: Pairs = field(default_factory=Pairs)
    scorer_predictions: list[Label | None] = field(default_factory=list)
    """On a learner, the classes that the scorers' records in this batch predicted."""
    scorer_messages: list[tuple[int, str, bytes]] = field(default_factory=list)
    """Those records, each after its index and the partition and offset of its event."""

    @property
    def scored(self) -> Scored:
        return self.pairs.scored

    def count_events(self, labels: Sequence[Label | None]) -> None:
        n_unlabelled = labels.count(None)
        self.counts["event", "unlabelled"] += n_unlabelled
        self.counts["event", "labelled"] += len(labels) - n_unlabelled

    def reject(self, letter: DeadLetter) -> None:
        self.counts["invalid", "dead_letter"] += 1
        self.dead_letters.append(letter)
        self.rejected.append(letter)
