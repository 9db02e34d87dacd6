"""Random Qiskit circuits with parameter expressions, and what Qiskit makes of them."""

import numpy as np
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector

STANDARD = {
    name: gate for name, gate in get_standard_gate_name_mapping().items() if isinstance(gate, Gate)
}
# Each has a value, and a moderate slope, for parameters from 0.1 to 0.9.
EXPRESSIONS = [
    lambda a, b: a,
    lambda a, b: -a,
    lambda a, b: 2 * (np.pi - a) * (np.pi - b),
    lambda a, b: a / 3 - 1.25e-1 * b + 4,
    lambda a, b: a - (b - a * b),
    lambda a, b: a / (b + 1) / (a + 2),
    lambda a, b: -(a**2) + (-b) ** 3 + (a + 1) ** -1.5,
    lambda a, b: a**b * 2**a,
    lambda a, b: a.sin() * b.cos() - a.tan(),
    lambda a, b: a.arcsin() + (b * b).arccos() + (3 * a).arctan(),
    lambda a, b: (-a).exp() * (b + 0.5).log(),
    lambda a, b: abs(a - 2) * (b - 2).sign() + a.conjugate(),
    lambda a, b: 0.7,
]


def random_qiskit_circuit(rng, n_qubits, n_gates, name="x", nested=True):
    """Parameters are shared, and some gates are wrapped, inverted or controlled."""
    circuit, parameters = QuantumCircuit(n_qubits), ParameterVector(name, int(rng.integers(1, 13)))
    for qubit in range(n_qubits):
        circuit.u(parameters[qubit % len(parameters)] + 0.5, qubit, 0.3, qubit)
    fitting = [gate for gate in STANDARD.values() if gate.num_qubits <= n_qubits]
    for at in rng.integers(len(fitting), size=n_gates):
        angles = []
        for _ in fitting[at].params:
            a, b = (parameters[int(each)] for each in rng.integers(len(parameters), size=2))
            angles.append(EXPRESSIONS[rng.integers(len(EXPRESSIONS))](a, b))
        gate, way = fitting[at].base_class(*angles), rng.integers(12) if nested else -1
        if way == 0 and gate.num_qubits:
            inner = QuantumCircuit(gate.num_qubits, global_phase=0.4, name="h")
            inner.append(gate, inner.qubits[::-1])
            gate = inner.to_gate()
        elif way == 1:
            gate = gate.inverse(annotated=not angles)
        elif way == 2 and 0 < gate.num_qubits < min(n_qubits, 3):
            gate = gate.control(1, ctrl_state=int(rng.integers(2)), annotated=not angles)
        circuit.append(gate, rng.choice(n_qubits, gate.num_qubits, replace=False).tolist())
    circuit.barrier()
    return circuit


def random_observables(rng, n_qubits, n_observables=3):
    def label():
        return "".join(rng.choice(list("IXYZ"), n_qubits))

    return [
        SparsePauliOp([label() for _ in range(size)], rng.uniform(-1, 1, size))
        for size in rng.integers(1, 4, n_observables)
    ]


def qiskit_expectations(circuit, observables, values):
    state = Statevector(circuit.assign_parameters(np.asarray(values, float)))
    return np.array([state.expectation_value(each).real for each in observables])


def qiskit_gradient(circuit, observables, values, slopes, step=1e-5):
    """By central differences in double precision."""
    moves = step * np.eye(len(values))
    ahead, behind = (
        np.array([qiskit_expectations(circuit, observables, values + way * move) for move in moves])
        for way in (1, -1)
    )
    return (ahead - behind) @ slopes / (2 * step)


def write_circuits(folder, **circuits):
    """The path of an OpenQASM 3 file for each."""
    paths = {name: folder / f"{name}.qasm" for name in circuits}
    for name, path in paths.items():
        path.write_text(qasm3.dumps(circuits[name]))
    return paths
