"""The one pipeline behind every command. It does no I/O and never reads the clock.

Its outputs and its state depend on the order of the input alone, not on how that was batched.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from operator import attrgetter
from typing import Literal

import msgspec
import numpy as np

from ketflow.arrays import Bools
from ketflow.data.table import interleave
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow.learning.outcome import Outcome
from ketflow.saved.container import recast
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import RecordLike
from ketflow_services.classifier.field_notes import FieldNotes
from ketflow_services.classifier.join import LabelJoin, Matches
from ketflow_services.classifier.models import model_from_bytes, open_model
from ketflow_services.classifier.pairing import Pairing
from ketflow_services.classifier.predictions import Predictions
from ketflow_services.classifier.results import Alert, BatchResult, Counts
from ketflow_services.saved.snapshot import (
    SNAPSHOT,
    SavedJoin,
    SavedLiveScores,
    SavedPairing,
    SavedRules,
    SavedSnapshot,
)
from ketflow_services.scoring.live import LiveScores
from ketflow_services.settings import Settings

Role = Literal["all", "learner", "scorer"]


class Pipeline:
    """If a call raises, as a failing backend can make it, restore the last snapshot."""

    def __init__(
        self,
        settings: Settings,
        model: HybridQuantumClassifier | None = None,
        *,
        role: Role = "all",
        label_topic: str | None = None,
        prediction_topic: str | None = None,
    ) -> None:
        self.model = open_model(settings) if model is None else model
        self.role = role
        self.counts: Counts = Counter()
        self.scores = LiveScores()
        self.field_notes = FieldNotes()
        self._topics = Topics(label_topic, prediction_topic)
        self._adopt(rules_of(settings))

    def process(self, records: Sequence[RecordLike]) -> BatchResult:
        """Raw records, in order."""
        result = BatchResult()
        events = self._decoder.events(records, result)
        batch = EventBatch.collect(events, records.__getitem__, can_wait=self.role != "scorer")
        if self.role == "learner":  # scorers write the dead letters of the topic that they read
            letters, topic = result.dead_letters, self._topics.labels
            result.dead_letters = [each for each in letters if each.record.topic == topic]
        return self.process_batch(batch, result)

    def process_batch(self, batch: EventBatch, result: BatchResult | None = None) -> BatchResult:
        """Join labels to events, predict and learn in the input's order, then score."""
        result = result or BatchResult()
        self.field_notes.watch(batch.rows, self.model.fields)
        if self.role == "scorer":
            labels = batch.labels
            result.counts["label", "skipped"] += batch.is_event.count(False)
            outcome = self.model.predict_outcome(batch.rows)
            result.predictions = Predictions.of(batch, outcome, slice(None))
        else:
            is_learner = self.role == "learner"
            matches = self._join.match(batch, result.counts, batch.origin if is_learner else None)
            labels = matches.labels
            outcome, events = self._learn(batch, matches, result)
            if is_learner:
                result.scored = self._pairing.score_scorers(batch, matches, result)
            else:
                result.predictions = Predictions.of(batch, outcome, events)
                result.scored = self._pairing.score_own(batch, matches, result)
        n_unlabelled = list(compress(labels, batch.is_event)).count(None)
        result.counts["event", "unlabelled"] += n_unlabelled
        result.counts["event", "labelled"] += batch.is_event.count(True) - n_unlabelled
        result.counts = +result.counts
        self.counts.update(result.counts)
        self.scores.add(result.scored, result.scorer_predictions or result.predictions.predicted)
        return result

    @classmethod
    def restore(
        cls,
        snapshot: bytes,
        settings: Settings,
        *,
        role: Role = "all",
        label_topic: str | None = None,
        prediction_topic: str | None = None,
    ) -> "Pipeline":
        """It keeps the snapshot's rules, so that input replays exactly, until `reconfigure`."""
        stored = SNAPSHOT.loads(snapshot, SavedSnapshot, source="the stored state")
        model = model_from_bytes(stored.model, settings)
        pipeline = cls(
            settings, model, role=role, label_topic=label_topic, prediction_topic=prediction_topic
        )
        pipeline.counts.update({(kind, outcome): n for kind, outcome, n in stored.counts})
        pipeline.scores = recast(stored.scores, LiveScores)
        pipeline._adopt(stored.rules, stored.join, stored.pairing)
        return pipeline

    def snapshot(self) -> bytes:
        counts = sorted((kind, outcome, n) for (kind, outcome), n in self.counts.items())
        stores = self._join.to_record(), self._pairing.to_record()
        scores = recast(self.scores, SavedLiveScores)
        return SNAPSHOT.dumps(
            SavedSnapshot(self.model.to_bytes(), self._rules, *stores, scores, counts)
        )

    def reconfigure(self, settings: Settings) -> bool:
        """Adopt the field names, ignored features, limits and freeze. True if any changed."""
        if (rules := rules_of(settings)) == self._rules:
            return False
        self._adopt(rules, self._join.to_record(), self._pairing.to_record())
        return True

    def replace_model(self, model: HybridQuantumClassifier) -> None:
        """Pending events stay, and their labels are scored against what was emitted for them."""
        self.model = model

    @property
    def frozen(self) -> bool:
        return self._rules.freeze

    @property
    def waiting(self) -> int:
        """Events that wait for their label."""
        return self._join.n_waiting

    @property
    def early_labels(self) -> int:
        """Labels that wait for their event."""
        return self._join.n_early

    def labels_left_out(self) -> Iterator[str]:
        return self._join.left_out(self.counts)

    def _learn(
        self, batch: EventBatch, matches: Matches, result: BatchResult
    ) -> tuple[Outcome, Bools | slice]:
        """The model gets a row for each event, and once more when a late label completes it.

        Returns its outcome, and which rows of that stand for the batch's events.
        """
        is_row, rows = batch.is_event, batch.rows
        events: Bools | slice = slice(None)
        # While frozen, only the drift monitor takes rows, and it has seen the late ones already.
        if matches.origins and not self.frozen:
            is_row = [is_event or at in matches.origins for at, is_event in enumerate(is_row)]
            events = np.array(list(compress(batch.is_event, is_row)))
            rows = interleave(rows, matches.rows, events)
        sources = list(compress(batch.sources, is_row))
        labels = list(compress(matches.labels, is_row))
        outcome = self.model.process_many(rows, labels, frozen=self.frozen)

        for row, reading in outcome.readings:
            result.readings.append(reading)
            result.reading_sources.append(sources[row])
            if reading.alarm is not None:
                result.alerts.append(Alert(sources[row], reading.alarm, int(outcome.versions[row])))
        result.trainings = [training for _, training in outcome.trainings]
        for row, why in outcome.refused.items():
            record = batch.record_of(sources[row])
            result.dead_letters.append(DeadLetter(sources[row], "too_many_classes", why, record))
        result.dead_letters.sort(key=attrgetter("source"))
        n_used = len(matches.labels) - matches.labels.count(None) - len(outcome.refused)
        result.counts["truth", "frozen" if self.frozen else "learned"] += n_used
        result.counts["truth", "refused"] += len(outcome.refused)
        return outcome, events

    def _adopt(
        self,
        rules: SavedRules,
        join: SavedJoin | None = None,
        pairing: SavedPairing | None = None,
    ) -> None:
        self._rules, self._decoder = rules, RecordDecoder(rules, self._topics)
        self._join, self._pairing = LabelJoin(rules, join), Pairing(rules, pairing)


def rules_of(settings: Settings) -> SavedRules:
    return msgspec.convert(settings, SavedRules, from_attributes=True)


def model_in_snapshot(snapshot: bytes) -> bytes:
    """What `HybridQuantumClassifier.save` would have written when the snapshot was taken."""
    return SNAPSHOT.loads(snapshot, SavedSnapshot, source="the stored state").model
