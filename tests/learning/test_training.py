"""What the circuit contributes to predictions, and that a failed training leaves it serving."""

import numpy as np
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.backends.native.backend import NativeBackend, NativeProgram
from ketflow.errors import BackendError, InputError
from ketflow.learning.reuploading import prediction, training
from tests.support.circuits import reference_expectations
from tests.support.learning import blobs, hits, noise


def call_the_program(patch):
    """Go the way of every other backend, and not through the kernels that hold the circuit."""
    for module in (training, prediction):
        patch.setattr(module, "exact_plan", lambda *_: None)


@pytest.mark.parametrize("n_classes", [2, 20])
def test_the_kernels_that_hold_the_circuit_give_the_same_bits_and_count(n_classes, monkeypatch):
    rows, labels = noise(1500), np.random.default_rng(0).integers(n_classes, size=300).repeat(5)
    rows["city"] = [f"city {label + at % 3}" for at, label in enumerate(labels)]
    fused, stepwise = HybridQuantumClassifier(), HybridQuantumClassifier()
    expected = fused.process_many(rows, labels).probabilities
    call_the_program(monkeypatch)
    np.testing.assert_array_equal(stepwise.process_many(rows, labels).probabilities, expected)
    assert stepwise.to_bytes() == fused.to_bytes()
    assert stepwise.usage == fused.usage


def failing(program, angles):
    raise BackendError("the device is down")


def diverging(program, angles):
    return program.expectations(angles), lambda _: np.full_like(angles, np.nan)


@pytest.mark.parametrize(("fault", "cause"), [(failing, "device is down"), (diverging, "diverged")])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_failed_training_is_counted_and_changes_no_weight(fault, cause, recipe, monkeypatch):
    rows, labels = blobs(1000)
    model = HybridQuantumClassifier(recipe=recipe)
    model.learn_many(rows[:400], labels[:400])
    version, before = model.version, model.expectations(rows)
    with monkeypatch.context() as patch:
        call_the_program(patch)
        patch.setattr(NativeProgram, "differentiate", fault)
        ((_, failed),) = model.process_many(rows[400:600], labels[400:600]).trainings
    assert cause in failed.failure
    assert (model.version, model.n_training_failures()) == (version, 1)
    np.testing.assert_array_equal(model.expectations(rows), before)
    model.learn_many(rows[600:800], labels[600:800])
    assert model.version == version + 1


def zero_the_circuit(monkeypatch):
    call_the_program(monkeypatch)
    monkeypatch.setattr(
        NativeProgram, "expectations", lambda _, angles: np.zeros((len(angles), 63), np.float32)
    )


def test_with_labels_late_a_trained_model_is_far_worse_without_its_circuit(monkeypatch):
    rows, labels = blobs(2000)
    model = HybridQuantumClassifier(backend=NativeBackend())
    assert hits(model, rows[:1000], labels[:1000])[200:].mean() > 0.99
    zero_the_circuit(monkeypatch)
    assert hits(model, rows[1000:], labels[1000:], size=1000).mean() < 0.92


def test_refitted_without_the_circuit_the_prior_compares_rows_with_the_last_one(monkeypatch):
    zero_the_circuit(monkeypatch)
    assert hits(HybridQuantumClassifier(), *blobs(2000))[1000:].mean() > 0.7


def test_with_labels_at_once_the_last_label_predicts_runs_without_the_circuit(monkeypatch):
    rows, labels = noise(4000).cumsum(), np.random.default_rng(1).integers(2, size=400).repeat(10)
    zero_the_circuit(monkeypatch)
    outcome = HybridQuantumClassifier().process_many(rows, labels)
    predicted = np.array(outcome.classes)[outcome.probabilities.argmax(axis=1)]
    assert (predicted == labels)[1000:].mean() > 0.9
    assert hits(HybridQuantumClassifier(), rows, labels)[1000:].mean() < 0.6


@pytest.mark.parametrize("make", [HybridQuantumClassifier, HybridQuantumClassifier.paper])
def test_the_trained_circuit_measures_what_qiskit_does(make):
    rows, labels = blobs(200)
    model = make(n_qubits=4, shots=None)
    model.learn_many(rows, labels)
    expected = reference_expectations(model.circuit, model.observables, model.angles(rows[:3]))
    np.testing.assert_allclose(model.expectations(rows[:3]), expected, atol=1e-5)


@pytest.mark.parametrize(("n_qubits", "n_layers"), [(1, 1), (2, 5), (9, 2)])
def test_learns_at_other_sizes(n_qubits, n_layers):
    assert hits(HybridQuantumClassifier(n_qubits, n_layers), *blobs(600))[200:].mean() > 0.9


def test_the_paper_recipe_selects_features_and_learns():
    rows = noise(1200, n_features=8)
    labels = rows["x3"] + rows["x5"] > 0
    model = HybridQuantumClassifier.paper(n_qubits=2)
    assert hits(model, rows, labels)[200:].mean() > 0.8
    assert set(model.feature_names) == {"x3", "x5"}
    assert model.version == 1 + model.n_drifts_detected()
    assert model.usage.shots == 1024 * model.usage.circuits


def test_the_paper_recipe_refuses_a_third_class():
    model = HybridQuantumClassifier.paper()
    model.learn_many([{"a": 1}, {"a": 2}], ["x", "y"])
    with pytest.raises(InputError, match="limit of 2 classes"):
        model.learn_one({"a": 3}, "z")
    assert list(model.process_many([{"a": 3}], ["z"]).refused) == [0]
