"""Hands a trained classifier's circuit to Qiskit."""

from typing import TYPE_CHECKING, Any

from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter, ParameterVector

from ketflow.arrays import Floats
from ketflow.circuits.to_qiskit import bound_to_qiskit, to_observable
from ketflow.data.rows import Row, RowsLike
from ketflow.learning.classifier import HybridQuantumClassifier

if TYPE_CHECKING:
    from qiskit_machine_learning.neural_networks import EstimatorQNN


class TrainedCircuit:
    """A model's circuit and weights as they are now. Later learning does not change them.

    The circuit's parameters `x` are the angles that depend on a row, which `inputs` computes.
    In the default recipe that is every angle: its weights belong to the classical map from
    features to angles, so `weights` is empty. In the paper's, `x` is the scaled features.
    """

    def __init__(self, model: HybridQuantumClassifier) -> None:
        self._model = model.from_bytes(model.to_bytes(serving_only=True), backend="native")
        self._circuit = model.model_circuit.parametric
        self.n_inputs = model.model_circuit.n_inputs
        self.weights: Floats = self._model.angles([{}])[0, self.n_inputs :]
        self.observables = list(map(to_observable, model.model_circuit.observables))

    def inputs(self, rows: RowsLike) -> Floats:
        """The values of `x` for each row: (rows, n_inputs)."""
        return self._model.angles(rows)[:, : self.n_inputs]

    def to_qiskit(self, row: Row | None = None) -> QuantumCircuit:
        """The circuit with its trained weights, and with `x` bound too if a row is given."""
        x = ParameterVector("x", self.n_inputs) if row is None else self.inputs([row])[0].tolist()
        return bound_to_qiskit(self._circuit, [*x, *self.weights.tolist()])

    def to_qasm(self, row: Row | None = None) -> str:
        """The same in OpenQASM 3, measuring qubit i into bit i."""
        circuit = self.to_qiskit(row).measure_all(inplace=False)
        # Qiskit would write x[0] as _x_0_.
        names = {each: Parameter(f"x_{each.index}") for each in circuit.parameters}
        return str(qasm3.dumps(circuit.assign_parameters(names)))

    def to_qnn(self, **options: Any) -> "EstimatorQNN":
        """A network whose `forward(inputs(rows), weights)` is the model's `expectations(rows)`.

        It is exact unless `options`, which are `EstimatorQNN`'s, say otherwise.
        """
        from qiskit_machine_learning.neural_networks import EstimatorQNN

        inputs = list(ParameterVector("x", self.n_inputs))
        weights = list(ParameterVector("w", len(self.weights)))
        circuit, observables = bound_to_qiskit(self._circuit, inputs + weights), self.observables
        # EstimatorQNN would transpile the circuit and leave the observables on the old qubits.
        if passes := options.pop("pass_manager", None):
            circuit = passes.run(circuit)
            observables = [each.apply_layout(circuit.layout) for each in observables]
        defaults: dict[str, Any] = {"input_gradients": not weights}
        if "estimator" not in options:
            defaults["default_precision"] = 0.0
        return EstimatorQNN(
            circuit=circuit,
            observables=observables,
            input_params=inputs,
            weight_params=weights,
            **defaults | options,
        )
