import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from ketflow.backends.registry import make_backend
from ketflow.circuits.swap_test import swap_test_circuit
from ketflow.circuits.to_qiskit import to_qiskit
from ketflow.drift.distances import exact_distances, measured_distances, squared_distances

ANGLE = st.floats(-7, 7, width=32)
PAIRS = st.integers(1, 2).flatmap(lambda n: st.tuples(*[st.tuples(*[ANGLE] * n)] * 2))


def by_the_book(first, second):
    """The paper's circuit, written in Qiskit alone: P(ancilla = 0) is (1 + F) / 2."""
    circuit = QuantumCircuit(3)
    for qubit, angles in ((1, first), (2, second)):
        circuit.u(*(*angles, 0.0)[:2], 0.0, qubit)
    circuit.h(0)
    circuit.cswap(0, 1, 2)
    circuit.h(0)
    return Statevector(circuit)


@given(PAIRS)
def test_closed_form_and_circuit_agree_with_qiskit(pair):
    state = by_the_book(*pair)
    expected = 1 - (2 * state.probabilities([0])[0] - 1)
    first, second = (np.array([angles]) for angles in pair)

    assert exact_distances(first, second)[0] == pytest.approx(expected, abs=1e-9)
    assert measured_distances(first, second, make_backend())[0] == pytest.approx(expected, abs=1e-5)
    ours = to_qiskit(swap_test_circuit(len(pair[0])), [*pair[0], *pair[1]])
    assert Statevector(ours).equiv(state)


@pytest.mark.parametrize(
    ("name", "shots", "circuits", "error"),
    [
        ("native", None, 0, 0),
        ("native", 4096, 20, 0.07),
        ("aer", None, 20, 1e-5),
        ("aer", 4096, 20, 0.07),
    ],
)
def test_only_the_exact_native_engine_skips_the_circuit(name, shots, circuits, error):
    first, second = np.tile(np.random.default_rng(0).uniform(0, np.pi, (2, 20, 2)), (1, 5, 1))
    backend = make_backend(name, shots=shots)

    distances = squared_distances(first, second, backend)

    assert np.abs(distances - exact_distances(first, second)).max() <= error
    assert backend.usage.circuits == circuits  # each distinct pair ran once
