"""What every part of a running service shares, for as long as one connection lasts."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.durability import unsafe_topics
from ketflow_services.kafka.limits import TopicLimits, read_limits
from ketflow_services.kafka.port import Cluster, ConsumerRecord, Producer, RetriableError
from ketflow_services.kafka.registry import Registry
from ketflow_services.kafka.topics import ApplicationNames
from ketflow_services.logs import fields
from ketflow_services.monitoring.health import InstanceState
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.selfcheck.findings import Finding
from ketflow_services.serve.predict_process import PredictProcess
from ketflow_services.serve.problem_log import ProblemLog
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)


CHECK_SECONDS = 2
"""Between the self-checks that the log gets."""
_TOPIC_CHECK_SECONDS = 60


class RoleConflict(RetriableError):
    """Role `all` and scorers would both answer the events."""


class Stopped(Exception):
    """The service was asked to stop while it had nothing to save."""


class Every:
    """`due` is true at most once in each period."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = time.monotonic() + seconds

    def due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + self._seconds
        return True


@dataclass
class ServiceContext:
    settings: Settings
    names: ApplicationNames
    cluster: Cluster
    telemetry: Telemetry
    stop: threading.Event
    instance: str
    """Unique to this run of the service, and the same with each of its connections."""
    predictor: PredictProcess | None = None
    problem_log: ProblemLog = field(default_factory=ProblemLog)
    is_computing: bool = False
    as_output: Callable[[bytes], bytes] | None = None
    """Turns a prediction into the output's format, where that is not JSON."""
    _has_unoffered_model: bool = False
    _review: Every = field(default_factory=lambda: Every(CHECK_SECONDS))
    _topic_check: Every = field(default_factory=lambda: Every(_TOPIC_CHECK_SECONDS))
    _probe: Every = field(default_factory=lambda: Every(2))

    @cached_property
    def limits(self) -> dict[str, TopicLimits]:
        """Of the topics that answers go to."""
        return {topic: read_limits(self.cluster, topic) for topic in self.names.outputs}

    @cached_property
    def registry(self) -> Registry | None:
        return Registry(self.settings) if self.settings.schema_registry else None

    def producer(self, transactional_id: str) -> Producer:
        smallest = min(each.max_bytes for each in self.limits.values())
        return self.cluster.producer(transactional_id, smallest)

    def offer(self, model: HybridQuantumClassifier) -> None:
        """Let /predict answer with this model as it is now, which must be as it was committed."""
        if self.predictor:
            self.predictor.offer(model.serving_copy())

    def enter(self, state: InstanceState) -> None:
        if self.predictor and state == "standby":
            self.predictor.withdraw()
        if self.telemetry.health.state != state:
            log.info(state.replace("_", " "), extra=fields(state=state))
            self.telemetry.set_state(state)

    def heartbeat(self) -> None:
        """Report liveness, and now and then log what the self-check finds."""
        self.telemetry.heartbeat()
        if self._review.due():
            if self._topic_check.due():
                with suppress(RetriableError):  # Whether Kafka has gone is for the loop to find.
                    self.check_topics()
            self.problem_log.update(self.telemetry.findings())

    def check_topics(self) -> None:
        probe_id = f"{self.settings.application_id}-check"
        faults = [
            Finding(
                "unsafe_topics",
                f"a broker failure can lose or repeat records of topic {topic}: {cause}",
                remedy,
                subject=f"{topic}: {cause}",
            )
            for topic, cause, remedy in unsafe_topics(self.cluster, self.names.topics, probe_id)
        ]
        self.telemetry.set_topic_faults(faults)

    def on_wait(self) -> None:
        """Call this all through a wait: it reports liveness, and ends the wait on a signal."""
        self.heartbeat()
        if self.stop.is_set():
            raise Stopped

    def sleep(self, seconds: float) -> None:
        """Wait a moment, and notice a broker that has gone meanwhile."""
        self.stop.wait(seconds)
        self.on_wait()
        if self._probe.due():
            self.cluster.partition_count(self.names.control)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """A training may outlast the liveness check, so the membership's thread reports for it."""
        self.is_computing = True
        try:
            yield
        finally:
            self.is_computing = False

    def reporter(
        self,
        records: Sequence[ConsumerRecord],
        batch: BatchResult,
        model: HybridQuantumClassifier | None,
    ) -> Callable[[], None]:
        """To be called once the batch is committed, and for an empty one too.

        /predict then gets the model as it is now, unless it is too soon, since a copy takes time.
        """
        copy = None
        self._has_unoffered_model |= bool(records)
        if model and self._has_unoffered_model and self.predictor and self.predictor.wants_model:
            copy, self._has_unoffered_model = model.serving_copy(), False
        return partial(self._report, records, batch, copy)

    def _report(
        self,
        records: Sequence[ConsumerRecord],
        batch: BatchResult,
        serving_copy: HybridQuantumClassifier | None,
    ) -> None:
        if serving_copy and self.predictor:
            self.predictor.offer(serving_copy)
        if not records:
            return
        self.telemetry.record(batch)
        written = np.array([records[i].timestamp for i in batch.predictions.sources], float)
        self.telemetry.observe_latency(time.time() - written[written > 0] / 1000)
        for alert in batch.alerts:
            about = fields(signal=alert.alarm.signal, features=alert.alarm.features[:5])
            log.warning("drift", extra=about)
        for training in batch.trainings:
            if training.failure:
                log.warning("training failed", extra=fields(cause=training.failure))
        if batch.dead_letters:
            first = batch.dead_letters[0]
            place = f"{first.record.topic}[{first.record.partition}]@{first.record.offset}"
            about = fields(count=len(batch.dead_letters), first=place, reason=first.reason)
            log.warning("dead letters", extra=about)
