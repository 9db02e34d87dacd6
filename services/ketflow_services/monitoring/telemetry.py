"""Collects what `serve` and `demo` report, for the metrics, health checks and live page."""

import threading
import time
from dataclasses import replace
from operator import attrgetter

import msgspec
from numpy.typing import ArrayLike
from prometheus_client import Metric

from ketflow.backends.base import Usage
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import BatchResult
from ketflow_services.monitoring.activity import Activity, ModelStatus
from ketflow_services.monitoring.health import Health, InstanceState
from ketflow_services.monitoring.history import TIME_RANGES, History
from ketflow_services.monitoring.live_page import page_data, page_files
from ketflow_services.monitoring.metrics import Metrics, registry_of
from ketflow_services.monitoring.status import Status
from ketflow_services.scoring.live import Scores
from ketflow_services.selfcheck.findings import Finding

_POINT_SECONDS = min(step for _, step in TIME_RANGES.values())
# A role conflict is raised again at every try, and the instance may stand by in between.
_FAULT_SECONDS = 30
_RANGE_AT = {f"/live/{name}.json": name for name in TIME_RANGES}


class Telemetry:
    """Any thread may call any method. HTTP requests come on threads of their own."""

    def __init__(self, role: str = "all") -> None:
        self.role = role
        self.health = Health()
        self._lock = threading.Lock()
        self._activity = Activity()
        self._history = History()
        self._metrics = Metrics(role)
        self._pipeline: Pipeline | None = None
        self._usage = self._usage_seen = Usage()
        self._scores = Scores()
        self._scores_are_old = False
        self._status: Status | None = None
        self._fault: Finding | None = None
        self._fault_time = 0.0
        self._topic_faults: list[Finding] = []
        self._next_point = 0.0
        self.registry = registry_of(self)

    def watch(self, pipeline: Pipeline) -> None:
        """Follow this pipeline. Call again when its model has been replaced."""
        with self._lock:
            self._count_usage()
            self._pipeline, self._usage = pipeline, pipeline.model.usage
            self._usage_seen = replace(self._usage)
            self._scores_are_old, self._status = True, None

    def record(self, batch: BatchResult) -> None:
        """Count a batch, once its outputs have been committed."""
        with self._lock:
            self._activity.add(batch)
            self._scores_are_old, self._status, self._fault = True, None, None
        self.heartbeat()

    def observe_latency(self, seconds: ArrayLike) -> None:
        """Take a batch's latencies, as a list or an array that will not be changed later."""
        with self._lock:
            self._activity.latency.uncounted.append(seconds)

    def set_lag(self, records: int) -> None:
        self._activity.lag = records

    def set_state(self, state: InstanceState) -> None:
        with self._lock:
            self.health.state = state
            kind = self._fault.kind if self._fault else None
            # A backend's failure stands until a batch has been answered.
            if kind == "disconnected" or (kind == "role_conflict" and state == "active"):
                self._fault = None
            if state == "standby":
                self._pipeline, self._scores, self._status = None, Scores(), None
                self._activity.forget_model()

    def interrupt(self, fault: Finding) -> None:
        """Report why the service has to start again."""
        with self._lock:
            self.health.state = "disconnected" if fault.kind == "disconnected" else "blocked"
            self._fault, self._fault_time = fault, time.monotonic()

    def set_topic_faults(self, faults: list[Finding]) -> None:
        self._topic_faults = faults

    def findings(self) -> list[Finding]:
        """The self-check's, gravest first."""
        with self._lock:
            return self._current_status().findings

    def heartbeat(self) -> None:
        """Report that the main loop is running. This also extends the charts on a quiet topic."""
        self.health.beat()
        if self.health.last_beat >= self._next_point:
            with self._lock:
                self._update()

    def collect(self) -> list[Metric]:
        with self._lock:
            self._update()
            return self._metrics.build(self._activity, self._current_status(), self.health)

    def resource(self, path: str) -> tuple[str, bytes] | None:
        if path not in _RANGE_AT:
            return page_files().get(path)
        with self._lock:
            self._update()
            data = page_data(self._activity, self._current_status())
            series = self._history.columns(_RANGE_AT[path], time.time())
        data |= {"role": self.role, "state": self.health.status, "series": series}
        return "application/json", msgspec.json.encode(data, enc_hook=float)

    def _current_status(self) -> Status:
        if self._status is None:
            self._status = Status.of(self._pipeline, self._activity.recent)
        if self.health.state == "standby" and time.monotonic() > self._fault_time + _FAULT_SECONDS:
            self._fault = None
        findings = [*filter(None, [self._fault]), *self._status.findings, *self._topic_faults]
        findings.sort(key=attrgetter("rank"))
        return replace(self._status, scores=self._scores, findings=findings)

    def _update(self) -> None:
        """Bring the activity up to date, and give the charts a point."""
        activity = self._activity
        activity.flush()
        self._count_usage()
        if self._pipeline:
            self._read(self._pipeline)
        point = {
            "events": activity.events,
            "lag": activity.lag,
            "accuracy": self._scores.accuracy,
            "baseline": self._scores.baseline_accuracy,
        }
        self._history.add(time.time(), point | activity.take_peaks())
        self._next_point = time.monotonic() + _POINT_SECONDS

    def _count_usage(self) -> None:
        """A restored model brings a count from before this process, so only the rise is taken."""
        total, before, now = self._activity.usage, self._usage_seen, replace(self._usage)
        total.circuits += max(0, now.circuits - before.circuits)
        total.shots += max(0, now.shots - before.shots)
        self._usage_seen = now

    def _read(self, pipeline: Pipeline) -> None:
        activity, model = self._activity, pipeline.model
        if self._scores_are_old:
            self._scores, self._scores_are_old = pipeline.scores.summary(), False
        activity.pending = {"waiting": pipeline.waiting, "early": pipeline.early_labels}
        activity.pending_bytes = pipeline.join.waiting.table.totals.n_bytes
        activity.pending_fullness = pipeline.join.waiting.fullness
        known, version = activity.model, model.version
        trains_by_count = model.retrain == "always" and self.role != "scorer"
        activity.model = ModelStatus(
            version=version,
            since=known.since if known and known.version == version else time.time(),
            frozen=pipeline.frozen,
            training_interval=model.block_size if trains_by_count else None,
            backend=model.backend if isinstance(model.backend, str) else model.backend.name,
            circuit=model.circuit,
        )
