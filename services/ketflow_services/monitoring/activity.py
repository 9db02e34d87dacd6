"""What has happened so far, in plain numbers. The metrics and the live page both read this.

A batch may hold a single event, so `add` does as little as it can, and `flush` does the rest for
many batches at once.
"""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ketflow.backends.base import Usage
from ketflow.circuits.circuit import Circuit
from ketflow.drift.reading import Reading, Signal, Trace
from ketflow.learning.outcome import Training
from ketflow_services.classifier.names import shortened
from ketflow_services.classifier.results import BatchResult, n_events
from ketflow_services.scoring.verdicts import KEPT_ALARMS
from ketflow_services.selfcheck.recent import Recent

KEPT_DEAD_LETTERS = 20
_MAX_DETAIL_LENGTH = 200
_LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_TRAINING_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 120, 600, 3600)


class Durations:
    """A histogram that counts many values at once, which prometheus-client's does not."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = np.array([*bounds, np.inf])
        self.counts = np.zeros(len(self.bounds), dtype=np.int64)
        self.total = 0.0
        self.uncounted: list[ArrayLike] = []

    def flush(self) -> None:
        if self.uncounted:
            # A producer whose clock runs ahead makes a latency look negative.
            values = np.fmax(np.concatenate(self.uncounted), 0.0)
            self.counts += np.bincount(self.bounds.searchsorted(values), minlength=len(self.bounds))
            self.total += float(values.sum())
            self.uncounted = []


@dataclass(frozen=True)
class ModelStatus:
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
    recent: Recent = field(default_factory=Recent)
    events: int = 0
    last_event: float | None = None
    """When `flush` last found new events."""
    lag: int | None = None
    latency: Durations = field(default_factory=lambda: Durations(_LATENCY_BOUNDS))
    pending: dict[str, int] = field(default_factory=dict)
    pending_bytes: int | None = None
    pending_fullness: dict[str, float] = field(default_factory=dict)
    dead_letters: Counter[str] = field(default_factory=Counter)
    recent_dead_letters: deque[tuple[float, str, str]] = field(
        default_factory=lambda: deque(maxlen=KEPT_DEAD_LETTERS)
    )

    model: ModelStatus | None = None
    usage: Usage = field(default_factory=Usage)
    training: Durations = field(default_factory=lambda: Durations(_TRAINING_BOUNDS))
    retrains: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_ALARMS))
    """When the latest trainings that followed a drift ended."""
    training_failures: int = 0

    checked_blocks: int = 0
    traces: dict[Signal, Trace] = field(default_factory=dict)
    movers: tuple[tuple[str, float], ...] = ()
    alarms: Counter[Signal] = field(default_factory=Counter)
    last_alarm: dict[Signal, float] = field(default_factory=dict)
    alarm_times: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_ALARMS))
    alarm_movers: tuple[tuple[str, float], ...] = ()

    _peaks: dict[str, float] = field(default_factory=dict)

    def add(self, batch: BatchResult) -> None:
        self.recent.add(batch)
        if batch.dead_letters or batch.rejected:
            self._add_dead_letters(batch)
        for training in batch.trainings:
            self._add_training(training)
        for reading in batch.readings:
            self._add_reading(reading)

    def flush(self) -> None:
        """Do the work that `add` has deferred. Call this before reading."""
        self.latency.flush()
        self.training.flush()
        if (events := n_events(self.recent.counts)) != self.events:
            self.events, self.last_event = events, time.time()

    def take_peaks(self) -> dict[str, float]:
        """Each signal's highest share of its threshold since the last call, or else its latest."""
        peaks, self._peaks = self._peaks, {}
        return {signal: peaks.get(signal, _share(trace)) for signal, trace in self.traces.items()}

    def _add_dead_letters(self, batch: BatchResult) -> None:
        now, written = time.time(), batch.dead_letters
        self.dead_letters.update(letter.reason for letter in written)
        labels = [letter for letter in written if letter.reason == "too_many_classes"]
        for letter in (labels + batch.rejected)[-KEPT_DEAD_LETTERS:]:
            detail = shortened(letter.detail, _MAX_DETAIL_LENGTH)
            self.recent_dead_letters.append((now, letter.reason, detail))

    def _add_training(self, training: Training) -> None:
        self.training.uncounted.append([training.seconds])
        if training.failure is not None:
            self.training_failures += 1
        elif training.after_drift:
            self.retrains.append(time.time())

    def _add_reading(self, reading: Reading) -> None:
        self.checked_blocks += 1
        self.movers = reading.movers
        if alarm := reading.alarm:
            self.alarms[alarm.signal] += 1
            self.last_alarm[alarm.signal] = now = time.time()
            self.alarm_times.append(now)
            self.alarm_movers = reading.movers
        for trace in reading.traces:
            self.traces[trace.signal] = trace
            self._peaks[trace.signal] = max(_share(trace), self._peaks.get(trace.signal, 0.0))

    def forget_model(self) -> None:
        """Another instance has taken over, so what describes the present is no longer true."""
        self.model = self.lag = None
        self.pending_bytes, self.pending_fullness = None, {}
        self.pending, self.traces, self.movers = {}, {}, ()


def _share(trace: Trace) -> float:
    return trace.statistic / trace.threshold
