"""What every backend must do, checked against Qiskit's matrices."""

import copy

import numpy as np
import pytest
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import EstimatorV2, SamplerV2

from ketflow.backends.cost import runs_per_overhead
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Circuit, Gate
from ketflow.errors import BackendError, InputError
from tests.support.circuits import (
    WIDTHS,
    random_circuit,
    reference_expectations,
    reference_probabilities,
)

SHOTS = 2000


def on_a_line(primitive, **options):
    """Scattered qubits of a line, so that the layout and the routing both matter."""
    target = GenericBackendV2(7, coupling_map=CouplingMap.from_line(7), seed=0).target
    return PrimitiveBackend(
        primitive, target, qubits=[5, 2, 6, 3], gradient="parameter-shift", **options
    )


BACKENDS = {
    "native": make_backend,
    "native, shift rule": lambda **o: make_backend(gradient="parameter-shift", **o),
    "native, shots": lambda **o: make_backend(shots=SHOTS, **o),
    "native, shots, adjoint": lambda **o: make_backend(shots=SHOTS, gradient="adjoint", **o),
    "aer": lambda **o: make_backend("aer", **o),
    "aer, shots": lambda **o: make_backend("aer", shots=SHOTS, **o),
    "aer, trained natively": lambda **o: make_backend("aer", gradient="adjoint", **o),
    "reference estimator": lambda **o: PrimitiveBackend(StatevectorEstimator(), **o),
    "reference sampler": lambda **o: PrimitiveBackend(StatevectorSampler(seed=1), **o),
    "aer estimator, routed": lambda **o: on_a_line(EstimatorV2(), **o),
    "aer sampler, routed": lambda **o: on_a_line(SamplerV2(seed=1), shots=SHOTS, **o),
    "sampling estimator": lambda **o: PrimitiveBackend(
        BackendEstimatorV2(backend=AerSimulator(), options={"seed_simulator": 1}), shots=SHOTS, **o
    ),
}
ROTATION = Circuit(1, (Gate("ry", (0,), 0),), 1)


@pytest.fixture(params=BACKENDS)
def make(request):
    return BACKENDS[request.param]


def tolerance(backend):
    """Rounding, or 4.5 standard errors of the noisiest observable."""
    return 4.5 / backend.shots**0.5 if backend.shots else 1e-5


def test_every_gate(make):
    backend, rng = make(), np.random.default_rng(0)
    names = set()
    for n_qubits in (1, 3, 4, 4):
        circuit = random_circuit(rng, n_qubits, 25, 6)
        names |= {gate.name for gate in circuit.gates}
        masks = list(range(2**n_qubits))[::-1]
        angles = rng.uniform(-4, 4, (3, 6)).astype(np.float32)
        program = backend.compile(circuit, masks)
        values, distributions = program.expectations(angles), program.probabilities(angles)
        assert values.dtype == distributions.dtype == np.float32
        expected = reference_expectations(circuit, masks, angles)
        np.testing.assert_allclose(values, expected, atol=tolerance(backend))
        expected = reference_probabilities(circuit, angles)
        np.testing.assert_allclose(distributions, expected, atol=tolerance(backend) / 2)
        np.testing.assert_allclose(distributions.sum(axis=1), 1, atol=1e-5)
    assert names == set(WIDTHS)


def test_gradient_with_shared_and_unused_slots(make):
    gates = [("ry", (0,), 0), ("rxy", (0, 1), 1), ("cx", (1, 0)), ("rx", (1,), 0), ("rz", (0,), 3)]
    circuit, masks = Circuit(2, tuple(Gate(*gate) for gate in gates), 4), [1, 3]
    angles = np.array([[0.4, 1.1, 2.0, 0.3], [-1.0, 0.6, 0.1, 2.0]])
    slopes = np.array([[0.5, -0.5], [0.2, 0.8]])
    backend = make()
    values, pullback = backend.compile(circuit, masks).differentiate(angles)

    def loss(at):
        return (reference_expectations(circuit, masks, at) * slopes).sum(axis=1)

    expected = [(loss(angles + step) - loss(angles - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    np.testing.assert_allclose(pullback(slopes), np.transpose(expected), atol=tolerance(backend))
    expected = reference_expectations(circuit, masks, angles)
    np.testing.assert_allclose(values, expected, atol=tolerance(backend))


def test_the_swap_test_measures_fidelity(make):
    gates = [("ry", (1,), 0), ("ry", (2,), 1), ("h", (0,)), ("cswap", (0, 1, 2)), ("h", (0,))]
    backend = make()
    program = backend.compile(Circuit(3, tuple(Gate(*gate) for gate in gates), 2), [1])
    fidelities = program.expectations(np.array([[0.3, 0.3], [0, np.pi], [0, np.pi / 2]]))
    np.testing.assert_allclose(fidelities[:, 0], [1, 0, 0.5], atol=tolerance(backend))


def test_no_rows_and_no_angles(make):
    program = make().compile(Circuit(2, (Gate("x", (1,)),)), [1, 2])
    assert program.expectations(np.empty((3, 0))).tolist() == [[1, -1]] * 3
    assert program.probabilities(np.empty((1, 0))).tolist() == [[0, 0, 1, 0]]
    for n_rows in (0, 2):
        values, pullback = program.differentiate(np.empty((n_rows, 0)))
        assert (values.shape, pullback(values).shape) == ((n_rows, 2), (n_rows, 0))


def test_wrong_shapes_are_refused(make):
    with pytest.raises(InputError, match="0b10 does not fit on 1 qubits"):
        make().compile(ROTATION, [2])
    program = make().compile(ROTATION, [1])
    with pytest.raises(InputError, match=r"shape \(rows, 1\), got \(3, 2\)"):
        program.expectations(np.zeros((3, 2)))
    with pytest.raises(InputError, match=r"slopes must have shape \(3, 1\), got \(2, 1\)"):
        program.differentiate(np.zeros((3, 1)))[1](np.zeros((2, 1)))


def test_the_budget_is_counted_and_never_overspent(make):
    job = runs_per_overhead(make().shots) * make().is_device
    backend = make(budget=5 + 2 * job)
    program = backend.compile(ROTATION, [1])
    program.expectations(np.zeros((3, 1)))
    with pytest.raises(BackendError, match=f"overspend the budget of .*: {3 + job} are spent"):
        program.probabilities(np.zeros((3, 1)))
    copy.deepcopy(backend).compile(ROTATION, [1]).expectations(np.zeros((2, 1)))
    with pytest.raises(BackendError, match="overspend"):
        program.expectations(np.zeros((1, 1)))
    assert (backend.usage.circuits, backend.usage.shots) == (5, 5 * (backend.shots or 0))
