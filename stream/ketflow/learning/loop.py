"""The loop over a stream: predict, fill a block, check it for drift, train."""

import copy
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.backends.base import Backend, Program
from ketflow.backends.parametric import compile_parametric
from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import check_plan
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.data.classes import LabelIndices
from ketflow.data.table import Table
from ketflow.data.values import class_key
from ketflow.drift.reading import Reading
from ketflow.errors import BackendError, InputError
from ketflow.learning.decision import decide
from ketflow.learning.learner import Block, DivergedError
from ketflow.learning.noise_fit import SAMPLE_ROWS, NoiseFit, needs_fit, sample_near
from ketflow.learning.outcome import Outcome, Training
from ketflow.learning.randomness import Randomness
from ketflow.learning.reasons import Contributions, Predicted, explain_row
from ketflow.learning.state import ModelState

NO_LABELS = np.empty(0, np.int64)

# Bounds the working memory of a prediction, whatever the size of the user's frame.
_ROWS_PER_PREDICTION = 2048


class Loop:
    """Every step goes by a count of rows, so the state never depends on how rows were chunked."""

    def __init__(self, state: ModelState, backend: Backend) -> None:
        self.state = state
        self.backend = backend
        self.classes = state.blocks.classes

    def __reduce__(self) -> tuple[type["Loop"], tuple[ModelState, Backend]]:
        """Copies compile their own program."""
        return Loop, (self.state, self.backend)

    @property
    def circuit(self) -> ModelCircuit:
        return self.state.learner.circuit(self.state.parameters)

    @cached_property
    def program(self) -> Program:
        return compile_parametric(self.backend, *self.circuit.as_trained())

    @cached_property
    def simulator(self) -> Program:
        """Exact, and apart from the backend, whose time, budget and count it leaves alone."""
        return compile_parametric(make_backend(), *self.circuit.as_trained())

    @cached_property
    def _with_shots(self) -> Program:
        shots, seed = self.backend.shots, self.backend.seed
        engine = make_backend(shots=shots, seed=seed, gradient="adjoint")
        return compile_parametric(engine, *self.circuit.as_trained())

    @property
    def noise(self) -> NoiseFit | None:
        """The fit to this backend, if there is one."""
        noise = self.state.noise
        return noise if noise and noise.is_for(self.backend) else None

    def fit_noise(
        self, rows: Table, rng: np.random.Generator, earlier: NoiseFit | None
    ) -> NoiseFit:
        """Measure the backend near these rows, or anywhere before the first training."""
        learner, circuit = self.state.learner, self.circuit
        if learner.n_trained_classes:
            angles = sample_near(learner.angles(rows), circuit.n_inputs, rng)
        else:
            shape = SAMPLE_ROWS, circuit.parametric.n_parameters
            angles = rng.uniform(-np.pi, np.pi, shape).astype(np.float32)
        assert self.backend.noise_id
        found = self.simulator.expectations(angles), self.program.expectations(angles)
        return NoiseFit.measure(self.backend.noise_id, *found, self.state.n_learned, earlier)

    def for_serving(self) -> "Loop":
        """A copy that predicts on the simulator."""
        loop = Loop(self.state.for_serving(), make_backend())
        loop.program = loop.simulator = self.simulator
        return loop

    def index(self, labels: Sequence[Any]) -> LabelIndices:
        return self.classes.index(labels, self.state.learner.max_classes)

    def predict(self, rows: Table, labels: Ints = NO_LABELS) -> Doubles:
        """Probabilities over the classes known now. Changes nothing."""
        learner, n_classes = self.state.learner, len(self.classes.labels)
        if not learner.n_trained_classes:
            return np.full((len(rows), n_classes), 1 / max(1, n_classes))
        program = noise.corrected(self.program) if (noise := self.noise) else self.program
        return learner.probabilities(program, rows, labels, n_classes)

    @property
    def positive(self) -> int:
        """The index of the class to flag, or -1 if there is none or it has not been seen."""
        label = self.state.parameters.positive
        return -1 if label is None else self.classes.find(class_key(label))

    def predict_all(
        self, tables: list[Table], counted: bool = False, n_reasons: int = 0
    ) -> Outcome:
        """Changes nothing, unless the rows are `counted` among those that a share is taken of."""
        n_rows = sum(map(len, tables))
        if len(tables) > 1 or n_rows > _ROWS_PER_PREDICTION:
            check_plan(
                self.backend,
                lambda rehearsal: Loop(self.state, rehearsal).predict_all(tables),
                f"predicting {n_rows:,} rows",
                trains=False,
            )
        outcome, done = Outcome.blank(n_rows, self.classes.labels, n_reasons), 0
        for table in tables:
            for start in range(0, len(table), _ROWS_PER_PREDICTION):
                piece = table[start : start + _ROWS_PER_PREDICTION]
                is_new = np.ones(len(piece), bool)
                self._answer(outcome, done + start, piece, NO_LABELS, is_new, counted)
            done += len(table)
        return outcome

    def explain(self, row: Table) -> tuple[dict[str, float], dict[str, list[float]]]:
        """What `explain_row` gives, for the class that this row is predicted as."""
        state, probabilities = self.state, self.predict(row)
        decisions = decide(
            probabilities, self.positive, state.parameters, state.recent, np.zeros(1, bool)
        )
        predicted = self._to_explain(row, NO_LABELS, probabilities, decisions)
        return explain_row(self._explain, predicted) if predicted else ({}, {})

    def run(
        self,
        tables: list[Table],
        labels: LabelIndices,
        predict: bool,
        weights: Doubles | None = None,
        is_new: Bools | None = None,
        n_reasons: int = 0,
        best_effort: bool = False,
    ) -> Outcome:
        """Learn or observe each row in turn, first predicting it if asked, or for a share.

        A row that is not new has come before, so it gets no reasons and does not count again.
        The budget must cover all the rows, unless this is a `best_effort`.
        """
        predict |= self.state.parameters.flag_share is not None
        n_rows, new_classes = sum(map(len, tables)), labels.new_classes
        if n_rows != len(labels.indices):
            raise InputError(f"there are {n_rows} rows but {len(labels.indices)} labels")
        is_new = np.ones(n_rows, bool) if is_new is None else is_new
        if is_new.shape != (n_rows,):
            raise InputError(f"there are {n_rows} rows but is_new has the shape {is_new.shape}")
        # Fewer rows start no check or training, and a single batch checks its own cost.
        if not best_effort and n_rows >= min(self._room(), self.state.blocks.unlabelled.room):
            check_plan(
                self.backend,
                lambda rehearsal: Loop(copy.deepcopy(self.state), rehearsal).run(
                    tables, labels, predict, weights
                ),
                f"processing {n_rows:,} rows",
            )
        classes = [*self.classes.labels, *new_classes.values()]
        outcome = Outcome.blank(n_rows if predict else 0, classes, n_reasons)
        if n_reasons and is_new.all() and (labels.indices < 0).all():
            # No prediction depends on the rows before it, and reasons cost less in larger pieces.
            outcome, predict = self.predict_all(tables, True, n_reasons), False
        outcome.refused = labels.refused
        pieces = self.state.blocks.split(tables, labels.indices, self._room, new_classes)
        for place, rows in pieces:
            indices, last = labels.indices[place], place.stop - 1
            if predict:
                # No row follows the last, whose class may not be known yet.
                self._answer(outcome, place.start, rows, indices[:-1], is_new[place], counts=True)
            if last in new_classes:
                self.classes.add(new_classes[last])
            reading, training = self.learn(
                rows, indices.tolist(), None if weights is None else weights[place], not best_effort
            )
            outcome.readings += [(last, reading)] if reading else []
            outcome.trainings += [(last, training)] if training else []
        return outcome

    def learn(
        self,
        rows: Table,
        labels: list[int],
        weights: Doubles | None = None,
        is_planned: bool = False,
    ) -> tuple[Reading | None, Training | None]:
        """Take rows of known classes. Only the last may make a check or a training due."""
        state, blocks = self.state, self.state.blocks
        n_rows_due = self._n_rows_due()
        if (labelled := blocks.add(rows, labels, weights)) is not None:
            state.learner.note(labelled[-1:] if len(labels) > 1 else labelled, blocks.labels[-1])
        if labels[-1] < 0 and not blocks.unlabelled.room:
            return self._check(blocks.unlabelled.take()), None
        if len(blocks.labels) < n_rows_due:
            return None, None
        rng = Randomness(state.parameters.seed, state.n_blocks, n_rows_due)
        found = np.fromiter(blocks.labels, np.int64), np.fromiter(blocks.weights, np.float64)
        block = Block(blocks.labelled.table, *found, len(self.classes.labels))
        if blocks.labelled.room:
            # A warm-up is wasted on a stream whose first whole block cannot be afforded.
            times = 1 if is_planned else state.parameters.block_size / n_rows_due
            return None, self._train(block, rng, times)
        state.n_blocks += 1
        blocks.take_labelled()
        return self._finish_block(block, rng)

    def _answer(
        self, outcome: Outcome, start: int, rows: Table, labels: Ints, is_new: Bools, counts: bool
    ) -> None:
        state, probabilities, counted = self.state, self.predict(rows, labels), is_new & counts
        decisions = decide(probabilities, self.positive, state.parameters, state.recent, counted)
        outcome.fill(start, probabilities, decisions, state.version)
        if outcome.reasons:
            decisions = np.where(is_new, decisions, -1)
            if predicted := self._to_explain(rows, labels, probabilities, decisions):
                outcome.reasons.fill(start, self._explain, predicted)

    def _explain(self, predicted: Predicted, n_checked: int) -> Contributions:
        return self.state.learner.explain(self.simulator, predicted, n_checked)

    def _to_explain(
        self, rows: Table, labels: Ints, probabilities: Doubles, decisions: Ints
    ) -> Predicted | None:
        """None until the circuit tells classes apart."""
        learner, n_classes = self.state.learner, probabilities.shape[1]
        if n_classes < 2 or not learner.n_trained_classes:
            return None
        labels = np.concatenate([labels, np.full(len(rows) - len(labels), -1)])
        if self.backend.name != "native" or self.backend.shots:
            probabilities = learner.probabilities(self.simulator, rows, labels, n_classes)
        return Predicted(rows, labels, probabilities, decisions)

    def _n_rows_due(self) -> int:
        """How many rows the labelled block will hold at its next training or check."""
        state = self.state
        if state.n_blocks or not state.learner.trains_early:
            return state.parameters.block_size
        next_power_of_two = max(2, 1 << len(state.blocks.labels).bit_length())
        return min(state.parameters.block_size, next_power_of_two)

    def _room(self) -> int:
        return self._n_rows_due() - len(self.state.blocks.labels)

    def _finish_block(
        self, block: Block, rng: Randomness
    ) -> tuple[Reading | None, Training | None]:
        state, learner = self.state, self.state.learner
        reading = training = None
        try:
            losses = learner.assess(self._trainer(self.noise, rng), block, state.parameters, rng)
        except BackendError:
            state.n_failures += 1
        else:
            reading = self._check(block.rows, block.labels, losses)
        if (
            state.parameters.retrain == "always"
            or state.drift_pending
            or learner.is_unsettled
            or block.n_classes > learner.n_trained_classes
            or (needs_fit(self.backend) and not self.noise)
        ):
            training = self._train(block, rng)
        learner.remember(block)
        return reading, training

    def _check(
        self, rows: Table, labels: Ints | None = None, losses: Doubles | None = None
    ) -> Reading | None:
        state = self.state
        try:
            reading = state.learner.monitor.check(
                rows, self.backend, labels=labels, losses=losses, classes=self.classes.labels
            )
        except BackendError:
            state.n_failures += 1
            return None
        if reading.alarm:
            state.n_drifts += 1
            # A model that trains on every block learns new values without giving up old rows.
            state.drift_pending |= (
                not reading.only_vocabulary or state.parameters.retrain != "always"
            )
        return reading

    def _trainer(self, noise: NoiseFit | None, rng: Randomness) -> Program:
        """What learning runs its circuits on."""
        if self._trains_on_backend:
            return self.program
        if noise and self.state.learner.trains_with_scatter:
            return noise.imitated(self.simulator, rng.generator.spawn(1)[0])
        return self._with_shots

    @property
    def _trains_on_backend(self) -> bool:
        return self.backend.gradient != "adjoint" or self.backend.name == "native"

    def _train(self, block: Block, rng: Randomness, times: float = 1) -> Training:
        """It is begun only if the budget would cover it so many `times`."""
        state, start, failure = self.state, time.perf_counter(), None
        after_drift, noise = state.drift_pending, self.noise
        arguments = block, state.parameters, after_drift

        def rehearse(rehearsal: Backend) -> None:
            program = Loop(state, rehearsal).program
            copy.deepcopy(state.learner).train(program, *arguments, copy.deepcopy(rng))

        try:
            if self._trains_on_backend:
                what = "a training" if times == 1 else "training on a whole block"
                check_plan(self.backend, rehearse, what, times)
            elif needs_fit(self.backend) and (not noise or state.n_learned >= noise.due):
                noise = self.fit_noise(block.rows, rng.generator.spawn(1)[0], noise)
            state.learner.train(self._trainer(noise, rng), *arguments, rng)
        except (BackendError, DivergedError) as error:
            state.n_failures += 1
            failure = str(error)
        else:
            state.version += 1
            state.drift_pending, state.noise = False, noise or state.noise
        return Training(state.version, time.perf_counter() - start, after_drift, failure)
