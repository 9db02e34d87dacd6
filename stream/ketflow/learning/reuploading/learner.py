"""The default recipe: every angle is a trained function of the row, with replay."""

import copy
import math
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import ClassVar, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.classifier import reuploading_circuit
from ketflow.data.classes import MAX_CLASSES
from ketflow.data.table import Table
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.learning.learner import Block
from ketflow.learning.parameters import Parameters
from ketflow.learning.reuploading.adaptation import MAX_RETIRED, recover
from ketflow.learning.reuploading.calibration import Calibration
from ketflow.learning.reuploading.encoding import Encoder
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Replay
from ketflow.saved.container import require
from ketflow.saved.reuploading import ReuploadingRecord

_MAX_OBSERVABLES = 255
_REFIT_EVERY = 2000
_SAMPLE_ROWS = 1200
_USUAL_BLOCK = 200
_WARM_UP_PASSES = 16
# Weights fitted to fewer rows than this are a worse start than random ones.
_ROWS_WORTH_KEEPING = 32
# Trainings after a drift that judge the memory. The first may hold few rows of the new concept,
# and the later ones have a better circuit to judge with.
_REVIEWS = (0, 1, 3)


@dataclass
class ReuploadingLearner:
    record: ClassVar[type] = ReuploadingRecord
    max_classes: ClassVar[int] = MAX_CLASSES
    trains_early: ClassVar[bool] = True

    monitor: BlockMonitor
    network: Network | None = None
    calibration: Calibration = field(default_factory=Calibration)
    replay: Replay = field(default_factory=Replay)
    last_inputs: Floats = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    last_label: int = -1
    n_rows: int = 0
    """Rows in the full blocks so far."""
    fitted_at: int = 0
    """`n_rows` when the encoder was last fitted."""
    retired: list[Network] = field(default_factory=list)
    """What served earlier concepts, in case one returns. It is part of replay."""
    since_drift: int = _REVIEWS[-1]
    """Trainings since the last one that answered an alarm."""
    n_stale: int = 0
    """The rows of the block just trained on that came before its drift."""

    @classmethod
    def start(cls, parameters: Parameters) -> Self:
        return cls(BlockMonitor(parameters.false_alarm_rate))

    @property
    def n_trained_classes(self) -> int:
        return self.network.n_classes if self.network else 0

    @property
    def is_unsettled(self) -> bool:
        return self.n_rows < _USUAL_BLOCK or self.since_drift < _REVIEWS[-1]

    @property
    def feature_names(self) -> tuple[str, ...]:
        columns = self.network.encoder.columns if self.network else ()
        return tuple(dict.fromkeys(column.name for column in columns))

    def circuit(self, parameters: Parameters) -> tuple[Circuit, tuple[int, ...]]:
        n_qubits = parameters.n_qubits
        observables: list[int] = []
        for size in range(1, n_qubits + 1):
            masks = [sum(1 << q for q in group) for group in combinations(range(n_qubits), size)]
            if len(observables) + len(masks) > _MAX_OBSERVABLES:
                break
            observables += masks
        circuit = reuploading_circuit(n_qubits, parameters.n_layers, parameters.entangle)
        return circuit, tuple(observables)

    def n_row_angles(self, parameters: Parameters) -> int:
        return self.circuit(parameters)[0].n_slots

    def check(self, parameters: Parameters, n_classes: int) -> None:
        highest = max(self.last_label, self.replay.labels.max(initial=-1))
        require(highest < n_classes and self.n_rows >= 0, "a label or a count is out of range")
        require(len(self.retired) <= MAX_RETIRED, "there are too many retired circuits")
        if self.network:
            width = len(self.network.encoder.inputs)
            require(self.last_inputs.shape == (1, width), "the last row is out of shape")
        for network in filter(None, [self.network, *self.retired]):
            circuit, observables = self.circuit(parameters)
            sizes = (network.to_angles.shape[2], network.readout.shape[1] - 1)
            fits = sizes == (circuit.n_slots, len(observables)) and network.n_classes <= n_classes
            require(fits, "the weights do not fit the circuit")

    def angles(self, rows: Table) -> Floats:
        assert self.network
        return self.network.angles(self.network.encoder.encode(rows))

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        assert self.network
        inputs = self.network.encoder.encode(rows)
        logits = self.network.logits(program, inputs)
        return self.calibration.probabilities(
            logits, inputs, labels, n_classes, self.last_inputs, self.last_label
        )

    def note(self, row: Table, label: int) -> None:
        if self.network:
            self.last_inputs, self.last_label = self.network.encoder.encode(row), label

    def assess(
        self, program: Program, block: Block, parameters: Parameters, rng: np.random.Generator
    ) -> Doubles | None:
        if not self.network or not self.n_rows:
            return None  # the warm-up has already trained on part of the first block
        inputs, labels = self.network.encoder.encode(block.rows), block.labels
        if self.calibration.has_bonus and len(self.replay):
            old = rng.integers(len(self.replay), size=len(labels) // 4 + 1)
            inputs = np.concatenate(
                [inputs, self.network.encoder.encode(self.replay.rows.take(old))]
            )
            labels = np.concatenate([labels, self.replay.labels[old]])
        logits = self.network.logits(program, inputs)
        return self.calibration.update(
            logits, inputs, labels, len(block.labels), block.n_classes, rng
        )

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: np.random.Generator,
    ) -> None:
        n_new, age = len(block.labels), self.n_rows + len(block.labels)
        passes = parameters.epochs * _effort(age, block.n_classes, after_drift)
        if n_new < parameters.block_size:
            passes = parameters.epochs * _WARM_UP_PASSES / (1 + parameters.replay)

        start, retired, n_stale, replay = self.network, self.retired, 0, copy.copy(self.replay)
        since_drift = 0 if after_drift else self.since_drift + 1
        shaken = since_drift in _REVIEWS
        if start and shaken and len(replay) and parameters.replay:
            start, retired, n_stale = recover(start, retired, replay, program, block, age, rng)
            block = block.tail(n_stale)
        has_news = not set(block.rows.columns) <= set(replay.rows.columns)
        per_new_row = parameters.replay * n_new / (n_new - n_stale)
        rows, labels, order = replay.mix(block, per_new_row, passes, rng)

        refit = shaken or has_news or age >= min(2 * self.fitted_at, self.fitted_at + _REFIT_EVERY)
        encoder = start.encoder if start else Encoder()
        if refit or not start:
            # A small block's draw is too few rows to scale by, or to see a category twice in.
            is_enough = len(rows) >= min(_SAMPLE_ROWS, len(replay) + len(block.labels)) / 2
            sample = rows if is_enough else replay.mix(block, _SAMPLE_ROWS / n_new, 1, rng)[0]
            encoder = encoder.refit(sample, replay.rows)
        if not start or (not self.n_rows and n_new <= _ROWS_WORTH_KEEPING):
            circuit, observables = self.circuit(parameters)
            start = Network.start(encoder, circuit.n_slots, len(observables), rng)
        network = start.adapted(encoder, block.n_classes)
        # Small blocks mean many short trainings, each of which must be gentler.
        boldness = min(1.0, parameters.block_size / _USUAL_BLOCK) ** 0.25
        network.fit(program, rows, labels, order, age, rng, boldness)

        self.network, self.retired, self.replay = network, retired, replay
        self.n_stale, self.since_drift = n_stale, since_drift
        self.fitted_at = age if refit else self.fitted_at
        if after_drift:
            self.calibration.sharpness = 1.0
        self.note(block.rows[-1:], int(block.labels[-1]))

    def remember(self, block: Block) -> None:
        self.replay.add(block.rows, block.labels, np.arange(len(block.labels)) >= self.n_stale)
        self.n_rows, self.n_stale = self.n_rows + len(block.labels), 0

    def for_serving(self, parameters: Parameters) -> Self:
        return replace(self, monitor=self.start(parameters).monitor, replay=Replay(), retired=[])


def _effort(age: int, n_classes: int, after_drift: bool) -> float:
    """Passes per epoch: more where there is more to learn."""
    youth = 1 + 8000 / (age + 3000)
    breadth = 1 + math.log2(max(2, n_classes) / 2) / 3
    return youth * breadth * (2 if after_drift else 1)
