"""A user's feature map, ansatz and observables, with their parameters scaled for training."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ketflow.backends.formulas import CompiledFormulas
from ketflow.backends.parametric import compile_parametric
from ketflow.backends.registry import make_backend
from ketflow.circuits.classifier import z_products
from ketflow.circuits.formulas import FormulaBuilder, Formulas, Interval, Term
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.circuits.observables import PauliSum, measurements
from ketflow.circuits.parametric import CircuitBuilder, ParametricCircuit
from ketflow.errors import InputError
from ketflow.saved.container import require

MAX_INPUTS = 1024
MAX_OBSERVABLES = 1024

_ROUNDING = 1e-5  # of the native engine's expectations
# Far beyond any value that a learner gives.
_ANY: Interval = (-1e3, 1e3)
# A parameter is kept in the first of these in which its formulas, such as arcsin(x), have values.
_RANGES: tuple[Interval, ...] = (_ANY, (-0.99, 0.99), (0.01, 0.99), (1.01, 2.99))


@dataclass(frozen=True)
class CustomCircuit:
    """The feature map and then the ansatz, `n_layers` times, each with parameters of its own."""

    feature_map: ParametricCircuit
    ansatz: ParametricCircuit | None
    observables: tuple[PauliSum, ...] | None
    n_layers: int
    scaling: Formulas

    def __post_init__(self) -> None:
        whole = self.model_circuit
        sizes = {self.scaling.n_parameters, len(self.scaling.outputs)}
        require(sizes == {whole.parametric.n_parameters}, "the scaling does not fit the circuit")
        trained, observables = whole.as_trained()
        undefined = trained.formulas.undefined([_ANY] * trained.n_parameters)
        require(not undefined, "an angle may have no value")
        measurements(observables)  # which refuses too many

    @classmethod
    def of(
        cls,
        feature_map: ParametricCircuit,
        ansatz: ParametricCircuit | None,
        observables: tuple[PauliSum, ...] | None,
        n_layers: int,
    ) -> "CustomCircuit":
        scaling = _scaling(_layered(feature_map, ansatz, n_layers))
        return cls(feature_map, ansatz, observables, n_layers, scaling)

    @cached_property
    def model_circuit(self) -> ModelCircuit:
        whole, n_qubits = _layered(self.feature_map, self.ansatz, self.n_layers), self.n_qubits
        observables = self.observables
        if observables is None:
            observables = tuple(PauliSum.of_mask(mask, n_qubits) for mask in z_products(n_qubits))
        if not 1 <= len(observables) <= MAX_OBSERVABLES:
            count = len(observables)
            raise InputError(f"there are {count:,} observables; give 1 to {MAX_OBSERVABLES:,}")
        if widths := {each.n_qubits for each in observables} - {n_qubits}:
            raise InputError(
                f"an observable is on {min(widths)} qubits, and the circuit {n_qubits}"
            )
        n_inputs = self.n_layers * self.feature_map.n_parameters
        return ModelCircuit(whole, n_inputs, observables, self.scaling)

    @property
    def n_qubits(self) -> int:
        return self.feature_map.n_qubits

    def require_signal(self) -> Self:
        """Refuse a circuit whose model would predict from the labels alone, and look healthy."""
        whole = self.model_circuit
        size = 16, whole.parametric.n_parameters
        values = np.random.default_rng(0).uniform(-np.pi, np.pi, size).astype(np.float32)
        values[:, whole.n_inputs :] = values[0, whole.n_inputs :]
        found = compile_parametric(make_backend(), *whole.as_trained()).expectations(values)
        if np.ptp(found, axis=0).max() < _ROUNDING:
            raise InputError(
                "no observable changes with the feature map's parameters, so nothing could be "
                "learned: measure others, or start with gates such as H that move the qubits off 0"
            )
        return self


def _layered(
    feature_map: ParametricCircuit, ansatz: ParametricCircuit | None, n_layers: int
) -> ParametricCircuit:
    n_inputs, n_weights = feature_map.n_parameters, ansatz.n_parameters if ansatz else 0
    if ansatz and ansatz.n_qubits != feature_map.n_qubits:
        raise InputError(
            f"feature_map has {feature_map.n_qubits} qubits, and ansatz {ansatz.n_qubits}"
        )
    if not feature_map.circuit.n_slots:
        raise InputError("feature_map has no parameter, so no row could change the circuit")
    if not 1 <= n_layers * n_inputs <= MAX_INPUTS:
        raise InputError(
            f"feature_map takes {n_layers * n_inputs:,} values from each row; "
            f"the limit is {MAX_INPUTS:,}"
        )
    builder = CircuitBuilder(feature_map.n_qubits, n_layers * (n_inputs + n_weights))
    for layer in range(n_layers):
        builder.include(feature_map, range(layer * n_inputs, (layer + 1) * n_inputs))
        if ansatz:
            first = n_layers * n_inputs + layer * n_weights
            builder.include(ansatz, range(first, first + n_weights))
    return builder.finish()


def _scaling(circuit: ParametricCircuit) -> Formulas:
    """Makes a step in each trained value turn the gates about as far as it would turn one angle."""
    formulas, size = circuit.formulas, circuit.n_parameters
    ranges, gains = _ranges(formulas), np.ones(size)
    uses = np.bincount([gate.slot for gate in circuit.circuit.gates if gate.slot is not None])
    rng = np.random.default_rng(0)
    values = rng.uniform(-np.pi, np.pi, (256, size)).astype(np.float32)
    # With random signs, a squared sum of slopes is on average the sum of their squares.
    signs = (rng.choice([-1, 1], (len(values), len(uses))) * np.sqrt(uses)).astype(np.float32)
    for _ in range(3):  # The slopes depend on where the gains put the parameters.
        scaled = CompiledFormulas(formulas.after(_scaled(ranges, gains.tolist())))
        slopes = np.sqrt(np.square(scaled.pull_back(values, signs), dtype=float).mean(axis=0))
        gains = (gains / np.where(slopes > 0, slopes, 1)).clip(1e-6, 1e3)
    return _scaled(ranges, [float(f"{gain:.2g}") for gain in gains])


def _ranges(formulas: Formulas) -> list[Interval]:
    chosen, sources = [0] * formulas.n_parameters, formulas.sources()
    while undefined := formulas.undefined(_RANGES[each] for each in chosen):
        parameters = frozenset[int]().union(*(sources[each] for each in undefined))
        widest = min((chosen[each] for each in parameters), default=len(_RANGES))
        if widest + 1 >= len(_RANGES):
            raise InputError(
                "an angle's formula has no finite value for some parameters in each of the ranges "
                "-1 to 1, 0 to 1 and 1 to 3, so it cannot be trained"
            )
        for each in parameters:
            chosen[each] = max(chosen[each], widest + 1)
    return [_RANGES[each] for each in chosen]


def _scaled(ranges: list[Interval], gains: list[float]) -> Formulas:
    builder, outputs = FormulaBuilder(len(ranges)), []
    for at, ((low, high), gain) in enumerate(zip(ranges, gains, strict=True)):
        if (low, high) == _ANY:
            outputs.append(Term(at, gain))
        else:
            height = (high - low) / math.pi
            bounded = builder.apply("arctan", Term(at, gain / height))
            outputs.append(bounded.affine(height, (low + high) / 2))
    return builder.finish(outputs)
