"""The drift monitor on its own, beside any model."""

import math
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from river import base

from ketflow.arrays import Doubles, Ints
from ketflow.backends.base import Backend
from ketflow.backends.registry import make_backend
from ketflow.backends.saved import record_backend, reopen_backend
from ketflow.checks import whole_number
from ketflow.data.blocks import MAX_BLOCK_SIZE, BlockFiller
from ketflow.data.classes import MAX_CLASSES
from ketflow.data.fields import Fields, FieldType, check_fields
from ketflow.data.frames import label_list
from ketflow.data.rows import Row, RowsLike, read_row, read_rows
from ketflow.data.table import Table, empty_table
from ketflow.data.values import Label
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.drift.predictions import log_loss, prediction_list
from ketflow.drift.reading import Alarm, Reading
from ketflow.errors import InputError
from ketflow.saved.container import PathLike, require
from ketflow.saved.model import MONITOR, SavedBackend

_WARNING_SHARE = 0.5


@dataclass
class _MonitorState:
    backend: SavedBackend
    blocks: BlockFiller
    monitor: BlockMonitor
    fields: dict[str, FieldType]
    losses: list[float] = field(default_factory=list)
    """Of the rows in the open labelled block."""
    errors: list[bool] = field(default_factory=list)
    """The open block of bare booleans."""
    n_alarms: int = 0
    is_warning: bool = False

    def __post_init__(self) -> None:
        require(len(self.losses) == len(self.blocks.labels), "the open block lacks its losses")
        require(len(self.errors) < self.blocks.labelled.capacity, "an open block is overfull")


class DriftMonitor(base.DriftAndWarningDetector):
    """Watches rows, and their labels and predictions where there are any, for drift.

    Parameters
    ----------
    block_size
        Rows between checks. Labelled and unlabelled rows fill separate blocks.
    false_alarm_rate
        The false alarms allowed per block.
    backend, shots, seed
        Where and how the SWAP tests run, as for `HybridQuantumClassifier`.
    fields
        Types that override the inferred ones, by name, as for `HybridQuantumClassifier`.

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
        fields: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.block_size = block_size = whole_number("block_size", block_size, 1, MAX_BLOCK_SIZE)
        self.false_alarm_rate = false_alarm_rate
        self.backend = backend
        self.shots = shots
        self.seed = seed
        self.fields = fields
        self.alarm: Alarm | None = None
        self.reading: Reading | None = None
        seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
        self._runner = runner = make_backend(backend, shots=shots, seed=seed)
        blocks, monitor = BlockFiller.empty(block_size), BlockMonitor(false_alarm_rate)
        self._state = _MonitorState(record_backend(runner), blocks, monitor, check_fields(fields))
        self._fields = Fields(self._state.fields)

    @property
    def warning_detected(self) -> bool:
        """Whether the latest check came halfway to an alarm. It holds until the next check."""
        return self._state.is_warning

    def update(self, x: Row | float, y: Any = None, y_pred: Any = None) -> None:
        """Watch a row, or a single number as River's detectors do.

        `y_pred` is what the model said before it learned the row: a label or, better, the
        dictionary from `predict_proba_one`. A single boolean says whether a model was wrong, as
        for River's binary detectors, so only a rise in those raises an alarm.
        """
        if isinstance(x, bool | np.bool_) and y is None:
            self._start_update()
            self._add_error(bool(x))
            return
        row = read_row(x if isinstance(x, Collection) and not isinstance(x, str) else {"x": x})
        label = self._state.blocks.classes.find(y)
        if label < 0 and y is not None:
            self.update_many(row, [y], [y_pred])
            return
        loss = log_loss(y, y_pred)
        self._start_update()
        self._add(row, [label], [loss] if label >= 0 else [])

    def update_many(self, X: RowsLike, y: Any = None, y_pred: Any = None) -> list[Alarm]:
        """The same as `update` on each row. Returns the alarms; on bad input nothing changes.

        `y_pred` is a series of labels, a frame from `predict_proba_many`, or a list of either.
        """
        tables, blocks = read_rows(X), self._state.blocks
        n_rows = sum(map(len, tables))
        truths = [None] * n_rows if y is None else label_list(y)
        predictions = [None] * n_rows if y_pred is None else prediction_list(y_pred)
        if not n_rows == len(truths) == len(predictions):
            raise InputError(
                f"there are {n_rows} rows, {len(truths)} labels and {len(predictions)} predictions"
            )
        labels, new_classes, _ = blocks.classes.index(truths, MAX_CLASSES).without_refusals()
        losses = np.full(n_rows, math.nan)
        if y_pred is not None:
            losses[:] = list(map(log_loss, truths, predictions))
        self._start_update()
        for label in new_classes.values():
            blocks.classes.add(label)
        alarms = (
            self._add(rows, labels[place].tolist(), losses[place][labels[place] >= 0].tolist())
            for place, rows in blocks.split(tables, labels, lambda: blocks.labelled.room)
        )
        return list(filter(None, alarms))

    def n_drifts_detected(self) -> int:
        return self._state.n_alarms

    def save(self, path: PathLike) -> None:
        """Write the whole state. The file appears whole or not at all."""
        self._state.backend = record_backend(self._runner)
        MONITOR.save(self._state, path)

    @classmethod
    def load(cls, path: PathLike, backend: str | Backend | None = None) -> Self:
        """Open a saved monitor, on its own backend unless another is given."""
        state = MONITOR.load(path, _MonitorState)
        runner = reopen_backend(state.backend, backend)
        size, rate = state.blocks.labelled.capacity, state.monitor.false_alarm_rate
        monitor = cls(size, rate, runner, runner.shots, state.backend.seed, state.fields or None)
        monitor._state = state
        return monitor

    def _start_update(self) -> None:
        self.alarm, self._drift_detected = None, False
        # Now, not when a block is full: a job that fails must not cost the block's rows.
        self._state.monitor.measure_on(self._runner)

    def _add(self, rows: Table, labels: list[int], losses: list[float]) -> Alarm | None:
        """`losses` are those of the labelled rows. Only the last row may fill a block."""
        state, blocks = self._state, self._state.blocks
        blocks.add(rows, labels)
        state.losses += losses
        if not blocks.labelled.room:
            block_labels, block = np.array(blocks.labels), blocks.take_labelled()
            block_losses, state.losses = np.array(state.losses), []
            return self._check(block, block_labels, block_losses, blocks.classes.labels)
        return None if blocks.unlabelled.room else self._check(blocks.unlabelled.take())

    def _add_error(self, is_wrong: bool) -> None:
        errors = self._state.errors
        errors.append(is_wrong)
        if len(errors) == self.block_size:
            losses, self._state.errors = np.array(errors) * log_loss(True, False), []
            self._check(empty_table(len(losses)), np.zeros(len(losses), np.int64), losses)

    def _check(
        self,
        block: Table,
        labels: Ints | None = None,
        losses: Doubles | None = None,
        classes: Sequence[Label] = (),
    ) -> Alarm | None:
        state = self._state
        self.reading = reading = state.monitor.check(
            self._fields.apply(block), self._runner, labels=labels, losses=losses, classes=classes
        )
        if reading.alarm:
            self.alarm, self._drift_detected = reading.alarm, True
            state.n_alarms += 1
        if reading.traces or reading.alarm:
            is_near = any(t.statistic > _WARNING_SHARE * t.threshold for t in reading.traces)
            state.is_warning = is_near and not reading.alarm
        return reading.alarm
