"""The loop over a stream: predict, fill a block, check it for drift, train."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.backends.base import Backend, Program
from ketflow.data.classes import Numbered
from ketflow.data.table import Table
from ketflow.drift.reading import Reading
from ketflow.errors import BackendError, InputError
from ketflow.learning.learner import MAX_CLASSES, Block, DivergedError
from ketflow.learning.outcome import Outcome, Training
from ketflow.learning.state import State

NO_LABELS = np.empty(0, np.int64)

# Bounds the working memory of a prediction, whatever the size of the user's frame.
_ROWS_PER_PREDICTION = 2048


class Loop:
    """Every step goes by a count of rows, so the state never depends on how rows were chunked."""

    def __init__(self, state: State, backend: Backend) -> None:
        self.state = state
        self.backend = backend

    def __reduce__(self) -> tuple[type["Loop"], tuple[State, Backend]]:
        """Copies compile their own program."""
        return Loop, (self.state, self.backend)

    @cached_property
    def program(self) -> Program:
        return self.backend.compile(*self.state.learner.circuit(self.state.parameters))

    def number(self, labels: Sequence[Any]) -> Numbered:
        return self.state.classes.number(labels, 2 if self.state.paper else MAX_CLASSES)

    def predict(self, rows: Table, labels: Ints = NO_LABELS) -> Doubles:
        """Probabilities over the classes known now. Changes nothing."""
        learner, n_classes = self.state.learner, len(self.state.classes.labels)
        if not learner.n_trained_classes:
            return np.full((len(rows), n_classes), 1 / max(1, n_classes))
        return learner.probabilities(self.program, rows, labels, n_classes)

    def predict_all(self, tables: list[Table]) -> Outcome:
        outcome, done = self._blank_outcome(sum(map(len, tables)), ()), 0
        for table in tables:
            for start in range(0, len(table), _ROWS_PER_PREDICTION):
                piece = table[start : start + _ROWS_PER_PREDICTION]
                self._record(outcome, done + start, self.predict(piece))
            done += len(table)
        return outcome

    def run(self, tables: list[Table], labels: Numbered, predict: bool) -> Outcome:
        """Learn or observe each row in turn, first predicting it if asked."""
        n_rows = sum(map(len, tables))
        if n_rows != len(labels.indices):
            raise InputError(f"there are {n_rows} rows but {len(labels.indices)} labels")
        outcome = self._blank_outcome(n_rows if predict else 0, list(labels.newcomers.values()))
        outcome.refused = labels.refused
        newcomers, at = sorted(labels.newcomers, reverse=True), 0
        for table in tables:
            first = at
            while at < first + len(table):
                end = min(first + len(table), newcomers[-1] + 1 if newcomers else n_rows)
                end = at + self._rows_until_next_step(labels.indices[at:end])
                piece, indices = table[at - first : end - first], labels.indices[at:end]
                if predict:
                    # No row follows the last, whose class may not be known yet.
                    self._record(outcome, at, self.predict(piece, indices[:-1]))
                if newcomers and newcomers[-1] < end:
                    self.state.classes.add(labels.newcomers[newcomers.pop()])
                self._buffer(piece, indices)
                reading, training = self._step(bool(indices[-1] >= 0))
                outcome.readings += [(end - 1, reading)] if reading else []
                outcome.trainings += [(end - 1, training)] if training else []
                at = end
        return outcome

    def learn_row(self, row: Table, label: int) -> None:
        """`run` for one row of a known class, without its bookkeeping."""
        self._buffer_labelled(row, [label])
        self._step(labelled=True)

    def _rows_until_next_step(self, labels: Ints) -> int:
        state = self.state
        room, unlabelled_room = self._next_training() - len(state.labels), state.unlabelled.room
        is_labelled = labels[: room + unlabelled_room] >= 0
        ends = [len(is_labelled) - 1]
        ends += is_labelled.nonzero()[0][room - 1 : room].tolist()
        ends += (~is_labelled).nonzero()[0][unlabelled_room - 1 : unlabelled_room].tolist()
        return min(ends) + 1

    def _next_training(self, n_rows: int | None = None) -> int:
        """The first block also trains at 2, 4, 8... rows, so that it is not served by chance."""
        state = self.state
        if state.n_blocks or state.paper:
            return state.labelled.capacity
        n_rows = len(state.labels) if n_rows is None else n_rows
        return min(state.labelled.capacity, max(2, 1 << n_rows.bit_length()))

    def _buffer(self, rows: Table, labels: Ints) -> None:
        is_labelled = labels >= 0
        if is_labelled.all():
            self._buffer_labelled(rows, labels.tolist())
            return
        self.state.unlabelled.append(rows.take(~is_labelled))
        if is_labelled.any():
            self._buffer_labelled(rows.take(is_labelled), labels[is_labelled].tolist())

    def _buffer_labelled(self, rows: Table, labels: list[int]) -> None:
        self.state.labelled.append(rows)
        self.state.labels += labels
        self.state.learner.note(rows if len(labels) == 1 else rows[-1:], labels[-1])

    def _step(self, labelled: bool) -> tuple[Reading | None, Training | None]:
        """Do what the row just buffered has made due."""
        state = self.state
        if not labelled:
            return None if state.unlabelled.room else self._check(state.unlabelled.take()), None
        n_rows = len(state.labels)
        if n_rows != self._next_training(n_rows - 1):
            return None, None
        rng = np.random.default_rng([state.parameters.seed, state.n_blocks, n_rows])
        labels, n_classes = np.array(state.labels), len(state.classes.labels)
        if state.labelled.room:
            return None, self._train(Block(state.labelled.table[:n_rows], labels, n_classes), rng)
        block, state.labels = Block(state.labelled.take(), labels, n_classes), []
        state.n_blocks += 1
        return self._close(block, rng)

    def _close(
        self, block: Block, rng: np.random.Generator
    ) -> tuple[Reading | None, Training | None]:
        state, training = self.state, None
        if state.paper and not state.learner.n_trained_classes:
            # The first training selects features, and so leaves some for the monitor.
            training = self._train(block, rng)
            state.paper.monitor.features = state.paper.learner.watched
        reading = self._check(block.rows, block, rng)
        has_news = state.learner.is_unsettled or block.n_classes > state.learner.n_trained_classes
        if not training and (
            state.parameters.retrain == "always" or state.drift_pending or has_news
        ):
            training = self._train(block, rng)
        state.learner.remember(block)
        return reading, training

    def _check(
        self, rows: Table, block: Block | None = None, rng: np.random.Generator | None = None
    ) -> Reading | None:
        state = self.state
        try:
            reading = state.parts.monitor.check(
                rows,
                self.backend,
                labels=block.labels if block else None,
                losses=state.learner.assess(self.program, block, rng) if block and rng else None,
                classes=state.classes.labels,
            )
        except BackendError:
            state.n_failures += 1
            return None
        if reading.alarm:
            state.n_drifts += 1
            state.drift_pending = True
        return reading

    def _train(self, block: Block, rng: np.random.Generator) -> Training:
        state, start, failure = self.state, time.perf_counter(), None
        after_drift = state.drift_pending
        try:
            state.learner.train(self.program, block, state.parameters, after_drift, rng)
        except (BackendError, DivergedError) as error:
            state.n_failures += 1
            failure = str(error)
        else:
            state.version += 1
            state.drift_pending = False
        return Training(state.version, time.perf_counter() - start, after_drift, failure)

    def _blank_outcome(self, n_rows: int, newcomers: Sequence[Any]) -> Outcome:
        classes = (*self.state.classes.labels, *newcomers)
        counts, versions = np.zeros((2, n_rows), np.int64)
        return Outcome(classes, np.zeros((n_rows, len(classes))), counts, versions)

    def _record(self, outcome: Outcome, start: int, probabilities: Doubles) -> None:
        n_rows, n_classes = probabilities.shape
        rows = slice(start, start + n_rows)
        outcome.probabilities[rows, :n_classes] = probabilities
        outcome.n_classes[rows], outcome.versions[rows] = n_classes, self.state.version
