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
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.results import RECORD_OUTCOMES, BatchResult, Counts
from ketflow_services.monitoring.episodes import KEPT_ALARMS, EpisodeTracker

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
    counts: Counts = field(default_factory=Counter)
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
    tracker: EpisodeTracker = field(default_factory=EpisodeTracker)

    _peaks: dict[str, float] = field(default_factory=dict)
    _hits: bytearray = field(default_factory=bytearray)
    """A byte for each label that `tracker` has yet to see: 1 if it was predicted."""

    @property
    def records(self) -> int:
        return _records(self.counts)

    def add(self, batch: BatchResult) -> None:
        counts = self.counts
        for pair, n in batch.counts.items():
            counts[pair] += n
        self._hits.extend(batch.scored.hits)
        if batch.dead_letters:
            self._add_dead_letters(batch.dead_letters)
        for training in batch.trainings:
            self._add_training(training)
        for reading in batch.readings:
            self._add_reading(reading)
        if batch.alerts:
            self._add_alarms(batch)

    def flush(self) -> None:
        """Do the work that `add` has deferred. Call this before reading."""
        self.latency.flush()
        self.training.flush()
        self._score_all_but(0)

    def take_peaks(self) -> dict[str, float]:
        """Each signal's highest share of its threshold since the last call, or else its latest."""
        peaks, self._peaks = self._peaks, {}
        return {signal: peaks.get(signal, _share(trace)) for signal, trace in self.traces.items()}

    def _add_dead_letters(self, letters: list[DeadLetter]) -> None:
        now = time.time()
        self.dead_letters.update(letter.reason for letter in letters)
        for letter in letters[-KEPT_DEAD_LETTERS:]:
            detail = encodable(letter.detail, _MAX_DETAIL_LENGTH)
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
        for trace in reading.traces:
            self.traces[trace.signal] = trace
            self._peaks[trace.signal] = max(_share(trace), self._peaks.get(trace.signal, 0.0))

    def _add_alarms(self, batch: BatchResult) -> None:
        now, records, labels = time.time(), _records(batch.counts), len(batch.scored.truths)
        alarming = (reading for reading in batch.readings if reading.alarm)
        for alert, reading in zip(batch.alerts, alarming, strict=True):
            # Labels are taken to lie evenly among the batch's records.
            self._score_all_but(labels - labels * (alert.source + 1) // records)
            self.tracker.alarm(now, alert.alarm, reading.movers)
            self.alarms[alert.alarm.signal] += 1
            self.last_alarm[alert.alarm.signal] = now

    def _score_all_but(self, latest: int) -> None:
        count = len(self._hits) - latest
        self.tracker.score(bytes(self._hits[:count]))
        del self._hits[:count]

    def forget_model(self) -> None:
        """Another instance has taken over, so what describes the present is no longer true."""
        self.model = self.lag = None
        self.pending_bytes, self.pending_fullness = None, {}
        self.pending, self.traces, self.movers = {}, {}, ()


def encodable(text: str, length: int = 120) -> str:
    """A user's text, cut to a length. Half a surrogate pair has no UTF-8 form, and is replaced."""
    return text[:length].encode(errors="replace").decode()


def _share(trace: Trace) -> float:
    return trace.statistic / trace.threshold


def _records(counts: Counts) -> int:
    return sum(counts[pair] for pair in RECORD_OUTCOMES)
