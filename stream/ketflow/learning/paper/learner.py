"""The published recipe: one selected feature per qubit, a parity readout, a little replay."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.classifier import paper_circuit, parity
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.data.columns import Columns, Kind
from ketflow.data.fields import FieldUse, inferred_types
from ketflow.data.table import Table, empty_table
from ketflow.drift.paper import PaperMonitor
from ketflow.learning.learner import Block, DivergedError, Readout
from ketflow.learning.parameters import Parameters
from ketflow.learning.randomness import Randomness
from ketflow.learning.reasons import SMALLEST, Contributions, Predicted, strongest_fields
from ketflow.saved.container import require
from ketflow.saved.model import SavedPaper

_RATE = 0.3
_BATCH = 32
_SMALLEST_PROBABILITY = 1e-3
_NOT_SELECTED = "the published recipe selects one number for each qubit"


@dataclass
class PaperLearner:
    """The first class is the paper's +1, and the second its -1."""

    record: ClassVar[type] = SavedPaper
    max_classes: ClassVar[int] = 2
    trains_early: ClassVar[bool] = False
    # Its loss takes the parity for a probability, and leaps where scatter pushes that to 0.
    trains_with_scatter: ClassVar[bool] = False

    monitor: PaperMonitor = field(default_factory=PaperMonitor)
    selected: Columns = ()
    """The features on the qubits. With too few of them, the last qubits get no data."""
    lows: Doubles = field(default_factory=lambda: np.empty(0))
    spans: Doubles = field(default_factory=lambda: np.empty(0))
    weights: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    previous: Table = field(default_factory=empty_table)
    """The last block trained on."""
    previous_labels: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    previous_weights: Doubles = field(default_factory=lambda: np.empty(0))
    fields: list[FieldUse] = field(default_factory=list)

    @classmethod
    def start(cls, parameters: Parameters) -> Self:
        return cls()

    @property
    def n_trained_classes(self) -> int:
        return 2 if len(self.weights) else 0

    @property
    def is_unsettled(self) -> bool:
        return False

    def circuit(self, parameters: Parameters) -> ModelCircuit:
        n_qubits = parameters.n_qubits
        circuit = paper_circuit(n_qubits, parameters.n_layers)
        return ModelCircuit.plain(circuit, n_qubits, [parity(n_qubits)])

    def check(self, parameters: Parameters, n_classes: int) -> None:
        require(n_classes <= 2, "the paper's recipe has two classes")
        shapes = {self.previous_labels.shape, self.previous_weights.shape}
        require(shapes == {(len(self.previous),)}, "the last block is out of shape")
        if len(self.weights):
            n_qubits = parameters.n_qubits
            require(self.weights.shape == (n_qubits * parameters.n_layers,), "bad weights")
            require(self.lows.shape == self.spans.shape == (n_qubits,), "bad ranges")
            require(np.isfinite(self.weights).all(), "a weight is not a finite number")
            require(len(self.selected) <= n_qubits and n_classes, "bad features or classes")

    def angles(self, rows: Table) -> Floats:
        return _with_weights(
            _scale(self._values(rows, len(self.lows)), self.lows, self.spans), self.weights
        )

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        if n_classes == 1:
            return np.ones((len(rows), 1))
        return _probabilities(program, self.angles(rows))

    def readout(self, n_classes: int) -> Readout:
        if n_classes == 1:
            return Readout(np.zeros((1, 1)), np.ones(1))
        return Readout(np.array([[0.5, -0.5]]), np.full(2, 0.5))

    def priors(self, rows: Table, n_classes: int) -> Doubles:
        return np.zeros((len(rows), n_classes))

    def explain(self, program: Program, predicted: Predicted, n_checked: int) -> Contributions:
        """With a field on each qubit, leaving each out costs little more than the gradient."""
        rows, _, whole, decisions = predicted
        angles, fields = self.angles(rows), np.zeros(len(rows.keys))
        row_of, signs = np.arange(len(rows)).repeat(rows.widths), 1 - 2 * decisions
        for qubit, column in enumerate(self.selected):
            missing = angles.copy()
            missing[:, qubit] = np.pi / 2
            losses = np.log(whole + SMALLEST) - np.log(_probabilities(program, missing) + SMALLEST)
            cells = np.flatnonzero(rows.keys == column.key)
            fields[cells] = (signs * (losses[:, 0] - losses[:, 1]))[row_of[cells]]
        checked = strongest_fields(rows.spans, fields, fields, decisions, n_checked)
        return Contributions(fields, np.zeros(len(fields)), np.zeros(len(rows)), checked)

    def note(self, row: Table, label: int) -> None:
        """The recipe learns only from whole blocks."""

    def assess(
        self, program: Program, block: Block, parameters: Parameters, rng: Randomness
    ) -> None:
        """The first block selects the features, and the next two go to the drift monitor."""
        if not len(self.weights):
            ranked, n_qubits = _rank_features(block, rng.generator), parameters.n_qubits
            self.selected = ranked[:n_qubits]
            used = {column.name for column in self.selected}
            self.fields = [
                FieldUse(name, kind, name in used, "" if name in used else _NOT_SELECTED)
                for name, (kind, _) in inferred_types(block.rows).items()
            ]
            # With none left over, the monitor shares the classifier's weakest features.
            self.monitor.features = tuple(column.name for column in ranked[: n_qubits + 2][-2:])

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: Randomness,
    ) -> None:
        n_qubits, weights, random = parameters.n_qubits, self.weights.copy(), rng.generator
        if not len(weights):
            n_weights = n_qubits * parameters.n_layers
            weights = random.uniform(-np.pi, np.pi, n_weights).astype(np.float32)
        replayed = self._draw(round(parameters.replay * len(block.labels)), random)
        values = self._values(block.rows, n_qubits)
        lows = np.nan_to_num(np.fmin.reduce(values))
        spans = np.nan_to_num(np.fmax.reduce(values) - lows)
        values = np.concatenate([values, self._values(self.previous, n_qubits)[replayed]])
        features = _scale(values, lows, spans)
        signs = 1 - 2 * np.concatenate([block.labels, self.previous_labels[replayed]])[:, None]
        importance = np.concatenate([block.weights, self.previous_weights[replayed]])[:, None]
        pulls = signs * importance / importance.mean()

        for _ in range(parameters.epochs):
            for batch in np.array_split(random.permutation(len(signs)), -(-len(signs) // _BATCH)):
                parities, pullback = program.differentiate(_with_weights(features[batch], weights))
                likelihoods = np.maximum((signs[batch] * parities + 1) / 2, _SMALLEST_PROBABILITY)
                slopes = pullback((-pulls[batch] / (2 * likelihoods)).astype(np.float32))
                weights -= _RATE * slopes[:, n_qubits:].mean(axis=0)
        if not np.isfinite(weights).all():
            raise DivergedError("training diverged")
        self.lows, self.spans, self.weights = lows, spans, weights
        self.previous = Table.of_columns(self.selected, block.rows.select(self.selected))
        self.previous_labels, self.previous_weights = block.labels, block.weights

    def remember(self, block: Block) -> None:
        """Only a block that was trained on is replayed."""

    def for_serving(self, parameters: Parameters) -> Self:
        serving = "selected", "lows", "spans", "weights", "fields"
        return type(self)(**{name: getattr(self, name) for name in serving})

    def _values(self, rows: Table, n_qubits: int) -> Doubles:
        values = np.zeros((len(rows), n_qubits))
        values[:, : len(self.selected)] = rows.select(self.selected)
        return values

    def _draw(self, size: int, rng: np.random.Generator) -> Ints:
        """Half from each class of the previous block, without replacement."""
        groups = (np.flatnonzero(self.previous_labels == label) for label in (0, 1))
        return np.concatenate([rng.permutation(group)[: size // 2] for group in groups])


def _probabilities(program: Program, angles: Floats) -> Doubles:
    first = (program.expectations(angles).astype(np.float64).clip(-1, 1) + 1) / 2
    return np.hstack([first, 1 - first])


def _rank_features(block: Block, rng: np.random.Generator) -> Columns:
    """The numeric columns, by falling mutual information with the label."""
    from sklearn.feature_selection import mutual_info_classif

    columns = [column for column in block.rows.columns if column.kind == Kind.NUMBER]
    if not columns or np.bincount(block.labels).max() < 2:
        return tuple(columns)
    values = block.rows.select(tuple(columns))
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    scores = mutual_info_classif(filled, block.labels, random_state=int(rng.integers(2**31)))
    return tuple(columns[at] for at in np.argsort(-scores, kind="stable"))


def _scale(values: Doubles, lows: Doubles, spans: Doubles) -> Floats:
    """Min-max to [0, 1], counted in half turns. A missing value goes in the middle."""
    scaled = (values - lows) / np.where(spans > 0, spans, np.inf)
    return np.asarray(np.pi * np.nan_to_num(scaled, nan=0.5).clip(0, 1), np.float32)


def _with_weights(features: Floats, weights: Floats) -> Floats:
    return np.hstack([features, np.broadcast_to(weights, (len(features), len(weights)))])
