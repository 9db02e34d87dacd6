"""Converts the circuit description to Qiskit's."""

import math
from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

from ketflow.circuits.circuit import Circuit, Gate
from ketflow.errors import InputError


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


def to_observable(mask: int, n_qubits: int) -> SparsePauliOp:
    """The product of Z on a bit mask of qubits."""
    return SparsePauliOp(f"{mask:0{n_qubits}b}".replace("0", "I").replace("1", "Z"))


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
