"""Between the classifier's arguments and its circuit. Qiskit is loaded only for its own objects."""

from collections.abc import Iterable
from typing import Any

from ketflow.checks import whole_number
from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.circuits.classifier import reuploading_circuit
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.circuits.observables import PauliSum
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.errors import InputError
from ketflow.learning.custom_circuit import CustomCircuit
from ketflow.learning.parameters import MAX_LAYERS

DEFAULT_QUBITS = 6
DEFAULT_LAYERS = 3


class DefaultObservables(tuple[int, ...]):
    """Bit masks of qubits, each standing for the product of Z on them.

    As an argument it means no choice, so that a clone of another size gets its own.
    """

    @classmethod
    def of(cls, circuit: ModelCircuit) -> "DefaultObservables":
        return cls(each.mask for each in circuit.observables)

    def __repr__(self) -> str:
        return f"<{len(self)} products of Z>"


def choose_circuit(
    feature_map: Any,
    ansatz: Any,
    observables: Any,
    n_qubits: int | None,
    n_layers: int | None,
    entangle: bool,
) -> tuple[int, int, CustomCircuit | None]:
    """The qubits, the layers, and the circuit unless it is the built-in one."""
    if isinstance(feature_map, CustomCircuit):  # a saved model's, which is built and scaled already
        return feature_map.n_qubits, n_layers or feature_map.n_layers, feature_map
    sums = _read_observables(observables) if is_chosen(observables) else None
    is_built_in = feature_map is None and ansatz is None
    if n_layers is None:
        n_layers = DEFAULT_LAYERS if is_built_in else 1
    depth = whole_number("n_layers", n_layers, 1, MAX_LAYERS)
    if not is_built_in:
        if not entangle:
            raise InputError("entangle=False is for the built-in circuit, not for your own")
        custom = CustomCircuit.of(*_read_circuits(feature_map, ansatz), sums, depth)
        return custom.n_qubits if n_qubits is None else n_qubits, n_layers, custom.require_signal()
    if n_qubits is None:
        n_qubits = sums[0].n_qubits if sums else DEFAULT_QUBITS
    if sums is None:
        return n_qubits, n_layers, None
    width = whole_number("n_qubits", n_qubits, 1, MAX_QUBITS)
    built_in = ParametricCircuit.plain(reuploading_circuit(width, depth, entangle))
    custom = CustomCircuit(built_in, None, sums, 1, built_in.formulas)
    return n_qubits, n_layers, custom.require_signal()


def is_chosen(observables: Any) -> bool:
    return not isinstance(observables, DefaultObservables | None)


def as_arguments(custom: CustomCircuit | None) -> dict[str, Any]:
    """What `choose_circuit` would take to choose this one."""
    if custom is None:
        return {}
    given = {"feature_map": custom.feature_map if custom.ansatz else None, "ansatz": custom.ansatz}
    return given | ({"observables": custom.observables} if custom.observables else {})


def describe_circuit(custom: CustomCircuit | None) -> str:
    if custom is None:
        return "built in"
    whole = custom.model_circuit
    return (
        f"{'your own' if custom.ansatz else 'built in'}, with {whole.n_inputs:,} inputs, "
        f"{whole.n_weights:,} weights and {len(whole.observables):,} observables"
    )


def _read_circuits(feature_map: Any, ansatz: Any) -> tuple[ParametricCircuit, ParametricCircuit]:
    """Where one is None, it is the one that Qiskit Machine Learning would choose."""
    if isinstance(feature_map, ParametricCircuit) and isinstance(ansatz, ParametricCircuit):
        return feature_map, ansatz
    from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map

    from ketflow.circuits.from_qiskit import from_qiskit

    if feature_map is None:
        ansatz = from_qiskit(ansatz, "ansatz")
        feature_map = (zz_feature_map if ansatz.n_qubits > 1 else z_feature_map)(ansatz.n_qubits)
    first = from_qiskit(feature_map, "feature_map")
    second = from_qiskit(real_amplitudes(first.n_qubits) if ansatz is None else ansatz, "ansatz")
    of_map, of_ansatz = (set(getattr(each, "parameters", ())) for each in (feature_map, ansatz))
    if shared := of_map & of_ansatz:
        raise InputError(f"{min(map(str, shared))} is in both feature_map and ansatz")
    return first, second


def _read_observables(given: Any) -> tuple[PauliSum, ...]:
    """One observable, or a list of them."""
    if isinstance(given, tuple) and all(isinstance(each, PauliSum) for each in given):
        return given
    from qiskit.quantum_info import PauliList

    from ketflow.circuits.from_qiskit import observable_from

    listed: Iterable[Any] = given if isinstance(given, list | tuple | PauliList) else [given]
    return tuple(map(observable_from, listed))
