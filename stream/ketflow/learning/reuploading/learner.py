# mypy: ignore-errors
# ruff: noqa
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
from ketflow.data.fields import FieldUse
from ketflow.data.table import Table, concatenate
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.learning.learner import Block
from ketflow.learning.parameters import Parameters
from ketflow.learning.reuploading import adaptation
from ketflow.learning.reuploading.calibration import Calibration
from ketflow.learning.reuploading.encoding import Encoder
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.field_use import field_uses
from ketflow.learning.reuploading.priors import Priors
from ketflow.learning.reuploading.replay import Replay
from ketflow.saved.container import require
from ketflow.saved.reuploading import SavedReuploading

_MAX_OBSERVABLES = 255
_MAX_EARLIER_NETWORKS = 4
_REFIT_EVERY = 2000
_SAMPLE_ROWS = 1200
_DEFAULT_BLOCK_SIZE = 200
# Weights fitted to this many rows or fewer are a worse start than random ones.
_RESTART_ROWS = 32
# The block of an alarm may hold few rows of the new concept, so the next one adapts again.
_ADAPTATIONS_PER_DRIFT = 2
# Where only an alarm starts a training, this many more follow it.
_TRAININGS_AFTER_DRIFT = 3


@dataclass
class ReuploadingLearner:
    record: ClassVar[type] = SavedReuploading
    max_classes: ClassVar[int] = MAX_CLASSES
    trains_early: ClassVar[bool] = True

    monitor: BlockMonitor
    network: Network | None = None
    calibration: Calibration = field(default_factory=Calibration)
    replay: Replay = field(default_factory=Replay)
    priors: Priors = field(default_factory=Priors)
    fields: list[FieldUse] = field(default_factory=list)
    n_rows: int = 0
    settled: float = 0
    """Rows in the full blocks so far."""
    fitted_at: int = 0
    """`n_rows` when the encoder was last fitted."""
    earlier_networks: list[Network] = field(default_factory=list)
    """Those that served before the latest drifts, in case a concept returns."""
    since_drift: int = _TRAININGS_AFTER_DRIFT
    """Trainings since the last one that answered an alarm."""

    @classmethod
    def start(cls, parameters: Parameters) -> Self:
        own = np.empty((0, parameters.n_qubits * parameters.n_layers), np.float32)
        return cls(BlockMonitor(parameters.false_alarm_rate), replay=Replay(own=own))

    @property
    def n_trained_classes(self) -> int:
        return self.network.n_classes if self.network else 0

    @property
    def is_unsettled(self) -> bool:
        return self.n_rows < _DEFAULT_BLOCK_SIZE or self.since_drift < _TRAININGS_AFTER_DRIFT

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
        highest = max(self.calibration.last_label, self.replay.labels.max(initial=-1))
        require(highest < n_classes and self.n_rows >= 0, "a label or a count is out of range")
        require(len(self.earlier_networks) <= _MAX_EARLIER_NETWORKS, "there are too many networks")
        if self.network:
            shape = 1, len(self.network.encoder.inputs)
            require(self.calibration.last_inputs.shape == shape, "the last row is out of shape")
        circuit, observables = self.circuit(parameters)
        for network in filter(None, [self.network, *self.earlier_networks]):
            sizes = (network.to_angles.shape[2], network.readout.shape[1] - 1)
            fits = sizes == (circuit.n_slots, len(observables)) and network.n_classes <= n_classes
            require(fits, "the weights do not fit the circuit")

    def angles(self, rows: Table) -> Floats:
        assert self.network
        return self.network.angles(rows, self.network.encoder.encode(rows))

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        assert self.network
        inputs = self.network.encoder.encode(rows)
        logits = self.network.logits(program, rows, inputs)
        return self.calibration.probabilities(logits, inputs, labels, n_classes)

    def note(self, row: Table, label: int) -> None:
        if self.network:
            self.calibration.last_inputs = self.network.encoder.encode(row)
            self.calibration.last_label = label

    def assess(
        self, program: Program, block: Block, parameters: Parameters, rng: np.random.Generator
    ) -> Doubles | None:
        if not self.network or not self.n_rows:
            return None  # the warm-up has already trained on part of the first block
        rows, labels = block.rows, block.labels
        if self.calibration.has_bonus and len(self.replay):
            old = rng.integers(len(self.replay), size=len(labels) // 4 + 1)
            rows = concatenate([rows, self.replay.rows.table.take(old)])
            labels = np.concatenate([labels, self.replay.labels[old]])
        inputs = self.network.encoder.encode(rows)
        logits = self.network.logits(program, rows, inputs)
        shares = self.priors.updated(block).shares
        weights = block.weights / block.weights.mean()
        counts = np.bincount(block.labels, weights, block.n_classes)
        expected = shares * len(weights)
        caps = np.minimum(1, (float(3) * expected + float(3)) / (counts + 1e-9))
        return self.calibration.update(
            logits,
            inputs,
            labels,
            weights * caps[block.labels],
            block.n_classes,
            len(weights) * np.log(shares[labels[0]]) > -7,
            rng,
        )

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: np.random.Generator,
    ) -> None:
        # Each step changes only a copy, so that a failure leaves this learner as it was.
        draft = replace(self, replay=copy.copy(self.replay))
        draft.since_drift = 0 if after_drift else self.since_drift + 1
        age = self.n_rows + len(block.labels)
        if draft.since_drift < _ADAPTATIONS_PER_DRIFT and parameters.replay:
            block = draft._adapt(program, block, age, rng)
        is_refit_due = draft._is_refit_due(block, age)
        passes = parameters.epochs * _passes_per_epoch(age, block.n_classes, after_drift)
        shares = draft.priors.updated(block).shares
        ratio = (
            parameters.replay
            * float(1)
            * max(float(0.25), min(1, float(4000) / (1 + draft.settled)))
            * min(1, 2 * (1 - shares @ shares) + 0.002) ** float(0)
        )
        draw = draft.replay.draw(block, shares, ratio, passes, rng)
        encoder = draft.network.encoder if draft.network else Encoder()
        if is_refit_due:
            sample = draft._sample(draw.rows, block, shares, rng)
            encoder, draft.fitted_at = encoder.refit(sample, parameters.fields), age
        network = draft._starting_network(encoder, parameters, block.n_classes, age, rng)
        # Small blocks mean many short trainings, each of which must move the weights less.
        rate_scale = min(1.0, parameters.block_size / _DEFAULT_BLOCK_SIZE) ** 0.25
        info = min(1, 2 * (1 - shares @ shares) + float(0.002))
        draft.settled = (
            self.settled * float(0.25) if after_drift else self.settled + len(block.labels)
        )
        maturity = max(float(0.1), (1 + draft.settled / float(4000)) ** -float(0.5))
        rate_scale = rate_scale * info ** float(0.5), maturity
        if after_drift and float(1) < 1:
            network.embedding.forget(float(1))
        own = np.concatenate(
            [
                np.zeros((draw.n_new, self.replay.own.shape[1]), np.float32),
                self.replay.own[draw.drawn],
            ]
        )
        network.fit(program, draw, age, rng, rate_scale, own)
        if own is not None:
            self._own = own[: draw.n_new]
            self.replay.own[draw.drawn] = own[draw.n_new :]
        if is_refit_due:
            draft.fields = field_uses(sample, network)
        vars(self).update(vars(draft), network=network)
        self.note(block.rows[-1:], int(block.labels[-1]))

    def remember(self, block: Block) -> None:
        self.replay.add(block, vars(self).pop("_own", None))
        self.priors = self.priors.updated(block)
        self.n_rows += len(block.labels)

    def for_serving(self, parameters: Parameters) -> Self:
        new = self.start(parameters)
        return replace(self, monitor=new.monitor, replay=new.replay, earlier_networks=[])

    def _adapt(self, program: Program, block: Block, age: int, rng: np.random.Generator) -> Block:
        """Choose the network and the old rows that fit after a drift. Return the rows after it."""
        current = self.network
        if not current or not len(self.replay):
            return block
        block = block.tail(adaptation.change_point(current, program, block))
        names = adaptation.class_renaming(current, program, block, self.replay)
        if names is not None:
            self.network, self.replay.labels = current.renamed(names), names[self.replay.labels]
            self.priors = self.priors.renamed(names)
            return block
        best = adaptation.best_network(current, self.earlier_networks, program, block)
        self.network = current if best is current else best.with_own_tokens()
        if self.since_drift == 0 or best is not current:
            others = [each for each in self.earlier_networks if each is not best]
            self.earlier_networks = [*others, current.with_own_tokens(8192)][
                -_MAX_EARLIER_NETWORKS:
            ]
        self.replay.trust = adaptation.replay_trust(self.replay, best, program, block, age, rng)
        return block

    def _is_refit_due(self, block: Block, age: int) -> bool:
        return (
            age >= min(2 * self.fitted_at, self.fitted_at + _REFIT_EVERY)
            or self.since_drift < _ADAPTATIONS_PER_DRIFT
            or not self.network
            or self.network.encoder.lacks(block.rows)
            or self._has_new_field(block.rows)
        )

    def _has_new_field(self, rows: Table) -> bool:
        names = rows.used_names().values()
        return len(names) <= 128 and not {each.name for each in self.fields}.issuperset(names)

    def _sample(
        self, drawn: Table, block: Block, shares: Doubles, rng: np.random.Generator
    ) -> Table:
        """Rows to fit the encoder to: those `drawn` for this training, if they are enough."""
        n_new = len(block.labels)
        if len(drawn) < min(_SAMPLE_ROWS, len(self.replay) + n_new) / 2:
            return self.replay.draw(block, shares, _SAMPLE_ROWS / n_new, 1, rng).rows
        return drawn

    def _starting_network(
        self,
        encoder: Encoder,
        parameters: Parameters,
        n_classes: int,
        age: int,
        rng: np.random.Generator,
    ) -> Network:
        """A copy of the serving network or, at the start of the stream, a random one."""
        network = self.network
        if not network or (not self.n_rows and age <= _RESTART_ROWS):
            circuit, observables = self.circuit(parameters)
            network = Network.start(encoder, circuit.n_slots, len(observables), rng)
        return network.adapted(encoder, n_classes)


def _passes_per_epoch(age: int, n_classes: int, after_drift: bool) -> float:
    """More for a young model, for many classes and after a drift, where there is more to learn."""
    for_age = float(1) + float(8000) / (age + 3000)
    for_classes = 1 + math.log2(max(2, n_classes) / 2) / 3
    return for_age * for_classes * (2 if after_drift else 1)
