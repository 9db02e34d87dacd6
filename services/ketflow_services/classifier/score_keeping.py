"""Gives a batch's scored labels and its alarms to the live scores, each at its place."""

from bisect import bisect_right

from ketflow.drift.reading import Reading
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.names import shortened
from ketflow_services.classifier.results import BatchResult
from ketflow_services.saved.live_scores import SavedEpisode, SavedTask
from ketflow_services.scoring.classes import class_name, score_key
from ketflow_services.scoring.live import LiveScores


def task_of(label: str, model: HybridQuantumClassifier) -> SavedTask:
    return label, score_key(model.positive), model.threshold, model.flag_share


def keep_scores(scores: LiveScores, batch: EventBatch, result: BatchResult) -> None:
    scores.add_predictions(result.scorer_predictions or result.predictions.predicted)
    if not (result.pairs or result.alerts):
        return

    def events_by(source: int) -> int:
        n_entries = bisect_right(batch.sources, source)
        n_events = sum(batch.is_event[:n_entries]) if batch.waited else n_entries
        return batch.first_position + n_events

    alarms = [
        (source, _episode(reading, events_by(source), batch.record_of(source).timestamp))
        for source, reading in zip(result.reading_sources, result.readings, strict=True)
        if reading.alarm
    ]
    scores.add(result.pairs, alarms, events_by)


def _episode(reading: Reading, position: int, timestamp: int | None) -> SavedEpisode:
    assert reading.alarm
    return SavedEpisode(
        position,
        timestamp / 1000 if timestamp and timestamp > 0 else None,
        reading.alarm.signal,
        [shortened(name) for name in reading.alarm.features],
        [shortened(class_name(label)) for label in reading.alarm.classes],
        [(shortened(name), float(share)) for name, share in reading.movers],
        has_level=False,
        lowest=None,
        outcome=None,
    )
