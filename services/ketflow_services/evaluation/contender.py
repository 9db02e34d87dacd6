"""ketflow's side of an evaluation: the same pipeline that `run` and `serve` drive."""

import time
from collections.abc import Sequence
from itertools import accumulate

from ketflow.errors import InputError
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import Event
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import BatchResult
from ketflow_services.evaluation.drift_log import DriftLog
from ketflow_services.evaluation.protocol import Forecast, Round
from ketflow_services.scoring.classes import score_keys


class PipelineContender:
    has_probabilities = True

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.drift = DriftLog()
        self.n_trainings = self.n_failed_trainings = 0

    def play(self, round: Round) -> Forecast:
        features, weights, n_rows = round.rows.features, round.rows.weights, len(round.given)
        rows_so_far: Sequence[int] = range(1, n_rows + 1)
        if round.late_steps is None and not isinstance(features, list):
            started = time.process_time()
            positions = range(round.start, round.start + n_rows)
            batch = EventBatch.of_frame(features, positions, round.given)
            batch.weights = dict(enumerate(weights or ()))
            result = self.pipeline.process_batch(batch)
        else:
            rows_so_far = list(accumulate(int(not step.is_late) for step in round.steps))
            events = [
                Event(step.position, None if step.is_late else step.features, step.label)
                for step in round.steps
            ]
            for event, step in zip(events, round.steps, strict=True):
                if not step.is_late:
                    event.weight = step.weight
            started = time.process_time()
            result = self.pipeline.process_events(events)
        seconds = time.process_time() - started

        _refuse_lost_labels(result)
        for source, reading in zip(result.reading_sources, result.readings, strict=True):
            self.drift.add(round.start + rows_so_far[source], reading)
        self.n_trainings += len(result.trainings)
        self.n_failed_trainings += sum(each.failure is not None for each in result.trainings)
        answers = result.predictions
        scored, classes = answers.against(round.truths), score_keys(answers.classes)
        return Forecast(scored, classes, answers.probabilities, seconds)


def _refuse_lost_labels(result: BatchResult) -> None:
    """The comparison would be unfair, and the baselines have no limit on classes."""
    if result.dead_letters:
        raise InputError(f"{result.dead_letters[0].detail}; is --label the right column?")
    if result.counts["label", "expired"] or result.counts["label", "early"]:
        raise InputError(
            "labels come later than ketflow keeps their events; "
            "raise --max-pending or --max-pending-bytes"
        )
