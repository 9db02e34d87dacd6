"""The one pipeline behind every command. It does no I/O and never reads the clock.

Its outputs and its state depend on the order of the input alone, not on how that was batched.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

import msgspec

from ketflow.data.table import empty_table
from ketflow.data.values import Label
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow.learning.outcome import Outcome
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import Event, Id, Record, RecordLike, source_of
from ketflow_services.classifier.intake import Intake
from ketflow_services.classifier.models import model_from_bytes, open_model
from ketflow_services.classifier.predictions import Predictions
from ketflow_services.classifier.results import Alert, BatchResult, Counts
from ketflow_services.classifier.state import SNAPSHOT, Rules, Snapshot, State
from ketflow_services.classifier.work import (
    Work,
    new_predictions,
    plan_scoring,
    plan_table,
    plan_work,
    score_at_once,
    score_in_step,
)
from ketflow_services.scoring.live import LiveScores
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    import polars as pl

    from ketflow.data.rows import Rows

Role = Literal["all", "learner", "scorer"]
_RecordOf = Callable[[int], RecordLike]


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
        self._intake = Intake(label_topic, prediction_topic, is_learner=role == "learner")
        self._state = State.empty(Rules.of(settings))
        self._adopt(self._state.rules)

    def process(self, records: Sequence[RecordLike]) -> BatchResult:
        """Raw records, in order."""
        batch = BatchResult()
        events = self._intake.events(records, self._decoder, self._state.pairing, batch)
        return self._process(events, batch, records.__getitem__)

    def process_events(self, events: Sequence[Event]) -> BatchResult:
        """Events that are already decoded."""

        def record_of(source: int) -> Record:
            return Record(msgspec.json.encode(events[source]), offset=source)

        return self._process(enumerate(events), BatchResult(), record_of)

    def process_frame(
        self,
        features: "pl.DataFrame",
        ids: Sequence[Id],
        labels: Sequence[Label | None],
        offset: int = 0,
    ) -> BatchResult:
        """The rows of a table, which gives the same predictions as those rows sent as events.

        A table cannot hold a late label, so its unlabelled rows do not wait for one.
        `offset` is the position of the first row, for dead letters.
        """

        def record_of(row: int) -> Record:
            cells = features.row(row, named=True) if features.width else {}
            event = {"id": ids[row], "features": cells, "label": labels[row]}
            return Record(msgspec.json.encode(event, enc_hook=str), offset=offset + row)

        batch, work = BatchResult(), plan_table(ids, labels, self._state)
        if work.ids:
            rows = features if features.width else empty_table(len(ids))
            outcome = self._learn(rows, work, batch, record_of)
            batch.predictions = Predictions.of(outcome, work.sources, ids)
            batch.scored = score_at_once(batch.predictions, work)
        return self._finish(batch, work)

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
        stored = SNAPSHOT.loads(snapshot, Snapshot, source="the stored state")
        model = model_from_bytes(stored.model, settings)
        pipeline = cls(
            settings, model, role=role, label_topic=label_topic, prediction_topic=prediction_topic
        )
        pipeline.counts.update({(kind, outcome): n for kind, outcome, n in stored.counts})
        pipeline._state = stored.state
        pipeline._adopt(stored.state.rules)
        return pipeline

    def snapshot(self) -> bytes:
        counts = sorted((kind, outcome, n) for (kind, outcome), n in self.counts.items())
        return SNAPSHOT.dumps(Snapshot(self.model.to_bytes(), self._state, counts))

    def reconfigure(self, settings: Settings) -> bool:
        """Adopt the field names, ignored features, limits and freeze. True if any changed."""
        before = self._state.rules
        self._adopt(Rules.of(settings))
        return self._state.rules != before

    def replace_model(self, model: HybridQuantumClassifier) -> None:
        """Pending events stay, and their labels are scored against what was emitted for them."""
        self.model = model

    @property
    def frozen(self) -> bool:
        return self._state.rules.freeze

    @property
    def scores(self) -> LiveScores:
        return self._state.scores

    @property
    def waiting(self) -> int:
        """Events that wait for their label."""
        return len(self._state.join.waiting.entries)

    @property
    def early_labels(self) -> int:
        """Labels that wait for their event."""
        return len(self._state.join.early.entries)

    def _process(
        self, events: Iterable[tuple[int, Event]], batch: BatchResult, record_of: _RecordOf
    ) -> BatchResult:
        if self.role == "scorer":
            work = plan_scoring(events, batch)
            if work.ids:
                outcome = self.model.predict_outcome(work.features.tables())
                batch.predictions = Predictions.of(outcome, work.sources, work.ids)
        elif self.role == "learner":
            work = plan_work(events, self._state, batch, lambda at: source_of(record_of(at)))
            if work.ids:
                self._learn(work.features.tables(), work, batch, record_of)
        else:
            work = plan_work(events, self._state, batch)
            if work.ids:
                outcome = self._learn(work.features.tables(), work, batch, record_of)
                batch.predictions = new_predictions(outcome, work)
                batch.scored = score_in_step(work, self._state.pairing, batch)
        return self._finish(batch, work)

    def _learn(self, rows: "Rows", work: Work, batch: BatchResult, record_of: _RecordOf) -> Outcome:
        sources, labels = work.sources, work.labels
        if self.frozen:
            sources, labels = work.of_new(sources), work.of_new(labels)
        outcome = self.model.process_many(rows, labels, frozen=self.frozen)
        for row, reading in outcome.readings:
            batch.readings.append(reading)
            batch.reading_sources.append(sources[row])
            if reading.alarm is not None:
                version = int(outcome.versions[row])
                batch.alerts.append(Alert(sources[row], reading.alarm, version))
        batch.trainings = [training for _, training in outcome.trainings]
        for row, why in outcome.refused.items():
            source = sources[row]
            letter = DeadLetter(source, "too_many_classes", why, record_of(source))
            batch.dead_letters.append(letter)
        batch.dead_letters.sort(key=attrgetter("source"))
        used = len(work.ids) - work.truths.count(None) - len(outcome.refused)
        batch.counts["truth", "frozen" if self.frozen else "learned"] += used
        batch.counts["truth", "refused"] += len(outcome.refused)
        return outcome

    def _finish(self, batch: BatchResult, work: Work) -> BatchResult:
        unlabelled = work.labels.count(None)
        batch.counts["event", "unlabelled"] += unlabelled
        batch.counts["event", "labelled"] += len(work.ids) - len(work.late) - unlabelled
        batch.counts = +batch.counts
        self.counts.update(batch.counts)
        self.scores.add(batch.scored, batch.scorer_predictions or batch.predictions.predicted)
        return batch

    def _adopt(self, rules: Rules) -> None:
        self._decoder = rules.decoder()
        self._state.adopt(rules)


def model_in_snapshot(snapshot: bytes) -> bytes:
    """What `HybridQuantumClassifier.save` would have written when the snapshot was taken."""
    return SNAPSHOT.loads(snapshot, Snapshot, source="the stored state").model
