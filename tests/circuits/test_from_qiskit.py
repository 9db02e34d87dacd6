"""Users' circuits give Qiskit's values and gradients on every backend, or a clear refusal."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit import library as lib
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import (
    Operator,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_unitary,
)

from ketflow.backends.formulas import CompiledFormulas
from ketflow.backends.parametric import compile_parametric
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.circuits.from_qiskit import from_qiskit, observable_from
from ketflow.circuits.observables import measurements
from ketflow.circuits.to_qiskit import bound_to_qiskit
from ketflow.errors import BackendError, InputError
from tests.support.qiskit_circuits import (
    STANDARD,
    qiskit_expectations,
    qiskit_gradient,
    random_observables,
    random_qiskit_circuit,
)

X = Parameter("x")


def compiled(backend, circuit, observables):
    sums = list(map(observable_from, observables))
    return compile_parametric(backend, from_qiskit(circuit, "it"), sums)


def assert_agrees(backend, circuit, observables, rng, tolerance=3e-5):
    values = rng.uniform(0.1, 0.9, (2, circuit.num_parameters)).astype(np.float32)
    slopes = rng.uniform(-1, 1, (2, len(observables))).astype(np.float32)
    program, exact = compiled(backend, circuit, observables), values[1].astype(float)
    found, pullback = program.differentiate(values)
    assert found[1] == pytest.approx(
        qiskit_expectations(circuit, observables, exact), abs=tolerance
    )
    expected = qiskit_gradient(circuit, observables, exact, slopes[1])
    assert pullback(slopes)[1] == pytest.approx(expected, abs=20 * tolerance)
    return program, values, found


@pytest.mark.parametrize("seed", range(60))
def test_a_random_circuit_has_qiskits_values_and_gradients(seed):
    rng, n_qubits = np.random.default_rng(seed), seed % 6 + 1
    circuit = random_qiskit_circuit(rng, n_qubits, rng.integers(20))
    backend = make_backend(gradient="parameter-shift" if seed % 5 == 0 else None)
    program, values, found = assert_agrees(backend, circuit, random_observables(rng, n_qubits), rng)
    assert (program.expectations(values[1:]) == found[1:]).all()
    state = Statevector(circuit.assign_parameters(values[0].astype(float)))
    assert program.probabilities(values)[0] == pytest.approx(state.probabilities(), abs=3e-5)


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (lambda: make_backend("aer"), 3e-5),
        (lambda: make_backend("aer", gradient="adjoint"), 3e-5),
        (lambda: PrimitiveBackend(StatevectorEstimator()), 3e-5),
        (
            lambda: PrimitiveBackend(StatevectorSampler(seed=0), shots=20_000, gradient="adjoint"),
            0.03,
        ),
        (lambda: make_backend(shots=1_000_000), 0.005),
    ],
)
def test_every_backend_runs_them(make, tolerance):
    rng = np.random.default_rng(1)
    circuit = random_qiskit_circuit(rng, 3, 6)
    assert_agrees(make(), circuit, random_observables(rng, 3), rng, tolerance)


@pytest.mark.parametrize("name", STANDARD)
def test_each_standard_gate_has_qiskits_matrix(name):
    gate = STANDARD[name]
    circuit = QuantumCircuit(max(1, gate.num_qubits))
    circuit.append(gate, range(gate.num_qubits))
    values = [0.3, -1.1, 2.3, 0.8][: circuit.num_parameters]
    ours = bound_to_qiskit(from_qiskit(circuit, name), values)
    assert Operator(ours).equiv(Operator(circuit.assign_parameters(values)))


@pytest.mark.parametrize("seed", range(10))
def test_a_circuit_goes_back_to_qiskit_with_its_expressions(seed):
    rng = np.random.default_rng(seed)
    circuit = random_qiskit_circuit(rng, 3, 15)
    own, values = ParameterVector("v", circuit.num_parameters), rng.uniform(0.1, 0.9, 12)
    back = bound_to_qiskit(from_qiskit(circuit, "it"), list(own))
    back = back.assign_parameters(dict(zip(own, values, strict=False)), strict=False)
    assert Operator(back).equiv(Operator(circuit.assign_parameters(values[: len(own)])))


def with_gate(gate, n_qubits=3):
    circuit = lib.real_amplitudes(n_qubits, reps=1)
    circuit.append(gate, range(gate.num_qubits))
    return circuit


@pytest.mark.parametrize(
    "circuit",
    [
        lib.zz_feature_map(4).compose(lib.efficient_su2(4)),
        lib.pauli_feature_map(3, paulis=["Y", "XZ", "ZZY"]).compose(lib.excitation_preserving(3)),
        lib.z_feature_map(3).compose(lib.pauli_two_design(3, seed=0)),
        lib.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, -0.5]), reps=2),
        with_gate(lib.QFTGate(3)),
        with_gate(lib.UnitaryGate(random_unitary(4, seed=0))),
        with_gate(random_clifford(3, seed=0)),
        with_gate(lib.PermutationGate([2, 0, 1])),
        with_gate(lib.MCXGate(4), 5),
        with_gate(lib.PauliEvolutionGate(SparsePauliOp("XYZ"), X)),
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_circuits_of_qiskits_library(circuit):
    rng = np.random.default_rng(0)
    assert_agrees(make_backend(), circuit, random_observables(rng, circuit.num_qubits), rng)


def test_parameters_may_have_any_name():
    names = ["a b", "sin", "_ketflow_0", "1", "__import__('os')"]
    circuit, parameters = QuantumCircuit(1), list(map(Parameter, names))
    circuit.ry(sum(each * each * at for at, each in enumerate(parameters, 1)), 0)
    assert_agrees(make_backend(), circuit, [SparsePauliOp("Z")], np.random.default_rng(0))


def built(add, n_qubits=2):
    add(circuit := QuantumCircuit(n_qubits, 1))
    return circuit


def doubled(times, gate):
    for _ in range(times):
        inner = QuantumCircuit(1)
        inner.append(gate, [0], copy=False)
        inner.append(gate, [0], copy=False)
        gate = Gate("twice", 1, [])
        gate.definition = inner
    return lambda circuit: circuit.append(gate, [0], copy=False)


@pytest.mark.parametrize(
    ("circuit", "cause"),
    [
        (built(lambda c: c.measure(0, 0)), "'measure' makes a measurement"),
        (built(lambda c: c.reset(1)), "'reset' makes a reset"),
        (built(lambda c: c.initialize([0, 1], 0)), "'initialize' makes a reset"),
        (built(lambda c: c.append(built(lambda d: d.measure(0, 0)), [0, 1], [0])), "'measure'"),
        (built(lambda c: c.if_test((0, 1), QuantumCircuit(1), [0], [])), "'if_else' is control"),
        (built(lambda c: c.for_loop(range(2), None, QuantumCircuit(1), [0], [])), "'for_loop'"),
        (built(lambda c: c.append(Gate("mystery", 1, [X]), [0])), "'mystery' is no standard"),
        (built(lambda c: c.append(lib.HamiltonianGate(np.eye(2), X), [0])), "unbound"),
        (built(lambda c: c.rx(1j * X, 0)), "not a real number"),
        (built(lambda c: c.rx(np.inf, 0)), "finite"),
        (built(doubled(60, lib.HGate())), "limit of 20,000"),
        (built(doubled(60, lib.IGate())), "limit of 20,000"),
        (built(lambda c: c.unitary(np.eye(1024), range(10)), 10), "limit of 20,000"),
        (QuantumCircuit(17), "17 qubits; the limit is 1 to 16"),
        ("circuit.qasm", "must be a Qiskit QuantumCircuit, got a str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_circuit_that_cannot_be_trained_is_refused_by_name(circuit, cause):
    with pytest.raises(InputError, match=f"^ansatz .*{cause}"):
        from_qiskit(circuit, "ansatz")


def test_an_observable_can_be_written_in_several_ways():
    operator = SparsePauliOp(["XXI", "ZZI"], [0.5, -1])
    for same in (
        "0.5*XXI - ZZI",
        "5e-1 XXI-ZZI",
        SparseObservable(operator),
        operator + 0 * operator,
    ):
        assert dict(observable_from(same).terms) == {"XXI": 0.5, "ZZI": -1}


@pytest.mark.parametrize(
    ("observable", "cause"),
    [
        ("ZZ ZZ", "write a Pauli label"),
        ("zq", "write a Pauli label"),
        ("Z + ZZ", "differ in length"),
        ("ZZ - ZZ", "not all 0"),
        (SparsePauliOp("XY", 1j), "not Hermitian"),
        (SparsePauliOp(["Z"], np.array([X])), "have parameters"),
        (3, "cannot be used"),
    ],
)
def test_a_bad_observable_is_refused(observable, cause):
    with pytest.raises(InputError, match=cause):
        observable_from(observable)


def test_products_that_agree_share_a_run_and_all_runs_must_fit_the_budget():
    observables = ["XXI", "IXZ", "ZZI + IZZ", "III", "YII"]
    assert len(measurements(list(map(observable_from, observables)))[0]) == 3
    backend, circuit = make_backend(budget=50), lib.real_amplitudes(3, reps=1)
    program = compiled(backend, circuit, observables)
    program.expectations(np.zeros((10, 6)))
    with pytest.raises(BackendError, match="budget"):
        program.expectations(np.zeros((10, 6)))
    assert backend.usage.circuits == 30


@pytest.mark.parametrize("seed", range(20))
def test_formulas_have_values_wherever_their_ranges_say_so(seed):
    rng = np.random.default_rng(seed)
    formulas = from_qiskit(random_qiskit_circuit(rng, 2, 30, nested=False), "it").formulas
    assert not formulas.undefined([(0.1, 0.9)] * formulas.n_parameters)
    ranges = np.sort(rng.uniform(-2, 2, (formulas.n_parameters, 2)))
    values = rng.uniform(*ranges.T, (500, len(ranges)))
    is_finite = np.isfinite(CompiledFormulas(formulas).evaluate(values)).all(axis=0)
    assert set(np.flatnonzero(~is_finite)) <= set(formulas.undefined(map(tuple, ranges)))


@pytest.mark.parametrize("angle", [lambda mean: mean.arcsin(), lambda mean: (1 - mean) ** 0.5])
def test_a_formula_has_a_value_at_the_very_edge_of_its_range(angle):
    for size in range(2, 30):
        circuit, parameters = QuantumCircuit(1), ParameterVector("x", size)
        circuit.ry(angle(sum(parameters) / size), 0)
        formulas = CompiledFormulas(from_qiskit(circuit, "mean").formulas)
        assert np.isfinite(formulas.evaluate(np.ones((1, size)))).all()
