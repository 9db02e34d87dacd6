"""Runs the demo's events through the pipeline, and follows what happens to accuracy."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

from ketflow_services.classifier.events import Event
from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import Alert, BatchResult
from ketflow_services.demo.stream import DRIFT
from ketflow_services.evaluation.summary import SIGNAL_TITLES
from ketflow_services.scoring.verdicts import TOLERANCE
from ketflow_services.settings import Settings

WINDOW = 200
_POINT_EVERY = 10

Kind = Literal["drift", "alarm", "recovered", "held"]


@dataclass(frozen=True)
class Moment:
    event: int
    kind: Kind
    text: str


@dataclass(frozen=True)
class AccuracyPoint:
    event: int
    accuracy: float
    frozen: float | None
    """The accuracy of a copy that stopped learning when the latest drift began."""
    level: float
    """The highest drift statistic, as a share of its threshold."""


class Story:
    """Only this knows where the drifts are. The model has to find them for itself."""

    def __init__(self, settings: Settings, era_length: int) -> None:
        self.pipeline = Pipeline(settings)
        self.n_events = 0
        self.points: deque[AccuracyPoint] = deque(maxlen=2 * era_length // _POINT_EVERY)
        self.moments: deque[Moment] = deque(maxlen=100)
        self.before: float | None = None
        """Accuracy as the latest drift began."""
        self.lowest = 1.0
        self._settings, self._era_length = settings, era_length
        self._copy: Pipeline | None = None
        self._hits: deque[bool] = deque(maxlen=WINDOW)
        self._copy_hits: deque[bool] = deque(maxlen=WINDOW)
        self._level = 0.0
        self._has_recovered = True

    def play(self, events: list[Event]) -> tuple[list[BatchResult], list[Moment]]:
        """The pipeline's results for these events, and the moments worth telling."""
        results: list[BatchResult] = []
        moments: list[Moment] = []
        while events:
            into_era = self.n_events % self._era_length
            if self.n_events and not into_era:
                moments.append(self._begin_drift())
            room = self._era_length - into_era
            batch = events[:room]
            results.append(self.pipeline.process_events(batch))
            moments += self._follow(batch, results[-1])
            events = events[room:]
        self.moments += moments
        return results, moments

    def _begin_drift(self) -> Moment:
        model = model_from_bytes(self.pipeline.model.to_bytes(), self._settings)
        self._copy = Pipeline(replace(self._settings, freeze=True), model)
        self._copy_hits = self._hits.copy()
        self.before = self.lowest = _share(self._hits)
        self._has_recovered = False
        return Moment(self.n_events, "drift", DRIFT)

    def _follow(self, batch: list[Event], result: BatchResult) -> list[Moment]:
        """Every event has its label, so the scored rows are the batch's."""
        copy_hits = self._copy.process_events(batch).scored.hits if self._copy else []
        readings = dict(zip(result.reading_sources, result.readings, strict=True))
        alerts = {alert.source: alert for alert in result.alerts}
        moments = []
        for at, hit in enumerate(result.scored.hits):
            self.n_events += 1
            self._hits.append(hit)
            self._copy_hits += copy_hits[at : at + 1]
            if at in readings and (traces := readings[at].traces):
                self._level = max(trace.statistic / trace.threshold for trace in traces)
            if at in alerts:
                moments.append(Moment(self.n_events, "alarm", _describe(alerts[at])))
            if self.n_events % _POINT_EVERY == 0:
                moments += self._add_point()
        return moments

    def _add_point(self) -> list[Moment]:
        accuracy = _share(self._hits)
        frozen = _share(self._copy_hits) if self._copy else None
        self.points.append(AccuracyPoint(self.n_events, accuracy, frozen, self._level))
        if self.before is None or self._has_recovered:
            return []
        self.lowest = min(self.lowest, accuracy)
        since = (self.n_events - 1) % self._era_length + 1
        if since < WINDOW or accuracy < self.before - TOLERANCE:
            return []
        self._has_recovered = True
        if self.lowest >= self.before - TOLERANCE:
            return [Moment(self.n_events, "held", f"accuracy stayed at {accuracy:.0%}")]
        text = f"accuracy is back at {accuracy:.0%}, {since:,} events after the drift"
        return [Moment(self.n_events, "recovered", text)]


def _share(hits: deque[bool]) -> float:
    return sum(hits) / len(hits)


def _describe(alert: Alert) -> str:
    alarm = alert.alarm
    moved = ", ".join(alarm.features[:3] or map(str, alarm.classes[:3]))
    return SIGNAL_TITLES[alarm.signal] + (f"; moved: {moved}" if moved else "")
