"""Checks a stream for drift, a block at a time, within a budget of false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Backend
from ketflow.data.table import Table
from ketflow.data.values import Label
from ketflow.drift.centroids import LEVELS, measure_levels
from ketflow.drift.features import FeatureWatch
from ketflow.drift.finding import Finding
from ketflow.drift.loss import LossWatch
from ketflow.drift.mix import MixWatch
from ketflow.drift.reading import Alarm, Reading, Signal, Trace
from ketflow.drift.windows import Gatherer, Window
from ketflow.errors import InputError
from ketflow.saved.container import require

_CALM = 0.35
_PRIMER_WINDOWS = 4
_PRIMER_CELLS = 1 << 20


@dataclass
class BlockMonitor:
    """Raises, on a stream that does not drift, at most `false_alarm_rate` alarms per block."""

    false_alarm_rate: float = 0.001
    n_rows: int = 0
    levels: Floats = field(default_factory=lambda: np.zeros(LEVELS, np.float32))
    """The SWAP tests' results. They are reused, so their shot noise cannot pass for drift."""
    measured_on: tuple[str, int | None] | None = None
    labelled: FeatureWatch = field(default_factory=FeatureWatch)
    unlabelled: FeatureWatch = field(default_factory=FeatureWatch)
    mix: MixWatch = field(default_factory=MixWatch)
    loss: LossWatch = field(default_factory=LossWatch)
    labelled_rows: Gatherer = field(default_factory=Gatherer)
    unlabelled_rows: Gatherer = field(default_factory=Gatherer)
    last_look: bool = False
    """After an alarm in which no feature moved, the old centroids judge one more window."""
    primer: list[Window] = field(default_factory=list)
    """The latest labelled windows: the baseline for the first unlabelled one."""

    def __post_init__(self) -> None:
        rate = self.false_alarm_rate
        if not isinstance(rate, float | int | np.floating) or not 0 < rate < 1:
            raise InputError(f"false_alarm_rate must be a number between 0 and 1, got {rate!r}")
        require(self.levels.shape == (LEVELS,), "the SWAP-test results are out of shape")
        require(all(len(each.labels) for each in self.primer), "a remembered window is empty")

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
        window = (self.unlabelled_rows if labels is None else self.labelled_rows).add(arrival)
        if window is None:
            return Reading(self.n_rows)
        if labels is None:
            return self._reading(self._check_unlabelled(window), ())
        return self._reading(self._check_labelled(window), classes)

    def measure_on(self, backend: Backend) -> None:
        """Run the SWAP tests, if this backend has not. No other step of a check can fail."""
        if self.measured_on != (backend.name, backend.shots):
            levels = measure_levels(backend)
            if not np.allclose(levels, self.levels, atol=1e-4):
                self.levels = levels
                self.labelled.rebase()
                self.unlabelled.rebase()
            self.measured_on = (backend.name, backend.shots)

    def _check_labelled(self, window: Window) -> dict[Signal, Finding]:
        budget = self._budget(window)
        features = self._check_features(window, 0.4 * budget)
        # Slow features make labels and errors come in spells, though less so than themselves.
        inflation = self.labelled.typical_inflation**0.65
        mix = self.mix.update(window.labels, 0.2 * budget, inflation)
        findings: dict[Signal, Finding] = {"sse": features.joined(mix)}
        if not np.isnan(window.losses).all():
            findings["loss"] = self.loss.update(
                window.losses, window.labels, 0.4 * budget, inflation
            )
        if any(finding.fired for finding in findings.values()):
            self.last_look = features.statistic < _CALM * features.threshold
            if not self.last_look:
                self.labelled.rebase()
            self.mix.rebase()
            self.loss.rebase()
            self.primer.clear()
        elif not self.unlabelled.n_windows:
            room = min(_PRIMER_WINDOWS, _PRIMER_CELLS // max(window.rows.values.size, 1))
            self.primer = [*self.primer, window.copy()][-room:] if room else []
        return findings

    def _check_features(self, window: Window, budget: float) -> Finding:
        finding = self.labelled.update(window.rows, window.labels, self.levels, budget)
        if self.last_look and not finding.fired:
            self.labelled.rebase()
            self.labelled.update(window.rows, window.labels, self.levels, budget)
        self.last_look = False
        return finding

    def _check_unlabelled(self, window: Window) -> dict[Signal, Finding]:
        for each in (*self.primer, window):
            one_class = np.zeros_like(each.labels)
            finding = self.unlabelled.update(each.rows, one_class, self.levels, self._budget(each))
            if finding.fired:
                self.unlabelled.rebase()
        self.primer.clear()
        return {"unlabelled_sse": finding}

    def _budget(self, window: Window) -> float:
        return min(self.false_alarm_rate * window.n_blocks, 0.5)

    def _reading(self, findings: dict[Signal, Finding], classes: Sequence[Label]) -> Reading:
        traces = tuple(
            Trace(signal, each.value, each.statistic, each.threshold)
            for signal, each in findings.items()
            if each.value is not None
        )
        movers = next(iter(findings.values())).movers
        for signal, each in findings.items():
            if each.fired:
                features = tuple(name for name, share in movers if share > 0.6)
                named = tuple(classes[label] for label in each.labels if label < len(classes))
                alarm = Alarm(self.n_rows, signal, each.statistic, each.threshold, features, named)
                return Reading(self.n_rows, traces, movers, alarm)
        return Reading(self.n_rows, traces, movers)
