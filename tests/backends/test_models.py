"""The classifier on each kind of backend, and its circuit in Qiskit's hands."""

from types import SimpleNamespace

import numpy as np
import pytest
from qiskit import qasm3
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.primitives import EstimatorV2

from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import Rehearsal
from ketflow.errors import BackendError, InputError
from ketflow.export import TrainedCircuit
from ketflow.learning.classifier import HybridQuantumClassifier
from tests.support import devices
from tests.support.devices import stream

# From about one seed in four, so small a model learns little from its first hundred rows.
SMALL = devices.SMALL | {"seed": 3}


def accuracy(model):
    rows, labels = stream(200, seed=9)
    outcome = model.predict_outcome(rows)
    return np.mean(np.array(outcome.classes)[outcome.probabilities.argmax(axis=1)] == labels)


def trained(make=HybridQuantumClassifier, **changes):
    model = make(**SMALL | changes)
    model.learn_many(*stream(200))
    return model


def test_a_model_moves_to_aer_and_back_and_learns_what_it_would_have(tmp_path):
    stayed = trained()
    stayed.save(tmp_path / "model")
    moved = HybridQuantumClassifier.load(tmp_path / "model", backend="aer")
    rows, labels = stream(40, seed=1)
    np.testing.assert_allclose(moved.expectations(rows), stayed.expectations(rows), atol=1e-5)
    before = stayed.angles(rows)
    stayed.learn_many(rows, labels)
    moved.learn_many(rows[:20], labels[:20])
    moved = HybridQuantumClassifier.from_bytes(moved.to_bytes(), backend="native")
    moved.learn_many(rows[20:], labels[20:])
    assert (moved.version, moved.n_training_failures()) == (stayed.version, 0)
    gap, change = (
        np.abs(stayed.angles(rows) - other).max() for other in (moved.angles(rows), before)
    )
    assert gap < change / 20


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aer", "gradient": "parameter-shift"},
        {"backend": "aer", "gradient": "spsa"},
        {"backend": "aer:fake_manila", "gradient": "adjoint"},
    ],
    ids=lambda options: options["gradient"],
)
def test_it_learns_under_shots_and_the_rehearsal_foretells_the_cost(options):
    backend = make_backend(shots=256, **options)
    rehearsed, model = (
        HybridQuantumClassifier(backend=each, **SMALL) for each in (Rehearsal(backend), backend)
    )
    rehearsed.process_many(*stream(60))
    assert backend.usage.circuits == 0
    model.process_many(*stream(60))
    assert model.usage == rehearsed.usage
    assert model.usage.shots == 256 * model.usage.circuits > 0
    assert model.n_training_failures() == 0
    assert accuracy(model) > 0.75


@pytest.mark.parametrize("make", [HybridQuantumClassifier, HybridQuantumClassifier.paper])
def test_a_rehearsal_counts_the_swap_tests_of_an_exact_backend(make):
    backend = make_backend("aer", gradient="adjoint")
    rehearsal = Rehearsal(backend)
    for each in (rehearsal, backend):
        make(backend=each, shots=None, **SMALL).process_many(*stream(40))
    assert rehearsal.usage == backend.usage


def test_a_budget_written_as_a_float_is_saved_and_loaded():
    data = trained(backend=make_backend(budget=1e6)).to_bytes()
    assert HybridQuantumClassifier.from_bytes(data).backend.budget == 1_000_000


@pytest.mark.parametrize("answer", [np.full((20, 3), np.nan), np.zeros((1, 3)), None])
def test_a_job_with_a_senseless_answer_counts_as_failed_and_harms_nothing(answer):
    class Broken(StatevectorEstimator):
        def run(self, pubs, **options):
            return SimpleNamespace(
                result=lambda: [SimpleNamespace(data=SimpleNamespace(evs=answer))]
            )

    sound = trained()
    model = HybridQuantumClassifier.from_bytes(sound.to_bytes(), PrimitiveBackend(Broken()))
    rows, labels = stream(20, seed=1)
    with pytest.raises(BackendError, match=r"not a number|unreadable"):
        model.expectations(rows)
    model.learn_many(rows, labels)
    assert (model.version, model.n_training_failures()) == (sound.version, 2)
    assert accuracy(HybridQuantumClassifier.from_bytes(model.to_bytes(), "native")) > 0.85


