"""One interface to each simulator, for a circuit of H, RY and CX whose first slots are features.

`forward` gives each row's parity, and `gradient` the slope of their sum in each weight. `batches`
lists the numbers of rows to time it on, and is empty for one that is too slow for a whole batch.
"""

from importlib import import_module

import numpy as np
import pennylane as qml
import qulacs
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.neural_networks import EstimatorQNN

from ketflow.backends.registry import make_backend
from ketflow.circuits.classifier import parity
from ketflow.circuits.to_qiskit import to_qiskit

# From 12 qubits PennyLane turns to tensordot, which fails on a batch of angles under autograd.
import_module("pennylane.devices.qubit.apply_operation").EINSUM_STATE_WIRECOUNT_PERF_THRESHOLD = 99

ROWS = 260


class Ketflow:
    batches = (ROWS, 4096)

    def __init__(self, circuit, weights, backend="native"):
        self.program = make_backend(backend).compile(circuit, [parity(circuit.n_qubits)])
        self.weights = weights

    def angles(self, features):
        angles = np.empty((len(features), features.shape[1] + len(self.weights)), np.float32)
        angles[:, : features.shape[1]] = features
        angles[:, features.shape[1] :] = self.weights
        return angles

    def forward(self, features):
        return self.program.expectations(self.angles(features))[:, 0]

    def gradient(self, features):
        values, pullback = self.program.differentiate(self.angles(features))
        return (np.ones(len(values), np.float32) @ pullback(np.ones_like(values)))[
            features.shape[1] :
        ]


class QiskitML:
    batches = ()

    def __init__(self, circuit, weights):
        converted = to_qiskit(circuit)
        parameters = list(converted.parameters)
        self.weights = weights
        self.network = EstimatorQNN(
            circuit=converted,
            estimator=StatevectorEstimator(),
            input_params=parameters[: circuit.n_qubits],
            weight_params=parameters[circuit.n_qubits :],
            default_precision=0.0,
        )

    def forward(self, features):
        return self.network.forward(features, self.weights)[:, 0]

    def gradient(self, features):
        self.forward(features)
        return self.network.backward(features, self.weights)[1].sum(axis=(0, 1))


class Broadcast:
    device, method = "default.qubit", "backprop"

    def __init__(self, circuit, weights):
        n = circuit.n_qubits

        @qml.qnode(qml.device(self.device, wires=n), diff_method=self.method)
        def node(features, weights):
            for gate in circuit.gates:
                if gate.name == "ry":
                    angle = features[:, gate.slot] if gate.slot < n else weights[gate.slot - n]
                    qml.RY(angle, gate.qubits)
                else:
                    {"h": qml.Hadamard, "cx": qml.CNOT}[gate.name](gate.qubits)
            return qml.expval(qml.prod(*map(qml.Z, range(n))))

        self.node, self.weights = node, weights
        # Backpropagation keeps every gate's states: 2 GB for all the rows at 12 qubits.
        self.batches = (ROWS,) if self.method == "backprop" and n < 12 else ()

    def forward(self, features):
        return self.node(features, self.weights)

    def gradient(self, features):
        weights = qml.numpy.array(self.weights, requires_grad=True)
        return qml.grad(lambda weights: self.node(features, weights).sum())(weights)


class Lightning(Broadcast):
    device, method = "lightning.qubit", "adjoint"


class Qulacs:
    """Weights are set once and features for each row. Its RY turns the other way."""

    batches = ()

    def __init__(self, circuit, weights):
        self.n = circuit.n_qubits
        self.circuit = qulacs.ParametricQuantumCircuit(self.n)
        for gate in circuit.gates:
            if gate.name == "ry":
                angle = 0.0 if gate.slot < self.n else -weights[gate.slot - self.n]
                self.circuit.add_parametric_RY_gate(*gate.qubits, angle)
            else:
                add = self.circuit.add_H_gate if gate.name == "h" else self.circuit.add_CNOT_gate
                add(*gate.qubits)
        self.observable = qulacs.Observable(self.n)
        self.observable.add_operator(1.0, " ".join(f"Z {qubit}" for qubit in range(self.n)))
        self.state = qulacs.QuantumState(self.n)

    def each_row(self, features, job):
        results = []
        for row in features.tolist():
            for slot, angle in enumerate(row):
                self.circuit.set_parameter(slot, -angle)
            results.append(job())
        return np.array(results)

    def expectation(self):
        self.state.set_zero_state()
        self.circuit.update_quantum_state(self.state)
        return self.observable.get_expectation_value(self.state)

    def forward(self, features):
        return self.each_row(features, self.expectation)

    def gradient(self, features):
        slopes = self.each_row(features, lambda: self.circuit.backprop(self.observable))
        return -slopes.sum(axis=0)[self.n :]


PEERS = {
    "Qiskit ML": QiskitML,
    "Lightning, adjoint": Lightning,
    "PennyLane, broadcast": Broadcast,
    "Qulacs": Qulacs,
}
