import numpy as np
from hypothesis import given, settings
from qiskit.quantum_info import Statevector

from ketflow.backends.registry import make_backend
from ketflow.circuits.to_qiskit import to_qiskit
from tests.support.circuits import (
    cases,
    reference_expectations,
    reference_probabilities,
    reference_state,
)


@given(cases())
@settings(max_examples=300)
def test_random_circuits_agree_with_qiskit(case):
    circuit, masks, angles = case
    program = make_backend().compile(circuit, masks)
    expected = reference_expectations(circuit, masks, angles)
    np.testing.assert_allclose(program.expectations(angles), expected, atol=1e-5)
    expected = reference_probabilities(circuit, angles)
    np.testing.assert_allclose(program.probabilities(angles), expected, atol=1e-5)


@given(cases())
def test_the_converted_circuit_makes_the_same_state(case):
    circuit, _, angles = case
    converted = Statevector(to_qiskit(circuit, angles[0].tolist()))
    assert converted.equiv(reference_state(circuit, angles[0]))


@given(cases())
@settings(max_examples=300)
def test_adjoint_gradients_agree_with_the_parameter_shift_rule(case):
    circuit, masks, angles = case
    slopes = np.random.default_rng(0).normal(size=(len(angles), len(masks)))
    adjoint, shifted = (
        make_backend(gradient=rule).compile(circuit, masks).differentiate(angles)[1](slopes)
        for rule in ("adjoint", "parameter-shift")
    )
    np.testing.assert_allclose(adjoint, shifted, atol=1e-4)
