"""The default recipe: every angle is a trained function of the row, with replay."""

import math
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.classifier import reuploading_circuit
from ketflow.data.table import Table
from ketflow.learning.calibration import Calibration
from ketflow.learning.encoding import Encoder
from ketflow.learning.learner import Block, DivergedError, Parameters
from ketflow.learning.replay import Replay
from ketflow.learning.staleness import judge_trust
from ketflow.learning.variational import Network
from ketflow.storage import require

_MAX_OBSERVABLES = 255
# The noise added to standardised inputs in the first block. It fades as rows accumulate.
_JITTER = 0.22
_JITTER_ROWS = 200
_REFIT_EVERY = 2000
_WARM_UP_PASSES = 16
# Weights fitted to fewer rows than this are a worse start than random ones.
_ROWS_WORTH_KEEPING = 32
_SCOUT_PASSES = 6


@dataclass
class ReuploadingLearner:
    network: Network | None = None
    calibration: Calibration = field(default_factory=Calibration)
    replay: Replay = field(default_factory=Replay)
    last_inputs: Floats = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    last_label: int = -1
    n_rows: int = 0
    """Rows in the full blocks so far."""
    fitted_at: int = 0
    """`n_rows` when the encoder was last fitted."""
    unsettled: bool = False
    """The last block showed a drift, and may have held rows from both sides of it."""

    @property
    def n_trained_classes(self) -> int:
        return self.network.n_classes if self.network else 0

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

    def check(self, parameters: Parameters, n_classes: int) -> None:
        highest = max(
            self.last_label, self.n_trained_classes - 1, self.replay.labels.max(initial=-1)
        )
        require(highest < n_classes, "a label has no class")
        require(self.n_rows >= 0, "a count is negative")
        if self.network:
            circuit, observables = self.circuit(parameters)
            sizes = (self.network.to_angles.shape[2], self.network.readout.shape[1] - 1)
            require(
                sizes == (circuit.n_slots, len(observables)), "the weights do not fit the circuit"
            )
            width = len(self.network.encoder.inputs)
            require(self.last_inputs.shape == (1, width), "the last row is out of shape")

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

    def assess(self, program: Program, block: Block, rng: np.random.Generator) -> Doubles | None:
        if not self.network or not self.n_rows:
            return None  # the warm-up has already trained on part of the first block
        inputs = self.network.encoder.encode(block.rows)
        logits = self.network.logits(program, inputs)
        return self.calibration.update(logits, inputs, block.labels, block.n_classes, rng)

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: np.random.Generator,
    ) -> None:
        n_new, age = len(block.labels), self.n_rows + len(block.labels)
        jitter = _JITTER * min(1.0, _JITTER_ROWS / age) ** 0.25
        shaken = after_drift or self.unsettled
        if shaken and self.network and len(self.replay):
            self.replay.trust = self._review(self.network, program, block, jitter, rng)

        has_news = not set(block.rows.columns) <= set(self.replay.rows.columns)
        passes = parameters.epochs * _effort(age, block.n_classes, after_drift)
        if not self.n_rows and n_new < parameters.block_size:
            passes = parameters.epochs * _WARM_UP_PASSES / (1 + parameters.replay)
        rows, labels, order = self.replay.mix(block, parameters.replay, passes, rng)
        memory = self.replay.rows

        refit = shaken or has_news or age >= min(2 * self.fitted_at, self.fitted_at + _REFIT_EVERY)
        encoder = self.network.encoder if self.network else Encoder()
        if refit or not self.network:
            encoder = encoder.refit(rows, memory)
        start = self.network
        if not start or (not self.n_rows and n_new <= _ROWS_WORTH_KEEPING):
            circuit, observables = self.circuit(parameters)
            start = Network.start(encoder, circuit.n_slots, len(observables), rng)
        network = start.adapted(encoder, block.n_classes)
        network.fit(program, rows, labels, order, jitter, rng)
        if not network.is_finite:
            raise DivergedError("training diverged")

        self.network, self.unsettled = network, after_drift
        self.fitted_at = age if refit else self.fitted_at
        if after_drift:
            self.calibration.sharpness = 1.0
        self.note(block.rows[-1:], int(block.labels[-1]))

    def remember(self, block: Block) -> None:
        self.replay.add(block.rows, block.labels)
        self.n_rows += len(block.labels)

    def for_serving(self) -> "ReuploadingLearner":
        return replace(self, replay=Replay())

    def _review(
        self,
        network: Network,
        program: Program,
        block: Block,
        jitter: float,
        rng: np.random.Generator,
    ) -> Doubles:
        """Train a scout on the newest rows alone, and trust old rows as far as it agrees."""
        scout = network.adapted(network.encoder, block.n_classes)
        order = rng.permutation(np.tile(np.arange(len(block.labels)), _SCOUT_PASSES))
        scout.fit(program, block.rows, block.labels, order, jitter, rng)
        return judge_trust(
            self.replay, block, lambda rows: scout.logits(program, scout.encoder.encode(rows))
        )


def _effort(age: int, n_classes: int, after_drift: bool) -> float:
    """Passes per epoch: more where there is more to learn."""
    youth = 1 + 8000 / (age + 3000)
    breadth = 1 + math.log2(max(2, n_classes) / 2) / 2
    return youth * breadth * (2 if after_drift else 1)
