"""An integrated filter on each stock simulator, by the fastest route that it offers.

Each takes a filter and returns a function from (patches, slots) angles to the mean share of ones.
"""

import jax
import numpy as np
import pennylane as qml
import qulacs
from qiskit import transpile
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator

from benchmarks import jax_circuits
from ketflow.circuits.to_qiskit import to_qiskit


def on_qulacs(filter_):
    n = filter_.circuit.n_qubits
    circuit, state = qulacs.ParametricQuantumCircuit(n), qulacs.QuantumState(n)
    for gate in filter_.circuit.gates:
        axes = ["ixyz".index(pauli) for pauli in gate.paulis]
        circuit.add_parametric_multi_Pauli_rotation_gate(list(gate.qubits), axes, 0.0)
    ones = _share_of_ones(filter_)

    def run(angles):
        states = []
        for row in (-angles).tolist():  # Its rotations turn the other way.
            for slot, angle in enumerate(row):
                circuit.set_parameter(slot, angle)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            states.append(state.get_vector())
        return np.abs(states) ** 2 @ ones

    return run


def on_pennylane(filter_):
    n = filter_.circuit.n_qubits
    ones = _share_of_ones(filter_)

    @qml.qnode(qml.device("default.qubit", wires=n), diff_method=None)
    def probabilities(angles):
        for gate in filter_.circuit.gates:
            qml.PauliRot(angles[:, gate.slot], gate.paulis.upper(), gate.qubits)
        return qml.probs()

    return lambda angles: probabilities(angles) @ ones


def on_aer(filter_):
    n = filter_.circuit.n_qubits
    simulator = AerSimulator(
        method="statevector", max_parallel_threads=1, runtime_parameter_bind_enable=True
    )
    circuit = to_qiskit(filter_.circuit)
    total = SparsePauliOp.from_sparse_list([("Z", [qubit], 1 / n) for qubit in range(n)], n)
    circuit.save_expectation_value(total, range(n))
    circuit = transpile(circuit, simulator, optimization_level=0)

    def run(angles):
        bindings = dict(zip(circuit.parameters, angles.T.tolist(), strict=True))
        results = simulator.run(circuit, parameter_binds=[bindings], shots=1).result().results
        return (1 - np.array([each.data.expectation_value for each in results])) / 2

    return run


def on_compiled_pennylane(filter_):
    expectation = jax_circuits.on_pennylane(filter_.circuit, _share_of_ones(filter_))
    return jax_circuits.compiled(jax.vmap(expectation))


def on_compiled_tensorcircuit(filter_):
    expectation = jax_circuits.on_tensorcircuit(filter_.circuit, _share_of_ones(filter_), "greedy")
    return jax_circuits.compiled(jax.vmap(expectation))


def _share_of_ones(filter_):
    n = filter_.circuit.n_qubits
    return np.bitwise_count(np.arange(2**n)) / n


PEERS = {
    "PennyLane, JAX": (on_compiled_pennylane, (500, 2000)),
    "TensorCircuit-NG, JAX": (on_compiled_tensorcircuit, (2000, 8000)),
    "Qulacs": (on_qulacs, (2000,)),
    "PennyLane, broadcast": (on_pennylane, (2000,)),
    "Aer": (on_aer, (100,)),
}
"""With the numbers of patches to try in one call."""
