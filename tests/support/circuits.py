"""Random circuits, and a plain reference for them built from Qiskit's matrices."""

import itertools

import numpy as np
from hypothesis import strategies as st
from qiskit.circuit.library import SwapGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, Pauli, Statevector

from ketflow.circuits.circuit import FIXED_GATES, Circuit, Gate

ROTATIONS = ["r" + "".join(axes) for n in (1, 2) for axes in itertools.product("xyz", repeat=n)]
WIDTHS = FIXED_GATES | {name: len(name) - 1 for name in ROTATIONS}


def random_circuit(rng, n_qubits, n_gates, n_slots, names=tuple(WIDTHS)):
    """Slots may be shared or unused, and some rotations are constant."""
    gates = []
    for name in rng.choice([name for name in names if WIDTHS[name] <= n_qubits], n_gates).tolist():
        qubits = tuple(rng.choice(n_qubits, WIDTHS[name], replace=False).tolist())
        if name in FIXED_GATES:
            gates.append(Gate(name, qubits))
        elif n_slots and rng.random() < 0.8:
            gates.append(Gate(name, qubits, slot=int(rng.integers(n_slots))))
        else:
            gates.append(Gate(name, qubits, angle=rng.uniform(-7, 7)))
    return Circuit(n_qubits, tuple(gates), n_slots)


@st.composite
def cases(draw, max_qubits=6, max_gates=40):
    """A circuit, some observables and a few rows of angles."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_qubits = draw(st.integers(1, max_qubits))
    few = draw(st.lists(st.sampled_from(list(WIDTHS)), min_size=1, max_size=5))
    names = draw(st.sampled_from([tuple(WIDTHS), ("ry", *few), ("h", *few)]))
    circuit = random_circuit(rng, n_qubits, rng.integers(max_gates), int(rng.integers(20)), names)
    masks = rng.integers(2**n_qubits, size=draw(st.sampled_from([1, 3, 20]))).tolist()
    return circuit, masks, rng.uniform(-7, 7, (2, circuit.n_slots)).astype(np.float32)


def _operator(gate, row):
    if gate.paulis:
        half = (gate.angle if gate.slot is None else float(row[gate.slot])) / 2
        pauli = Pauli(gate.paulis.upper()[::-1]).to_matrix()
        return Operator(np.cos(half) * np.eye(len(pauli)) - 1j * np.sin(half) * pauli)
    if gate.name == "sqrt_swap":
        return Operator(((1 + 1j) * np.eye(4) + (1 - 1j) * SwapGate().to_matrix()) / 2)
    return Operator(get_standard_gate_name_mapping()[gate.name])


def reference_state(circuit, row):
    state = Statevector.from_int(0, 2**circuit.n_qubits)
    for gate in circuit.gates:
        state = state.evolve(_operator(gate, row), list(gate.qubits))
    return state


def reference_probabilities(circuit, angles):
    return np.array([reference_state(circuit, row).probabilities() for row in angles])


def reference_expectations(circuit, masks, angles):
    odd = np.bitwise_count(np.arange(2**circuit.n_qubits)[:, None] & np.array(masks)) % 2
    return reference_probabilities(circuit, angles) @ (1.0 - 2.0 * odd)