def test_a_job_that_fails_in_training_leaves_the_previous_model_serving():
    class Flaky(EstimatorV2):
        def run(self, pubs, **options):
            # Only a gradient sends this many rows.
            if len(pubs[0][-1]) > 200:
                raise ConnectionError("the device went away")
            return super().run(pubs, **options)

    model = HybridQuantumClassifier.from_bytes(trained().to_bytes(), PrimitiveBackend(Flaky()))
    rows, labels = stream(20, seed=1)
    version, before = model.version, model.expectations(rows)
    ((_, training),) = model.process_many(rows, labels).trainings
    assert "the device went away" in training.failure
    assert (model.version, model.n_training_failures()) == (version, 1)
    assert np.array_equal(model.expectations(rows), before)
    assert accuracy(model) > 0.85


def test_a_saved_model_holds_nothing_of_the_primitive():
    estimator = StatevectorEstimator()
    estimator.token = "correct horse"
    model = HybridQuantumClassifier.from_bytes(trained().to_bytes(), PrimitiveBackend(estimator))
    model.expectations(stream(1)[0])
    assert b"correct horse" not in model.to_bytes() + repr(model).encode()
    assert accuracy(HybridQuantumClassifier.from_bytes(model.to_bytes(), "native")) > 0.85


@pytest.fixture(scope="module", params=["default", "paper"])
def model(request):
    if request.param == "paper":
        return trained(HybridQuantumClassifier.paper, n_qubits=3, shots=None)
    return trained(n_qubits=3)


def test_the_exported_network_gives_the_models_expectations(model):
    exported, rows = TrainedCircuit(model), [*stream(3, seed=2)[0], {"f0": None, "new": "x"}]
    values = exported.to_qnn().forward(exported.inputs(rows), exported.weights)
    np.testing.assert_allclose(values, model.expectations(rows), atol=1e-5)


def test_the_exported_network_has_the_engines_gradient(model):
    exported, rows = TrainedCircuit(model), stream(1, seed=2)[0]
    by_input, by_weight = exported.to_qnn().backward(exported.inputs(rows), exported.weights)
    theirs = (by_weight if len(exported.weights) else by_input).sum(axis=1)
    program = make_backend().compile(model.circuit, model.observables)
    values, pullback = program.differentiate(model.angles(rows))
    ours = pullback(np.ones_like(values))
    np.testing.assert_allclose(theirs, ours[:, -theirs.shape[1] :], atol=1e-4)


def test_the_exported_network_follows_a_layout(model):
    exported, rows = TrainedCircuit(model), stream(2, seed=2)[0]
    passes = generate_preset_pass_manager(1, GenericBackendV2(5, seed=0), initial_layout=[4, 0, 2])
    network = exported.to_qnn(estimator=EstimatorV2(), pass_manager=passes, default_precision=0)
    values = network.forward(exported.inputs(rows), exported.weights)
    np.testing.assert_allclose(values, model.expectations(rows), atol=1e-5)


def test_the_exported_circuit_and_its_openqasm_give_the_models_expectations(model):
    exported, (row,) = TrainedCircuit(model), stream(1, seed=2)[0]
    inputs = exported.inputs([row])[0].tolist()
    parsed = qasm3.loads(exported.to_qasm())
    circuits = [
        exported.to_qiskit(row),
        exported.to_qiskit().assign_parameters(inputs),
        qasm3.loads(exported.to_qasm(row)),
        parsed.assign_parameters({f"x_{i}": value for i, value in enumerate(inputs)}),
    ]
    for circuit in circuits:
        state = Statevector(circuit.remove_final_measurements(inplace=False))
        values = [state.expectation_value(each).real for each in exported.observables]
        np.testing.assert_allclose(values, model.expectations([row])[0], atol=1e-5)


def test_an_untrained_model_has_nothing_to_export():
    with pytest.raises(InputError, match="not been trained"):
        TrainedCircuit(HybridQuantumClassifier())
