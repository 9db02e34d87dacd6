"""The classifier's parameters, which every recipe is given."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ketflow.checks import one_of, real_number, whole_number
from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.data.blocks import MAX_BLOCK_SIZE
from ketflow.data.fields import FieldType, check_fields
from ketflow.data.values import Label, read_label
from ketflow.errors import InputError
from ketflow.learning.custom_circuit import CustomCircuit

MAX_LAYERS = 64
MIN_FLAG_SHARE = 0.0001

Retrain = Literal["always", "drift"]
Recipe = Literal["default", "paper"]


@dataclass
class Parameters:
    """All but the backend, as plain values within their ranges."""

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
    fields: dict[str, FieldType]
    positive: Label | None
    threshold: float | None
    flag_share: float | None
    custom: CustomCircuit | None = None

    def __post_init__(self) -> None:
        self.n_qubits = whole_number("n_qubits", self.n_qubits, 1, MAX_QUBITS)
        self.n_layers = whole_number("n_layers", self.n_layers, 1, MAX_LAYERS)
        self.block_size = whole_number("block_size", self.block_size, 1, MAX_BLOCK_SIZE)
        self.seed = whole_number("seed", self.seed, 0)
        self.retrain = one_of("retrain", self.retrain, get_args(Retrain))
        self.false_alarm_rate = real_number("false_alarm_rate", self.false_alarm_rate, 1e-9, 0.5)
        self.epochs = whole_number("epochs", self.epochs, 1, 1000)
        self.replay = real_number("replay", self.replay, 0, 100)
        self.entangle = bool(self.entangle)
        self.recipe = one_of("recipe", self.recipe, get_args(Recipe))
        self.fields = check_fields(self.fields)
        self._check_decision()
        if self.custom and self.recipe == "paper":
            raise InputError("the paper's recipe takes no feature_map, ansatz or observables")
        if self.custom and self.custom.n_qubits != self.n_qubits:
            theirs = self.custom.n_qubits
            raise InputError(f"n_qubits must be {theirs}, as in the circuit, got {self.n_qubits}")

    def plain(self) -> dict[str, Any]:
        """A copy of all but the custom circuit."""
        return {name: copy(getattr(self, name)) for name in PLAIN_PARAMETERS}

    def _check_decision(self) -> None:
        self.positive = read_label(self.positive)
        if self.threshold is not None:
            self.threshold = real_number("threshold", self.threshold, 0, 1)
        if self.flag_share is not None:
            self.flag_share = real_number("flag_share", self.flag_share, MIN_FLAG_SHARE, 1)
        bars = [name for name in ("threshold", "flag_share") if getattr(self, name) is not None]
        if len(bars) > 1:
            raise InputError("threshold and flag_share cannot both be set")
        if bars and self.positive is None:
            raise InputError(f"{bars[0]} needs positive, the class to flag")
        if self.positive is not None and not bars:
            raise InputError("positive needs threshold or flag_share, to say when it is flagged")


PLAIN_PARAMETERS = tuple(name for name in Parameters.__dataclass_fields__ if name != "custom")
