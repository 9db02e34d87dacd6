"""The one pipeline behind every command. Its only I/O is to its store; it never reads the clock.

Its outputs and its state depend on the order of the input alone, not on how that was batched.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Literal

import msgspec
import numpy as np

from ketflow.arrays import Bools
from ketflow.data.rows import read_row
from ketflow.data.weights import MAX_WEIGHT
from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow.learning.outcome import Outcome
from ketflow_services.classifier.batch import EventBatch, as_record
from ketflow_services.classifier.chunks import Chunk, in_chunks
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Event, Record, RecordLike, ignored_fields
from ketflow_services.classifier.field_notes import FieldNotes
from ketflow_services.classifier.field_presence import FieldPresence
from ketflow_services.classifier.join import LabelJoin
from ketflow_services.classifier.keys import id_in_key, read_key
from ketflow_services.classifier.label_search import LabelSearch, search_rules
from ketflow_services.classifier.models import model_from_bytes, open_model
from ketflow_services.classifier.pairing import Pairing
from ketflow_services.classifier.predictions import Predictions
from ketflow_services.classifier.results import Alert, BatchResult, Counts, n_reported
from ketflow_services.classifier.score_keeping import keep_scores, task_of
from ketflow_services.classifier.stored_rows import RowPacker, pack_names
from ketflow_services.classifier.without_labels import AwaitedIds, without_labels
from ketflow_services.formats.schemas import Schemas
from ketflow_services.saved.snapshot import (
    SNAPSHOT,
    SavedArrivals,
    SavedJoin,
    SavedPairing,
    SavedRules,
    SavedSnapshot,
)
from ketflow_services.scoring.live import LiveScores
from ketflow_services.settings import Settings
from ketflow_services.store.buffered import Store
from ketflow_services.store.disk import Disk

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
        best_effort: bool = True,
    ) -> None:
        """A `best_effort` goes on without the trainings that the budget cannot cover."""
        self.model = open_model(settings) if model is None else model
        self.role, self._best_effort = role, best_effort
        self.counts: Counts = Counter()
        self.scores = LiveScores()
        self.field_notes, self.presence = FieldNotes(), FieldPresence()
        self.label_search = LabelSearch()
        self._topics = Topics(label_topic, prediction_topic)
        self.schemas = Schemas()
        self._explain = 0 if role == "learner" else settings.explain
        self._adopt(rules_of(settings), Store())

    def process(self, records: Sequence[RecordLike]) -> BatchResult:
        """Raw records, in order."""
        result = BatchResult()
        self._process(self._decoder.chunks(records, result), records.__getitem__, result)
        if self._lacks_labels:
            self.label_search.look_at_records(records, self._search_decoder)
        if self.role == "learner":  # scorers write the dead letters of the topic that they read
            result.dead_letters = [
                each
                for each in result.dead_letters
                if each.record.topic == self._topics.labels or each.reason == "too_many_classes"
            ]
        return result

    def process_events(self, events: Sequence[Event]) -> BatchResult:
        """Events that have been decoded already."""
        chunks = in_chunks(enumerate(events))
        return self._process(chunks, lambda at: as_record(events[at], at), BatchResult())

    def process_batch(self, batch: EventBatch) -> BatchResult:
        """A table's rows, which never wait."""
        result = BatchResult()
        self.join.label_table(batch)
        if self._lacks_labels:
            self.label_search.look_at_table(batch)
        result.count_events(batch.labels)
        return self._run(batch, result)

    def preview(self, records: Sequence[RecordLike]) -> BatchResult:
        """The predictions that each of these records would get if it came next. Changes nothing."""
        result, explains = BatchResult(), bool(self._explain)
        chunks = in_chunks(self._decoder.events(records, result))
        batch = without_labels(chunks, records.__getitem__, result, features=explains)
        outcome = self.model.predict_outcome(batch.rows, explain=self._explain)
        result.predictions = Predictions.of(batch, outcome, slice(None))
        return result

    @classmethod
    def restore(
        cls,
        snapshot: bytes,
        settings: Settings,
        *,
        disk: Disk | None = None,
        role: Role = "all",
        label_topic: str | None = None,
        prediction_topic: str | None = None,
    ) -> "Pipeline":
        """It keeps the snapshot's rules, so that input replays exactly, until `reconfigure`.

        `disk` is that of the store, as it was at the snapshot.
        """
        stored = SNAPSHOT.loads(snapshot, SavedSnapshot, source="the stored state")
        if stored.store.number and not disk:
            raise InputError("the snapshot's waiting events are on a disk, which was not given")
        model = model_from_bytes(stored.model, settings)
        pipeline = cls(
            settings, model, role=role, label_topic=label_topic, prediction_topic=prediction_topic
        )
        pipeline.counts.update({(kind, outcome): n for kind, outcome, n in stored.counts})
        pipeline.scores = LiveScores(stored.scores)
        pipeline.presence = FieldPresence(stored.presence)
        pipeline.schemas = Schemas(stored.schemas)
        pipeline._adopt(stored.rules, Store(disk, stored.store), stored.join, stored.pairing)
        pipeline._store_arrivals(stored.arrivals)
        return pipeline

    def snapshot(self) -> bytes:
        """Everything but the store's disk."""
        return SNAPSHOT.dumps(
            SavedSnapshot(
                self.model.to_bytes(),
                self._rules,
                self.join.to_record(),
                self._pairing.to_record(),
                self.scores.to_record(),
                self.presence.state,
                sorted((kind, outcome, n) for (kind, outcome), n in self.counts.items()),
                self.store.changes(),
                SavedArrivals([], {}),
                self.schemas.by_frame,
            )
        )

    def reconfigure(self, settings: Settings) -> bool:
        """Adopt the field names, limits, label rules and freeze. True if any changed."""
        self._explain = 0 if self.role == "learner" else settings.explain  # It leaves no state.
        if (rules := rules_of(settings)) == (old := self._rules):
            return False
        join = self.join.to_record()
        if (rules.max_pending, rules.max_pending_bytes) != (old.max_pending, old.max_pending_bytes):
            join.limit_reached = None
        if ignored_fields(rules) != ignored_fields(old):
            join.ignored_since = join.n_events
        self._adopt(rules, self.store, join, self._pairing.to_record())
        return True

    def replace_store(self, store: Store) -> None:
        self._adopt(self._rules, store, self.join.to_record(), self._pairing.to_record())

    def replace_model(self, model: HybridQuantumClassifier) -> None:
        """Pending events stay, and their labels are scored against what was emitted for them."""
        self.model = model
        if self._declared != tuple(model.fields or ()):
            self._make_decoders()

    @property
    def rules(self) -> SavedRules:
        return self._rules

    @property
    def topics(self) -> Topics:
        return self._topics

    @property
    def frozen(self) -> bool:
        return self._rules.freeze

    @property
    def waiting(self) -> int:
        """Events that wait for their label."""
        return self.join.waiting.table.n_entries

    @property
    def early_labels(self) -> int:
        """Labels that wait for their event."""
        return self.join.early.table.n_entries

    @property
    def _lacks_labels(self) -> bool:
        return self.role != "scorer" and not self.frozen and not n_reported(self.counts)

    def _process(
        self,
        chunks: Iterable[Chunk],
        record_of: Callable[[int], RecordLike],
        result: BatchResult,
    ) -> BatchResult:
        explains = bool(self._explain)
        if self.role == "scorer":
            batch = without_labels(chunks, record_of, result, self._awaited, features=explains)
            return self._run(batch, result)
        if self.store.is_private:
            self.store.spill()
        batch = self.join.match(
            chunks,
            record_of,
            result.counts,
            # While frozen, only the drift monitor takes rows, and it has seen the late ones.
            late_rows=not self.frozen,
            origins=self.role == "learner",
            features=explains,
        )
        return self._run(batch, result)

    def _run(self, batch: EventBatch, result: BatchResult) -> BatchResult:
        """Predict and learn in the input's order, then score."""
        for letter in batch.rejected:
            result.reject(letter)
        if self.role == "scorer":
            outcome = self.model.predict_outcome(batch.rows, counted=True, explain=self._explain)
            result.predictions = Predictions.of(batch, outcome, slice(None))
        else:
            outcome, events = self._learn(batch, result)
            if self.role == "learner":
                self._pairing.score_scorers(batch, result)
            else:
                result.predictions = Predictions.of(batch, outcome, events)
                self._pairing.score_own(batch, result)
        result.dead_letters.sort(key=attrgetter("source"))
        result.counts = +result.counts
        self.counts.update(result.counts)
        has_late_rows = batch.waited and not self.frozen
        is_event = np.array(batch.is_event) if has_late_rows else None
        self.field_notes.watch(self.presence.watch(batch.rows, is_event), self.model.fields)
        self.scores.set_task(task_of(self._rules.label, self.model), batch.first_position)
        keep_scores(self.scores, batch, result)
        self.scores.n_events = self.join.n_events
        return result

    def _learn(self, batch: EventBatch, result: BatchResult) -> tuple[Outcome, Bools | slice]:
        """The model gets a row for each event, and once more when that has done waiting.

        Returns its outcome, and which rows of that stand for the batch's new events.
        """
        sources, labels, weights = batch.sources, batch.labels, None
        events: Bools | slice = slice(None)
        if self.frozen:
            sources = list(compress(sources, batch.is_event))
            labels = list(compress(labels, batch.is_event))
        elif batch.waited:
            events = np.array(batch.is_event)
        if batch.weights and not self.frozen:
            weights = np.ones(len(labels))
            weights[list(batch.weights)] = np.minimum(list(batch.weights.values()), MAX_WEIGHT)
        is_new = None if isinstance(events, slice) else events
        outcome = self.model.process_many(
            batch.rows,
            labels,
            weights,
            frozen=self.frozen,
            is_new=is_new,
            explain=self._explain,
            best_effort=self._best_effort,
        )
        for _, training in outcome.trainings:
            if not self._best_effort:
                training.require_budget()

        for row, reading in outcome.readings:
            result.readings.append(reading)
            result.reading_sources.append(sources[row])
            if reading.alarm is not None:
                result.alerts.append(Alert(sources[row], reading.alarm, int(outcome.versions[row])))
        result.trainings = [training for _, training in outcome.trainings]
        for row, why in outcome.refused.items():
            record = batch.record_of(sources[row])
            if row in batch.waited and self.join.default is not None:
                # The record at its source is another event, which only moved the clock.
                value = as_record(Event(batch.ids[row], None, labels[row]), 0).value
                record = Record(value, None, record.topic, record.partition, record.offset)
            result.dead_letters.append(DeadLetter(sources[row], "too_many_classes", why, record))
        n_used = len(batch.labels) - batch.labels.count(None) - len(outcome.refused)
        result.counts["truth", "frozen" if self.frozen else "learned"] += n_used
        result.counts["truth", "refused"] += len(outcome.refused)
        return outcome, events

    def _adopt(
        self,
        rules: SavedRules,
        store: Store,
        join: SavedJoin | None = None,
        pairing: SavedPairing | None = None,
    ) -> None:
        self._rules = rules
        self._make_decoders()
        self.store, self.join = store, LabelJoin(rules, store, join)
        self._pairing, self._awaited = Pairing(store, pairing), AwaitedIds(rules.time)
        self.scores.n_events = self.join.n_events
        self.scores.verdicts.given_level = rules.healthy_accuracy

    def _make_decoders(self) -> None:
        self._declared = tuple(self.model.fields or ())
        self._decoder, self._search_decoder = (
            RecordDecoder(rules, self._topics, self._declared, self.schemas)
            for rules in (self._rules, search_rules(self._rules))
        )

    def _store_arrivals(self, arrivals: SavedArrivals) -> None:
        for each in arrivals.events:
            if self.join.waiting.table.get(key := self._as_key(each.id)):
                continue
            features = msgspec.msgpack.decode(each.features)
            row = RowPacker(read_row(features)).pack(0, pack_names(tuple(features)))
            event = self.join.waiting.add(
                key, 0, row, each.baseline, each.origin, 1.0, None, each.position
            )
            event.prediction = each.prediction
            if each.origin and not each.prediction:
                self._pairing.expect(each.origin)
        for id, label in arrivals.labels.items():
            if (key := self._as_key(id)) not in self.join.early:
                self.join.early.add(key, label)

    def _as_key(self, id: str) -> bytes:
        """Format 1 took the whole text of a record's key for its id, even that of a struct."""
        return str(id and id_in_key(read_key(id.encode(), None, None), self._rules.id)).encode()


def rules_of(settings: Settings) -> SavedRules:
    time_type = settings.field.get(settings.time or "", "time")
    return msgspec.convert(vars(settings) | {"time_type": time_type}, SavedRules)


def model_in_snapshot(snapshot: bytes) -> bytes:
    """What `HybridQuantumClassifier.save` would have written when the snapshot was taken."""
    return SNAPSHOT.loads(snapshot, SavedSnapshot, source="the stored state").model
