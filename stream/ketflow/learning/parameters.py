"""The classifier's parameters, which every recipe is given."""

import math
import numbers
from dataclasses import dataclass
from typing import Literal

from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.data.blocks import MAX_BLOCK_SIZE
from ketflow.errors import InputError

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
