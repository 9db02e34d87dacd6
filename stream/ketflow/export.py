"""Hands a trained classifier's circuit to Qiskit, with what turns its results into predictions."""

from typing import TYPE_CHECKING, Any

from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter, ParameterVector

from ketflow.arrays import Floats
from ketflow.backends.formulas import CompiledFormulas
from ketflow.circuits.to_qiskit import bound_to_qiskit, to_observable, to_qiskit
from ketflow.data.rows import Row, RowsLike
from ketflow.data.table import concatenate
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow.learning.decision import current_threshold

if TYPE_CHECKING:
    from qiskit_machine_learning.neural_networks import EstimatorQNN


class TrainedCircuit:
    """A model's circuit and weights as they are now. Later learning does not change them.

    The circuit's parameters `x` are the angles that depend on a row, which `inputs` computes.
    In the default recipe that is every angle: its weights belong to the classical map from
    features to angles, so `weights` is empty. In the paper's, `x` is the scaled features.
    """

    def __init__(self, model: HybridQuantumClassifier) -> None:
        self._model, self._noise = model.serving_copy(), model._loop.noise
        self.classes = model.classes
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
        return self._bound([*x, *self.weights.tolist()])

    def to_qasm(self, row: Row | None = None) -> str:
        """The same in OpenQASM 3, measuring qubit i into bit i."""
        return _qasm(self.to_qiskit(row).measure_all(inplace=False))

    def to_dict(self, rows: RowsLike = ()) -> dict[str, Any]:
        """Plain values for JSON, from which Qiskit and numpy alone can predict these rows.

        docs/export.md lists the fields, and has such a program.
        """
        loop = self._model._loop
        readout = loop.state.learner.readout(len(self.classes))
        norms, constants = loop.circuit.units
        weights = readout.weights / norms[:, None]
        device = decision = None
        if self._noise:
            gains, offsets, _ = self._noise.lines
            offsets = offsets * norms + (1 - gains) * constants
            device = {"gains": gains.tolist(), "offsets": offsets.tolist()}
        if loop.positive >= 0:
            bar = current_threshold(len(self.classes), loop.state.parameters, loop.state.recent)
            decision = {"positive": loop.positive, "threshold": bar}
        return {
            "model_version": self._model.version,
            # Qiskit's reader of OpenQASM knows few formulas, so each gate gets its angle as it is.
            "qasm": _qasm(to_qiskit(self._circuit.circuit)),
            "observables": [list(map(list, each.terms)) for each in loop.circuit.observables],
            "device": device,
            "weights": weights.tolist(),
            "bias": (readout.bias - constants @ weights).tolist(),
            "softmax": readout.softmax,
            "classes": list(self.classes),
            "decision": decision,
            "rows": self.row_values(rows),
        }

    def row_values(self, rows: RowsLike) -> list[dict[str, list[float]]]:
        """What `to_dict` holds for each row: its gates' angles, and the last label's prior."""
        loop, table = self._model._loop, concatenate(self._model._read(rows))
        formulas = CompiledFormulas(loop.circuit.as_trained()[0].formulas)
        angles = formulas.evaluate(loop.state.learner.angles(table)).tolist()
        priors = loop.state.learner.priors(table, len(self.classes)).tolist()
        return [{"angles": a, "prior": p} for a, p in zip(angles, priors, strict=True)]

    def to_qnn(self, **options: Any) -> "EstimatorQNN":
        """A network whose `forward(inputs(rows), weights)` is the model's `expectations(rows)`.

        It is exact unless `options`, which are `EstimatorQNN`'s, say otherwise.
        """
        from qiskit_machine_learning.neural_networks import EstimatorQNN

        inputs = list(ParameterVector("x", self.n_inputs))
        weights = list(ParameterVector("w", len(self.weights)))
        circuit, observables = self._bound(inputs + weights), self.observables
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

    def _bound(self, values: list[Any]) -> QuantumCircuit:
        circuit = bound_to_qiskit(self._circuit, values)
        # Qiskit binds values by position, so a parameter that turns no gate must stay too.
        used = set(circuit.parameters)
        for idle in (each for each in values if isinstance(each, Parameter) and each not in used):
            circuit.rz(idle, 0)
            circuit.rz(-idle, 0)
        return circuit


def _qasm(circuit: QuantumCircuit) -> str:
    # Qiskit would write x[0] as _x_0_.
    names = {each: Parameter(f"{each.vector.name}_{each.index}") for each in circuit.parameters}
    return str(qasm3.dumps(circuit.assign_parameters(names)))
