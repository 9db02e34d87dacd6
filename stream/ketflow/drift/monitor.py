"""The drift monitor on its own, beside any model."""

import math
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from river import base

from ketflow.backends.base import Backend
from ketflow.backends.registry import make_backend
from ketflow.backends.saved import SavedBackend
from ketflow.checks import whole_number
from ketflow.data.buffer import RowBuffer
from ketflow.data.classes import Classes
from ketflow.data.frames import label_list
from ketflow.data.rows import Row, Rows, read_row, read_rows
from ketflow.data.table import Table
from ketflow.drift.blocks import BlockMonitor
from ketflow.drift.predictions import log_loss, prediction_list
from ketflow.drift.reading import Alarm, Reading
from ketflow.errors import InputError
from ketflow.learning.learner import MAX_BLOCK_SIZE, MAX_CLASSES
from ketflow.saved.container import Format, PathLike, require


@dataclass
class _State:
    monitor: BlockMonitor
    labelled: RowBuffer
    unlabelled: RowBuffer
    backend: str
    shots: int | None
    seed: int
    classes: Classes = field(default_factory=Classes)
    labels: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    n_alarms: int = 0

    def __post_init__(self) -> None:
        require(
            len(self.labels) == len(self.losses) == self.labelled.n_rows
            and self.labelled.capacity == self.unlabelled.capacity
            and min(self.labelled.room, self.unlabelled.room) > 0
            and all(0 <= label < len(self.classes.labels) for label in self.labels),
            "the monitor's open blocks are out of shape",
        )


_FORMAT = Format("drift monitor", 1, _State)


