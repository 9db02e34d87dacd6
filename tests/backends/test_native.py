import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import Statevector
from scipy import stats

from ketflow.backends.native import layout
from ketflow.backends.native.plan import plan_expectations
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Circuit, Gate
from ketflow.circuits.drawing import draw
from ketflow.circuits.from_qiskit import from_qiskit
from ketflow.circuits.to_qiskit import to_qiskit
from tests.support.circuits import (
    ROTATIONS,
    WIDTHS,
    cases,
    random_circuit,
    reference_expectations,
    reference_probabilities,
    reference_state,
)

ROTATION = Circuit(1, (Gate("ry", (0,), 0),), 1)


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


@pytest.mark.parametrize(
    "options", [{}, {"shots": 64}, {"shots": 64, "gradient": "spsa"}, {"gradient": "spsa"}]
)
def test_a_rows_result_is_the_same_to_the_bit_in_any_batch(options):
    rng = np.random.default_rng(0)
    program = make_backend(**options).compile(random_circuit(rng, 5, 60, 19), range(1, 20))
    angles, slopes = rng.normal(size=(2, 53, 19)).astype(np.float32)
    angles[7] *= 1e6

    def run(rows):
        values, pullback = program.differentiate(angles[rows])
        assert np.array_equal(values, program.expectations(angles[rows]))
        return np.hstack([values, pullback(slopes[rows]), program.probabilities(angles[rows])])

    whole = run(slice(None))
    for size in (1, 7, 16):
        parts = [run(slice(start, start + size)) for start in range(0, 53, size)]
        assert np.array_equal(np.vstack(parts), whole)


@pytest.mark.parametrize("shots", [None, 100])
def test_a_nan_stays_in_its_row(shots):
    values = (
        make_backend(shots=shots).compile(ROTATION, [1]).expectations([[0], [np.nan], [np.inf]])
    )
    assert values[0, 0] == 1
    assert np.isnan(values[1:]).all()


def test_sixteen_qubits_agree_with_qiskit_in_bounded_memory():
    rng = np.random.default_rng(1)
    spread = tuple(Gate(name, (q,), q) for q in range(16) for name in ("ry", "rz"))
    circuit = Circuit(16, spread + random_circuit(rng, 16, 30, 16).gates, 16)
    masks = [1 << qubit for qubit in range(16)]
    angles, slopes = rng.normal(size=(2, 100, 16)).astype(np.float32)
    program = make_backend().compile(circuit, masks)
    program.differentiate(angles[:1])[1](slopes[:1])
    tracemalloc.start()
    values, pullback = program.differentiate(angles)
    gradient = pullback(slopes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20, "the states of 100 rows would take 52 MB"
    expected = reference_expectations(circuit, masks, angles[-1:])
    np.testing.assert_allclose(values[-1:], expected, atol=2e-5)
    assert np.array_equal(gradient[-1:], program.differentiate(angles[-1:])[1](slopes[-1:]))


@pytest.mark.parametrize(
    "names", [("rx", "rxx", "ryy", "cx"), ("rz", "rzz", "cx", "ry"), ("ry", "cx")]
)
@pytest.mark.parametrize("seed", range(3))
def test_rotations_that_share_passes_agree_with_qiskit(names, seed):
    rng = np.random.default_rng(seed)
    spread = tuple(Gate("ry", (qubit,), qubit) for qubit in range(9))
    phases = random_circuit(rng, 9, 70, 30, ("rz", "rzz")).gates
    circuit = Circuit(9, spread + phases + random_circuit(rng, 9, 70, 30, names).gates, 30)
    masks, angles = list(range(1, 512, 37)), rng.uniform(-300, 300, (2, 30)).astype(np.float32)
    angles[1, ::2] = np.pi * rng.integers(-3, 4, 15)
    values, pullback = make_backend().compile(circuit, masks).differentiate(angles)
    np.testing.assert_allclose(values, reference_expectations(circuit, masks, angles), atol=1e-5)
    slopes = rng.normal(size=values.shape)
    shifted = make_backend(gradient="parameter-shift").compile(circuit, masks)
    np.testing.assert_allclose(
        pullback(slopes), shifted.differentiate(angles)[1](slopes), atol=1e-3
    )


def test_diagonal_gates_and_layers_take_few_passes_over_the_state():
    circuit = from_qiskit(zz_feature_map(12).compose(efficient_su2(12)), "both").circuit
    plan = plan_expectations(circuit, tuple(1 << qubit for qubit in range(12)))
    assert plan[layout.N_PASSES] < 80, "it has 276 rotations"


def test_threads_can_share_a_program():
    rng = np.random.default_rng(0)
    backend = make_backend()
    program = backend.compile(random_circuit(rng, 8, 80, 8), range(8))
    batches = rng.normal(size=(40, 200, 8)).astype(np.float32)

    def run(angles):
        return program.differentiate(angles)[1](angles)

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(run, batches)), [run(batch) for batch in batches])
    assert backend.usage.circuits == 2 * 40 * 200


