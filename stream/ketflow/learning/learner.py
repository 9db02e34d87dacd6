"""What the classifier asks of a recipe, and the settings that every recipe is given."""

import math
import numbers
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.circuit import MAX_QUBITS, Circuit
from ketflow.data.table import Table
from ketflow.errors import InputError

MAX_CLASSES = 1000
MAX_BLOCK_SIZE = 20_000
MAX_LAYERS = 64

Retrain = Literal["always", "drift"]
Recipe = Literal["default", "paper"]

_RANGES = {
    "n_qubits": (1, MAX_QUBITS),
    "n_layers": (1, MAX_LAYERS),
    "block_size": (1, MAX_BLOCK_SIZE),
    "seed": (0, 2**63 - 1),
    "epochs": (1, 1000),
    "replay": (0.0, 100.0),
    "false_alarm_rate": (1e-9, 0.5),
}
_CHOICES = {"retrain": ("always", "drift"), "recipe": ("default", "paper")}


@dataclass(frozen=True)
class Parameters:
    """The classifier's parameters, other than its backend."""

    n_qubits: int
    n_layers: int
    block_size: int
    seed: int
    retrain: Retrain
    false_alarm_rate: float
    epochs: int
    replay: float
    entangle: bool
    recipe: Recipe

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value, whole = getattr(self, name), isinstance(low, int)
            is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
            if not is_number or math.isnan(value) or not low <= value <= high:
                kind = "a whole number" if whole else "a number"
                raise InputError(f"{name} must be {kind} from {low} to {high}, got {value!r}")
            # Plain types, so that a numpy integer or a boolean is saved as what it means.
            object.__setattr__(self, name, type(low)(value))
        object.__setattr__(self, "entangle", bool(self.entangle))
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")


class Block(NamedTuple):
    """Labelled rows. Labels index the first `n_classes` classes."""

    rows: Table
    labels: Ints
    n_classes: int

    def tail(self, start: int) -> "Block":
        return Block(self.rows[start:], self.labels[start:], self.n_classes)


class DivergedError(ArithmeticError):
    """Training ended with weights that are not finite."""


class Learner(Protocol):
    """A recipe's whole state. A label of -1 is no label."""

    @property
    def n_trained_classes(self) -> int:
        """0 until the first training."""

    @property
    def is_unsettled(self) -> bool:
        """Whether it needs the next block even where it trains only on drift."""

    @property
    def feature_names(self) -> tuple[str, ...]: ...

    def circuit(self, parameters: Parameters) -> tuple[Circuit, tuple[int, ...]]:
        """The circuit and its observables."""

    def check(self, parameters: Parameters, n_classes: int) -> None:
        """Refuse loaded state that does not fit these."""

    def angles(self, rows: Table) -> Floats: ...

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        """Each row's prediction, given the labels of the rows before it. Changes nothing."""

    def note(self, row: Table, label: int) -> None:
        """Take note of the newest labelled row."""

    def assess(self, program: Program, block: Block, rng: np.random.Generator) -> Doubles | None:
        """The log losses of a full block that has not been trained on, if the recipe uses them."""

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: np.random.Generator,
    ) -> None:
        """Train on the block and on replayed rows. If this raises, predictions are unchanged."""

    def remember(self, block: Block) -> None:
        """Offer a full block for later replay."""