class DriftMonitor(base.DriftDetector):
    """Watches rows, and their labels and predictions where there are any, for drift.

    Parameters
    ----------
    block_size
        Rows between checks. Labelled and unlabelled rows fill separate blocks.
    false_alarm_rate
        The false alarms allowed per block.
    backend, shots, seed
        Where and how the SWAP tests run, as for `HybridQuantumClassifier`.

    Attributes
    ----------
    alarm
        The alarm that the last update raised, if it did.
    reading
        The latest check, with each signal's statistic and threshold.

    Examples
    --------
    >>> import random
    >>> rng = random.Random(0)
    >>> monitor = DriftMonitor()
    >>> for step in range(3000):
    ...     monitor.update({"speed": rng.gauss(0, 1), "heat": rng.gauss(step >= 2000, 1)})
    ...     if monitor.drift_detected:
    ...         print(monitor.alarm.row, monitor.alarm.signal, monitor.alarm.features)
    2200 unlabelled_sse ('heat',)

    """

    def __init__(
        self,
        block_size: int = 200,
        false_alarm_rate: float = 0.001,
        backend: str | Backend = "native",
        shots: int | None = None,
        seed: int | None = 0,
    ) -> None:
        super().__init__()
        self.block_size = block_size = whole_number("block_size", block_size, 1, MAX_BLOCK_SIZE)
        self.false_alarm_rate = false_alarm_rate
        self.backend = backend
        self.shots = shots
        self.seed = seed
        self.alarm: Alarm | None = None
        self.reading: Reading | None = None
        seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
        self._runner = runner = make_backend(backend, shots=shots, seed=seed)
        blocks = RowBuffer(block_size), RowBuffer(block_size)
        self._state = _State(
            BlockMonitor(false_alarm_rate), *blocks, runner.name, runner.shots, seed
        )

    def update(self, x: Row | float, y: Any = None, y_pred: Any = None) -> None:
        """Watch a row, or a single number as River's detectors do.

        `y_pred` is what the model said before it learned the row: a label or, better, the
        dictionary from `predict_proba_one`.
        """
        row = read_row(x if isinstance(x, Collection) and not isinstance(x, str) else {"x": x})
        label, state = self._state.classes.find(y), self._state
        if label < 0 and y is not None:
            self.update_many(row, [y], [y_pred])
            return
        loss = log_loss(y, y_pred)
        self._start_update()
        if label < 0:
            state.unlabelled.append(row)
        else:
            self._buffer_labelled(row, [label], [loss])
        self._check_full_block()

    def update_many(self, X: Rows, y: Any = None, y_pred: Any = None) -> list[Alarm]:
        """The same as `update` on each row. Returns the alarms; on bad input nothing changes.

        `y_pred` is a series of labels, a frame from `predict_proba_many`, or a list of either.
        """
        tables, state = read_rows(X), self._state
        n_rows = sum(map(len, tables))
        truths = [None] * n_rows if y is None else label_list(y)
        predictions = [None] * n_rows if y_pred is None else prediction_list(y_pred)
        if not n_rows == len(truths) == len(predictions):
            raise InputError(
                f"there are {n_rows} rows, {len(truths)} labels and {len(predictions)} predictions"
            )
        labels, newcomers, refused = state.classes.number(truths, MAX_CLASSES)
        for reason in refused.values():
            raise InputError(reason)
        losses = np.full(n_rows, math.nan)
        if y_pred is not None:
            losses[:] = list(map(log_loss, truths, predictions))
        self._start_update()
        for label in newcomers.values():
            state.classes.add(label)

        alarms, at = [], 0
        for table in tables:
            while len(table):
                # Short enough that a block can fill only on the last row.
                known = labels[at : at + min(len(table), 2 * self.block_size)] >= 0
                fills = (known.cumsum() == state.labelled.room) | (
                    (~known).cumsum() == state.unlabelled.room
                )
                size = int(fills.argmax()) + 1 if fills.any() else len(known)
                known, values, rows = known[:size], table.values[:size], slice(at, at + size)
                if not known.all():
                    state.unlabelled.append(Table(table.columns, values[~known]))
                if known.any():
                    self._buffer_labelled(
                        Table(table.columns, values[known]),
                        labels[rows][known].tolist(),
                        losses[rows][known].tolist(),
                    )
                if alarm := self._check_full_block():
                    alarms.append(alarm)
                table, at = table[size:], at + size
        return alarms

    def n_drifts_detected(self) -> int:
        return self._state.n_alarms

    def save(self, path: PathLike) -> None:
        """Write the whole state. The file appears whole or not at all."""
        _FORMAT.save(self._state, path)

    @classmethod
    def load(cls, path: PathLike, backend: str | Backend | None = None) -> Self:
        """Open a saved monitor, on its own backend unless another is given."""
        state = _FORMAT.load(path, _State)
        runner = SavedBackend(state.backend, state.shots).reopen(backend, state.seed)
        size, rate = state.labelled.capacity, state.monitor.false_alarm_rate
        monitor = cls(size, rate, runner, runner.shots, state.seed)
        state.backend, state.shots = runner.name, runner.shots
        monitor._state = state
        return monitor

    def _start_update(self) -> None:
        self.alarm, self._drift_detected = None, False
        # Now, not when a block is full: a job that fails must not cost the block's rows.
        self._state.monitor.measure_on(self._runner)

    def _buffer_labelled(self, rows: Table, labels: Sequence[int], losses: Sequence[float]) -> None:
        self._state.labelled.append(rows)
        self._state.labels += labels
        self._state.losses += losses

    def _check_full_block(self) -> Alarm | None:
        state = self._state
        if not state.labelled.room:
            labels, losses = np.array(state.labels), np.array(state.losses)
            state.labels, state.losses = [], []
            self.reading = state.monitor.check(
                state.labelled.take(),
                self._runner,
                labels=labels,
                losses=losses,
                classes=state.classes.labels,
            )
        elif not state.unlabelled.room:
            self.reading = state.monitor.check(state.unlabelled.take(), self._runner)
        else:
            return None
        if self.reading.alarm:
            self.alarm, self._drift_detected = self.reading.alarm, True
            state.n_alarms += 1
        return self.reading.alarm
