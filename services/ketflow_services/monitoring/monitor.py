"""What `serve` and `demo` report to."""

import threading
import time
from dataclasses import replace

import msgspec
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Metric, ProcessCollector

from ketflow.backends.base import Usage
from ketflow_services.classifier.batch import Batch
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.scores import Scores
from ketflow_services.monitoring.activity import Activity, ModelFacts
from ketflow_services.monitoring.health import Health, State
from ketflow_services.monitoring.history import SPANS, History
from ketflow_services.monitoring.live import page_data, page_files
from ketflow_services.monitoring.metrics import Metrics

_POINT_SECONDS = min(step for _, step in SPANS.values())
_SPAN_AT = {f"/live/{span}.json": span for span in SPANS}


class Monitor:
    """Call `watch` and `record` between batches. Any thread may call the rest at any time."""

    def __init__(self, role: str = "all") -> None:
        self.role = role
        self.health = Health()
        self._lock = threading.Lock()
        self._activity = Activity()
        self._history = History()
        self._metrics = Metrics(role)
        self._pipeline: Pipeline | None = None
        self._usage_seen = Usage()
        self._scores: Scores | None = None
        self._next_point = 0.0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def watch(self, pipeline: Pipeline) -> None:
        """Follow this pipeline. Call again when its model has been replaced."""
        with self._lock:
            self._pipeline, self._usage_seen = pipeline, replace(pipeline.model.usage)
            self._read(pipeline)

    def record(self, batch: Batch) -> None:
        """Count a batch, once its outputs have been committed."""
        with self._lock:
            self._activity.add(batch)
            if self._pipeline is not None:
                self._read(self._pipeline)
        self.heartbeat()

    def observe_latency(self, seconds: ArrayLike) -> None:
        with self._lock:
            self._activity.latency.observe(seconds)

    def set_lag(self, records: int) -> None:
        self._activity.lag = records

    def set_state(self, state: State) -> None:
        with self._lock:
            self.health.state = state
            if state == "standby":
                self._pipeline = self._scores = None
                self._activity.forget_model()

    def heartbeat(self) -> None:
        """Say that the main loop is turning. This also keeps the charts moving on a quiet topic."""
        self.health.beat()
        if self.health.last_beat >= self._next_point:
            with self._lock:
                self._add_point()

    def collect(self) -> list[Metric]:
        with self._lock:
            return self._metrics.build(self._activity, self._latest_scores(), self.health)

    def resource(self, path: str) -> tuple[str, bytes] | None:
        if path not in _SPAN_AT:
            return page_files().get(path)
        with self._lock:
            self._add_point()
            data = page_data(self._activity, self._latest_scores())
            series = self._history.columns(_SPAN_AT[path], time.time())
        data |= {"role": self.role, "state": self.health.status, "series": series}
        return "application/json", msgspec.json.encode(data, enc_hook=float)

    def _read(self, pipeline: Pipeline) -> None:
        activity, model = self._activity, pipeline.model
        self._scores = None
        activity.pending = {"waiting": pipeline.waiting, "early": pipeline.early_labels}
        usage, seen = model.usage, self._usage_seen
        activity.usage.circuits += max(0, usage.circuits - seen.circuits)
        activity.usage.shots += max(0, usage.shots - seen.shots)
        seen.circuits, seen.shots = usage.circuits, usage.shots
        known = activity.model
        activity.model = ModelFacts(
            model.version,
            known.since if known and known.version == model.version else time.time(),
            pipeline.frozen,
            model.block_size if model.retrain == "always" and self.role != "scorer" else None,
            model.backend if isinstance(model.backend, str) else model.backend.name,
            model.circuit,
        )

    def _latest_scores(self) -> Scores:
        if self._scores is None:
            self._scores = self._pipeline.scores.summary() if self._pipeline else Scores()
        return self._scores

    def _add_point(self) -> None:
        self._next_point = time.monotonic() + _POINT_SECONDS
        activity, scores = self._activity, self._latest_scores()
        point = {
            "events": activity.records,
            "lag": activity.lag,
            "accuracy": scores.accuracy,
            "baseline": scores.baseline_accuracy,
        }
        self._history.add(time.time(), point | activity.peaks)
        activity.peaks = {}
