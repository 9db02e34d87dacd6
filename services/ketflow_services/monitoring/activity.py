"""What has happened so far, in plain numbers. The metrics and the live page both read this.

Recording a batch only adds to these. Whatever costs more is left to the moment that they are read.
"""

import operator
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ketflow.backends.base import Usage
from ketflow.circuits.circuit import Circuit
from ketflow.drift.reading import Reading, Signal, Trace
from ketflow_services.classifier.batch import RECORD_OUTCOMES, Batch, Counts
from ketflow_services.monitoring.recovery import KEPT_ALARMS, Recovery

KEPT_DEAD_LETTERS = 20
_MAX_DETAIL_LENGTH = 200
_LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_TRAINING_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 120, 600, 3600)


class Durations:
    """A histogram that takes a whole batch at once, which prometheus-client's does not."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = np.array([*bounds, np.inf])
        self.counts = np.zeros(len(self.bounds), dtype=np.int64)
        self.total = 0.0

    def observe(self, seconds: ArrayLike) -> None:
        # A producer whose clock runs ahead makes a latency look negative.
        values = np.fmax(seconds, 0.0)
        self.counts += np.bincount(self.bounds.searchsorted(values), minlength=len(self.bounds))
        self.total += float(values.sum())


@dataclass(frozen=True)
class ModelFacts:
    version: int
    since: float
    """When this process first held this version."""
    frozen: bool
    training_interval: int | None
    """Labels between trainings, where they come by count."""
    backend: str
    circuit: Circuit


@dataclass
class Activity:
    records: int = 0
    counts: Counts = field(default_factory=Counter)
    lag: int | None = None
    latency: Durations = field(default_factory=lambda: Durations(_LATENCY_BOUNDS))
    pending: dict[str, int] = field(default_factory=dict)
    dead_letters: Counter[str] = field(default_factory=Counter)
    recent_dead_letters: deque[tuple[float, str, str]] = field(
        default_factory=lambda: deque(maxlen=KEPT_DEAD_LETTERS)
    )

    model: ModelFacts | None = None
    usage: Usage = field(default_factory=Usage)
    training: Durations = field(default_factory=lambda: Durations(_TRAINING_BOUNDS))
    retrains: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_ALARMS))
    """When the latest trainings that followed a drift ended."""
    training_failures: int = 0

    checked_blocks: int = 0
    traces: dict[Signal, Trace] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    """Each signal's highest share of its threshold since the charts last took a point."""
    movers: tuple[tuple[str, float], ...] = ()
    alarms: Counter[Signal] = field(default_factory=Counter)
    last_alarm: dict[Signal, float] = field(default_factory=dict)
    recovery: Recovery = field(default_factory=Recovery)

    def add(self, batch: Batch) -> None:
        now = time.time()
        records = sum(n for pair, n in batch.counts.items() if pair in RECORD_OUTCOMES)
        self.records += records
        self.counts.update(batch.counts)
        if batch.dead_letters:
            self.dead_letters.update(letter.reason for letter in batch.dead_letters)
            for letter in batch.dead_letters[-KEPT_DEAD_LETTERS:]:
                detail = letter.detail[:_MAX_DETAIL_LENGTH]
                self.recent_dead_letters.append((now, letter.reason, detail))
        if batch.trainings:
            self.training.observe([training.seconds for training in batch.trainings])
            for training in batch.trainings:
                if training.failure is not None:
                    self.training_failures += 1
                elif training.after_drift:
                    self.retrains.append(now)
        for reading in batch.readings:
            self._add_reading(reading)
        self._follow_alarms(now, batch, records)

    def _add_reading(self, reading: Reading) -> None:
        self.checked_blocks += 1
        self.movers = reading.movers
        for trace in reading.traces:
            self.traces[trace.signal] = trace
            share = trace.statistic / trace.threshold
            self.peaks[trace.signal] = max(share, self.peaks.get(trace.signal, 0.0))

    def _follow_alarms(self, now: float, batch: Batch, records: int) -> None:
        hits = bytes(map(operator.eq, batch.scored.truths, batch.scored.predicted))
        alarming = (reading for reading in batch.readings if reading.alarm)
        done = 0
        for alert, reading in zip(batch.alerts, alarming, strict=True):
            # Labels are taken to lie evenly among the batch's records.
            before = len(hits) * (alert.source + 1) // records
            self.recovery.score(hits[done:before])
            done = before
            self.recovery.alarm(now, alert.alarm, reading.movers)
            self.alarms[alert.alarm.signal] += 1
            self.last_alarm[alert.alarm.signal] = now
        self.recovery.score(hits[done:])

    def forget_model(self) -> None:
        """Another instance has taken over, so what describes the present is no longer true."""
        self.model = self.lag = None
        self.pending, self.traces, self.movers = {}, {}, ()
