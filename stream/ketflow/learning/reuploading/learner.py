"""The default recipe: every angle is a trained function of the row, with replay."""

import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.classifier import reuploading_circuit, z_products
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.compiled.index import random_below
from ketflow.data.classes import MAX_CLASSES
from ketflow.data.fields import FieldUse
from ketflow.data.table import Table
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.learning.learner import Block, Readout
from ketflow.learning.parameters import Parameters
from ketflow.learning.randomness import Randomness
from ketflow.learning.reasons import Contributions, Predicted
from ketflow.learning.reuploading import adaptation
from ketflow.learning.reuploading.calibration import Calibration
from ketflow.learning.reuploading.contributions import contributions
from ketflow.learning.reuploading.embedding import Embedding
from ketflow.learning.reuploading.encoder_fit import NARROW, lacks_a_number, refit
from ketflow.learning.reuploading.encoding import Encoder
from ketflow.learning.reuploading.field_use import field_uses
from ketflow.learning.reuploading.network import AVERAGE, LATEST, Network
from ketflow.learning.reuploading.prediction import predict
from ketflow.learning.reuploading.replay import Replay, with_shares
from ketflow.learning.reuploading.runs import Runs
from ketflow.learning.reuploading.schedule import DEFAULT_BLOCK_SIZE, Rates, Schedule
from ketflow.learning.reuploading.training import fit
from ketflow.saved.container import require
from ketflow.saved.reuploading import SavedReuploading

