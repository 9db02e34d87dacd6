"""Converts the circuit description to Qiskit's."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector
from qiskit.quantum_info import SparsePauliOp

from ketflow.circuits.circuit import Circuit, Gate
from ketflow.circuits.observables import PauliSum
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.errors import InputError

_OPERATORS = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
}


def to_qiskit(circuit: Circuit, angles: Sequence[Any] | None = None) -> QuantumCircuit:
    """The same circuit in Qiskit's standard gates, up to a global phase.

    `angles` gives each slot a number or a `ParameterExpression`. By default slot i is `angle[i]`.
    """
    if angles is None:
        angles = ParameterVector("angle", circuit.n_slots)
    if len(angles) != circuit.n_slots:
        raise InputError(f"the circuit takes {circuit.n_slots} angles, got {len(angles)}")
    result = QuantumCircuit(circuit.n_qubits)
    for gate in circuit.gates:
        if gate.paulis:
            _rotate(result, gate, gate.angle if gate.slot is None else angles[gate.slot])
        elif gate.name == "sqrt_swap":
            for rotation in (result.rxx, result.ryy, result.rzz):
                rotation(math.pi / 4, *gate.qubits)
        else:
            getattr(result, gate.name)(*gate.qubits)
    return result


def bound_to_qiskit(parametric: ParametricCircuit, values: Sequence[Any]) -> QuantumCircuit:
    """`values` gives each parameter a number or a `ParameterExpression`."""
    angles = parametric.formulas.fold(values, _affine, _apply)
    return to_qiskit(parametric.circuit, angles)


def to_observable(observable: PauliSum) -> SparsePauliOp:
    return SparsePauliOp.from_list(observable.terms)


def _affine(value: Any, scale: float, offset: float) -> Any:
    if not scale:
        return offset
    scaled = value if scale == 1 else value * scale
    return scaled + offset if offset else scaled


def _apply(operation: str, *operands: Any) -> Any:
    if not any(isinstance(each, ParameterExpression) for each in operands):
        return float(getattr(np, operation)(*operands))
    if operation in _OPERATORS:
        return _OPERATORS[operation](*operands)
    return getattr(operands[0], operation)()


def _rotate(circuit: QuantumCircuit, gate: Gate, angle: Any) -> None:
    if len(set(gate.paulis)) == 1:
        getattr(circuit, gate.name)(angle, *gate.qubits)
        return
    # Qiskit has no gate for most mixed pairs: turn each axis into Z, and back.
    turned = list(zip(gate.paulis, gate.qubits, strict=True))
    for axis, qubit in turned:
        if axis != "z":
            (circuit.h if axis == "x" else circuit.sx)(qubit)
    circuit.rzz(angle, *gate.qubits)
    for axis, qubit in turned:
        if axis != "z":
            (circuit.h if axis == "x" else circuit.sxdg)(qubit)
