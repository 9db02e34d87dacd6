"""Checks a stream for drift, a block at a time, within a budget of false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Backend
from ketflow.data.table import Table
from ketflow.data.values import Label
from ketflow.drift.centroids import LEVELS, measure_levels
from ketflow.drift.class_shares import ClassShareDetector
from ketflow.drift.features import FeatureDetector
from ketflow.drift.finding import Finding
from ketflow.drift.loss import LossDetector
from ketflow.drift.reading import Alarm, Reading, Signal, Trace
from ketflow.drift.windows import Window, complete_window
from ketflow.errors import InputError
from ketflow.saved.container import require

# Shares of the threshold: under the first no feature has moved, and over the second one is named.
_UNMOVED = 0.35
_NAMED = 0.6
_RECENT_WINDOWS = 4
_RECENT_CELLS = 1 << 20


@dataclass
class BlockMonitor:
    """Raises, on a stream that does not drift, at most `false_alarm_rate` alarms per block."""

    false_alarm_rate: float = 0.001
    n_rows: int = 0
    levels: Floats = field(default_factory=lambda: np.zeros(LEVELS, np.float32))
    """The SWAP tests' results. They are reused, so their shot noise is not taken for drift."""
    measured_on: tuple[str, int | None] | None = None
    labelled: FeatureDetector = field(default_factory=FeatureDetector)
    unlabelled: FeatureDetector = field(default_factory=FeatureDetector)
    class_shares: ClassShareDetector = field(default_factory=ClassShareDetector)
    loss: LossDetector = field(default_factory=LossDetector)
    waiting_labelled: list[Window] = field(default_factory=list)
    waiting_unlabelled: list[Window] = field(default_factory=list)
    reset_deferred: bool = False
    """After an alarm in which no feature moved, the old centroids test one more window."""
    recent_labelled: list[Table] = field(default_factory=list)
    """The latest labelled windows: the baseline for the first unlabelled one."""

    def __post_init__(self) -> None:
        rate = self.false_alarm_rate
        if not isinstance(rate, float | int | np.floating) or not 0 < rate < 1:
            raise InputError(f"false_alarm_rate must be a number between 0 and 1, got {rate!r}")
        require(self.levels.shape == (LEVELS,), "the SWAP-test results are out of shape")
        require(all(map(len, self.recent_labelled)), "a remembered window is empty")

    def check(
        self,
        block: Table,
        backend: Backend,
        *,
        labels: Ints | None = None,
        losses: Doubles | None = None,
        classes: Sequence[Label] = (),
    ) -> Reading:
        """Check the next block, and start over with new centroids if it raises an alarm.

        `labels` index into `classes`. `losses` are the rows' log losses from before they were
        learned. A block too short to test waits for more, and its reading has no traces.
        """
        arrival = Window(
            block,
            np.zeros(len(block), np.int64) if labels is None else np.asarray(labels, np.int64),
            np.full(len(block), np.nan) if losses is None else np.asarray(losses, np.float64),
        )
        self.measure_on(backend)
        self.n_rows += len(block)
        waiting = self.waiting_unlabelled if labels is None else self.waiting_labelled
        if (window := complete_window(waiting, arrival)) is None:
            return Reading(self.n_rows)
        budget = min(self.false_alarm_rate * window.n_blocks, 0.5)
        if labels is None:
            return self._reading(self._check_unlabelled(window.rows, budget), ())
        return self._reading(self._check_labelled(window, budget), classes)

    def measure_on(self, backend: Backend) -> None:
        """Run the SWAP tests, if this backend has not. No other step of a check can fail."""
        if self.measured_on != (backend.name, backend.shots):
            levels = measure_levels(backend)
            if not np.allclose(levels, self.levels, atol=1e-4):
                self.levels = levels
                self.labelled.reset()
                self.unlabelled.reset()
            self.measured_on = (backend.name, backend.shots)

    def _check_labelled(self, window: Window, budget: float) -> dict[Signal, Finding]:
        rows, labels = window.rows, window.labels
        features = self.labelled.update(rows, labels, self.levels, 0.4 * budget)
        if self.reset_deferred and not features.fired:
            self.labelled.reset()
            self.labelled.update(rows, labels, self.levels, 0.4 * budget, is_repeat=True)
        # Autocorrelated features make labels and errors so too, though less than themselves.
        inflation = self.labelled.typical_inflation**0.65
        shares = self.class_shares.update(labels, 0.2 * budget, inflation)
        findings: dict[Signal, Finding] = {"sse": features.joined(shares)}
        fired = features.fired or shares.fired
        if loss := self.loss.update(window.losses, labels, 0.4 * budget, inflation):
            findings["loss"] = loss
            fired |= loss.fired

        self.reset_deferred = fired and features.statistic < _UNMOVED * features.threshold
        if fired:
            if not self.reset_deferred:
                self.labelled.reset()
            # New values may yet make the model worse, and the loss needs its baseline to see that.
            if not _is_only_vocabulary(findings):
                self.class_shares.reset()
                self.loss.reset()
            self.recent_labelled.clear()
        elif not self.unlabelled.n_windows:
            kept = rows if _RECENT_WINDOWS * len(rows.keys) <= _RECENT_CELLS else rows.compact()
            room = min(_RECENT_WINDOWS, _RECENT_CELLS // max(len(kept.keys), 1))
            self.recent_labelled = [*self.recent_labelled, kept][-room:] if room else []
        return findings

    def _check_unlabelled(self, window: Table, budget: float) -> dict[Signal, Finding]:
        for rows in (*self.recent_labelled, window):
            one_class = np.zeros(len(rows), np.int64)
            finding = self.unlabelled.update(rows, one_class, self.levels, budget)
            if finding.fired:
                self.unlabelled.reset()
        self.recent_labelled.clear()
        return {"unlabelled_sse": finding}

    def _reading(self, findings: dict[Signal, Finding], classes: Sequence[Label]) -> Reading:
        traces = tuple(
            Trace(signal, each.value, each.statistic, each.threshold)
            for signal, each in findings.items()
            if each.value is not None
        )
        movers = next(iter(findings.values())).movers
        for signal, each in findings.items():
            if each.fired:
                features = tuple(name for name, share in movers if share > _NAMED)
                named = tuple(classes[label] for label in each.labels if label < len(classes))
                alarm = Alarm(self.n_rows, signal, each.statistic, each.threshold, features, named)
                return Reading(self.n_rows, traces, movers, alarm, _is_only_vocabulary(findings))
        return Reading(self.n_rows, traces, movers)


def _is_only_vocabulary(findings: dict[Signal, Finding]) -> bool:
    return all(each.only_vocabulary for each in findings.values() if each.fired)