_MAX_EARLIER_NETWORKS = 4
_EARLIER_TOKENS = 8192
_REFIT_EVERY = 2000
_SAMPLE_ROWS = 1200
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
    trains_with_scatter: ClassVar[bool] = True

    monitor: BlockMonitor
    replay: Replay
    network: Network | None = None
    calibration: Calibration = field(default_factory=Calibration)
    schedule: Schedule = field(default_factory=Schedule)
    runs: Runs = field(default_factory=Runs)
    fields: list[FieldUse] = field(default_factory=list)
    fitted_at: int = 0
    """The number of rows when the encoder was last fitted."""
    earlier_networks: list[Network] = field(default_factory=list)
    """Those that served before the latest drifts, in case a concept returns."""
    since_drift: int = _TRAININGS_AFTER_DRIFT
    """Trainings since the last one that answered an alarm."""

    def __post_init__(self) -> None:
        # What a block's training leaves for `remember`. Nothing is saved between the two.
        self._own_angles = self.replay.own_angles[:0].copy()

    @classmethod
    def start(cls, parameters: Parameters) -> Self:
        n_slots = cls.circuit(parameters).n_inputs
        return cls(BlockMonitor(parameters.false_alarm_rate), Replay.empty(n_slots))

    @property
    def n_trained_classes(self) -> int:
        return self.network.n_classes if self.network else 0

    @property
    def is_unsettled(self) -> bool:
        return self.replay.n_seen < DEFAULT_BLOCK_SIZE or self.since_drift < _TRAININGS_AFTER_DRIFT

    @staticmethod
    def circuit(parameters: Parameters) -> ModelCircuit:
        if parameters.custom:
            return parameters.custom.model_circuit
        return _built_in(parameters.n_qubits, parameters.n_layers, parameters.entangle)

    def check(self, parameters: Parameters, n_classes: int) -> None:
        highest = max(self.calibration.last_label, self.replay.labels.max(initial=-1))
        require(highest < n_classes, "a label is out of range")
        require(len(self.earlier_networks) <= _MAX_EARLIER_NETWORKS, "there are too many networks")
        if self.network:
            shape = 1, len(self.network.encoder.inputs)
            require(self.calibration.last_inputs.shape == shape, "the last row is out of shape")
        circuit = self.circuit(parameters)
        require(self.replay.own_angles.shape[1] == circuit.n_inputs, "the memory is out of shape")
        for network in filter(None, [self.network, *self.earlier_networks]):
            fits = network.fits(circuit) and network.n_classes <= n_classes
            require(fits, "the weights do not fit the circuit")

    def angles(self, rows: Table) -> Floats:
        assert self.network
        return self.network.with_weights(self.network.angles(self.network.encode(rows)))

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        assert self.network
        return predict(self.network, self.calibration, program, rows, labels, n_classes)

    def readout(self, n_classes: int) -> Readout:
        assert self.network
        layer = self.network.readout[AVERAGE].astype(np.float64)
        return Readout(layer[:-1], layer[-1], self.calibration.describe_softmax())

    def priors(self, rows: Table, n_classes: int) -> Doubles:
        assert self.network
        return self.calibration.priors(self.network.encoder.encode_inputs(rows), n_classes)

    def explain(self, program: Program, predicted: Predicted, n_checked: int) -> Contributions:
        assert self.network
        return contributions(self.network, self.calibration, program, predicted, n_checked)

    def note(self, row: Table, label: int) -> None:
        if self.network:
            self.calibration.last_inputs = self.network.encoder.encode_inputs(row)
            self.calibration.last_label = label

    def assess(
        self, program: Program, block: Block, parameters: Parameters, rng: Randomness
    ) -> Doubles | None:
        n_new = len(block.labels)
        self.runs.follow(block.labels, block.n_classes)
        self._own_angles = self._own_angles[:0]  # any are an earlier training's
        if not self.network or not self.replay.n_seen:
            return None  # the warm-up has already trained on part of the first block
        rows, labels, calibration = block.rows, block.labels, self.calibration
        if calibration.has_bonus and len(self.replay):
            old = random_below(len(self.replay), n_new // 4 + 1, rng.seed())
            rows = self.replay.rows.after(rows, old)
            labels = np.concatenate([labels, self.replay.labels.take(old)])
        encoded, is_sorted, of_latest = self.network.encode(rows), self.runs.is_sorted, None
        if not is_sorted and self.replay.n_seen // n_new % 2 == 0:
            logits = self.network.logits(program, encoded, LATEST)
            of_latest = calibration.losses(logits, block.labels, block.n_classes)
        logits = self.network.logits(program, encoded)
        weights = block.weights / self.replay.mean_weight(block)
        losses = calibration.update(
            logits, encoded.inputs, labels, weights, block.n_classes, is_sorted, rng.seed()
        )
        if of_latest is not None:
            self.schedule.compare(losses - of_latest)
        if not is_sorted:
            self.schedule.observe(losses, self.replay.shares(block))
        elif self.network.n_classes > 1:
            self.schedule.skip(n_new)
        return losses

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: Randomness,
    ) -> None:
        # Each step changes only a copy, so that a failure leaves this learner as it was.
        draft = copy.copy(self)
        draft.since_drift = 0 if after_drift else self.since_drift + 1
        age, shares = self.replay.n_seen + len(block.labels), self.replay.shares(block)
        if after_drift:
            draft.schedule = self.schedule.after_drift()
        rates = draft.schedule.rates(parameters, age, shares, after_drift)
        if draft.since_drift < _ADAPTATIONS_PER_DRIFT and rates.replay and not self.runs.is_sorted:
            block = draft._adapt(program, block, Schedule().rates(parameters, age, shares), rng)
        draw = draft.replay.draw(block, rates.replay, rates.passes, rng.seed())
        if self.runs.is_sorted:
            draw = with_shares(draw, shares)
        encoder, sample = draft.network.encoder if draft.network else Encoder(), None
        if draft._is_refit_due(encoder, block.rows, age):
            sample = draft._sample(draw.rows, block, rng)
            encoder, draft.fitted_at = refit(encoder, sample, parameters.fields), age
        network = draft._starting_network(encoder, parameters, block.n_classes, age, rng)
        own_angles, before = fit(network, program, draw, rates, rng), self.network
        vars(self).update(vars(draft), network=network)
        if own_angles is not None:
            self._own_angles = own_angles
        if sample is not None:
            self.fields = field_uses(sample, network)
        if not before or before.encoder is not encoder:
            self.note(block.rows[-1:], int(block.labels[-1]))

    def remember(self, block: Block) -> None:
        self.replay.add(block, self._own_angles)

    def for_serving(self, parameters: Parameters) -> Self:
        network = self.network
        if network:  # A training changes a copy of the other weights.
            network = replace(network, embedding=network.embedding.unchanging())
        calibration = replace(self.calibration, bonus=self.calibration.bonus.copy())
        kept = {"network": network, "calibration": calibration, "fields": self.fields}
        return replace(self.start(parameters), **kept)  # type: ignore[arg-type]

    def _adapt(self, program: Program, block: Block, rates: Rates, rng: Randomness) -> Block:
        """Choose the network and the old rows that fit after a drift. Return the rows after it."""
        current, self.replay = self.network, copy.copy(self.replay)
        if not current or not len(self.replay):
            return block
        block = block.tail(adaptation.change_point(current, program, block))
        names = adaptation.class_renaming(current, program, block, self.replay)
        if names is not None:
            self.network, self.replay.labels = current.renamed(names), names[self.replay.labels]
            return block
        best = adaptation.best_network(current, self.earlier_networks, program, block)
        if best is not current:
            self.network = best.detached()
        if self.since_drift == 0 or best is not current:
            others = [each for each in self.earlier_networks if each is not best]
            retired = current.detached(_EARLIER_TOKENS)
            self.earlier_networks = [*others, retired][-_MAX_EARLIER_NETWORKS:]
        self.replay.trust = adaptation.replay_trust(self.replay, best, program, block, rates, rng)
        return block

    def _is_refit_due(self, encoder: Encoder, rows: Table, age: int) -> bool:
        is_old = age >= min(2 * self.fitted_at, self.fitted_at + _REFIT_EVERY)
        if is_old or self.since_drift < _ADAPTATIONS_PER_DRIFT:
            return True
        if encoder.knows(rows):
            return False
        names = rows.used_names().values()
        is_new = len(names) <= NARROW and not {each.name for each in self.fields}.issuperset(names)
        return is_new or lacks_a_number(encoder, rows)

    def _sample(self, drawn: Table, block: Block, rng: Randomness) -> Table:
        """Rows to fit the encoder to: those `drawn` for this training, if they are enough."""
        n_new = len(block.labels)
        if len(drawn) < min(_SAMPLE_ROWS, len(self.replay) + n_new) / 2:
            return self.replay.draw(block, _SAMPLE_ROWS / n_new, 1, rng.seed()).rows
        return drawn

    def _starting_network(
        self,
        encoder: Encoder,
        parameters: Parameters,
        n_classes: int,
        age: int,
        rng: Randomness,
    ) -> Network:
        """A copy of the serving network or, at the start of the stream, a random one."""
        network = self.network
        if not network or (not self.replay.n_seen and age <= _RESTART_ROWS):
            network = Network.start(encoder, self.circuit(parameters), rng.generator)
        elif not self.replay.n_seen:
            # The first block's rows come again as if new, and their tokens would know their labels.
            network = replace(network, embedding=Embedding.empty(network.embedding.n_slots))
        return network.adapted(encoder, n_classes)


@lru_cache(maxsize=16)
def _built_in(n_qubits: int, n_layers: int, entangle: bool) -> ModelCircuit:
    circuit = reuploading_circuit(n_qubits, n_layers, entangle)
    return ModelCircuit.plain(circuit, circuit.n_slots, z_products(n_qubits))