def test_spsa_points_along_the_gradient_for_two_more_runs_a_row():
    rng = np.random.default_rng(0)
    circuit = random_circuit(rng, 3, 12, 6, ("ry", "rx", "cx"))
    angles = rng.normal(size=6) + rng.normal(size=(4000, 6)) * 1e-3
    backend = make_backend(gradient="spsa")
    noisy, exact = (
        each.compile(circuit, [1, 6]).differentiate(angles)[1](np.ones((4000, 2))).mean(axis=0)
        for each in (backend, make_backend())
    )
    assert np.linalg.norm(noisy - exact) < 0.2 * np.linalg.norm(exact)
    assert backend.usage.circuits == 3 * 4000


@pytest.mark.parametrize("shots", [1, 10, 1024, 1_000_000])
@pytest.mark.parametrize("chance", [0.002, 0.03, 0.5, 0.9])
def test_shots_follow_the_binomial_distribution(shots, chance):
    rows = 50_000
    # The unused second slot gives each row its own noise.
    angles = np.stack([np.full(rows, 2 * np.arcsin(chance**0.5)), np.arange(rows)], axis=1)
    program = make_backend(shots=shots).compile(Circuit(1, ROTATION.gates, 2), [])
    counts = np.sort(np.rint(program.probabilities(angles)[:, 1].astype(float) * shots))
    seen = np.unique(counts)
    gaps = counts.searchsorted(seen, "right") / rows - stats.binom.cdf(seen, shots, chance)
    assert np.abs(gaps).max() < 2 / rows**0.5


def test_observables_share_their_shots_and_circuits_do_not():
    bell = Circuit(2, (Gate("h", (0,)), Gate("cx", (0, 1))), 1)
    mirrored = Circuit(2, (Gate("h", (1,)), Gate("cx", (1, 0))), 1)
    angles = np.arange(2000)[:, None]
    backend = make_backend(shots=100)
    first, second, both = backend.compile(bell, [1, 2, 3]).expectations(angles).T
    assert np.array_equal(first, second)
    assert (both == 1).all()
    assert first.std() == pytest.approx(0.1, rel=0.1)
    other = backend.compile(mirrored, [1]).expectations(angles)[:, 0]
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.1


def test_a_drawing_shows_every_gate():
    gates = tuple(
        Gate(name, tuple(range(width)), 0 if name in ROTATIONS else None)
        for name, width in WIDTHS.items()
    )
    circuit = Circuit(3, gates, 1)
    for label in ("q_2", "Rxy(a[0])", "Sqrt_swap", "Ry(a[0])", "■"):
        assert label in draw(circuit)
    assert max(map(len, draw(circuit, width=60).splitlines())) <= 60


def test_a_long_drawing_is_cut_and_says_so():
    drawing = draw(Circuit(1, ROTATION.gates * 20_000, 1))
    assert drawing.count("Ry") == 500
    assert drawing.endswith("and 19,500 more")


@pytest.mark.parametrize("n_rows", [2, 16, 37])
def test_angles_in_column_order_give_the_same_bits(n_rows):
    circuit = Circuit(2, (Gate("rx", (0,), 0), Gate("rxy", (0, 1), 1), Gate("ry", (1,), 2)), 3)
    program = make_backend("native").compile(circuit, [1, 2, 3])
    angles = np.random.default_rng(0).uniform(-9, 9, (n_rows, 3)).astype(np.float32)
    for measure in (program.expectations, program.probabilities):
        np.testing.assert_array_equal(measure(np.asfortranarray(angles)), measure(angles))
