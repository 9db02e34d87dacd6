"""The circuit is the classifier, and a failed training leaves it serving."""

import numpy as np
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.backends.native.backend import NativeBackend, NativeProgram
from ketflow.errors import BackendError, InputError
from ketflow.learning.reuploading import kernels
from tests.support.circuits import reference_expectations
from tests.support.learning import blobs, hits, noise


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
        patch.setattr(NativeProgram, "differentiate", fault)
        ((_, training),) = model.process_many(rows[400:600], labels[400:600]).trainings
    assert cause in training.failure
    assert (model.version, model.n_training_failures()) == (version, 1)
    np.testing.assert_array_equal(model.expectations(rows), before)
    model.learn_many(rows[600:800], labels[600:800])
    assert model.version == version + 1


def test_nothing_predicts_beside_the_circuit(monkeypatch):
    rows, labels = blobs(1000)
    model = HybridQuantumClassifier(backend=NativeBackend())
    model.learn_many(rows, labels)
    assert (model.predict_many(rows) == labels).mean() > 0.95
    monkeypatch.setattr(
        NativeProgram, "expectations", lambda _, angles: np.zeros((len(angles), 63), np.float32)
    )
    assert (model.predict_many(rows) == labels).mean() < 0.6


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


@pytest.mark.parametrize(("n_rows", "width", "n_classes"), [(1, 1, 1), (7, 17, 3), (64, 63, 40)])
def test_kernels_agree_with_numpy(n_rows, width, n_classes):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((n_rows, width), np.float32)
    weights = rng.standard_normal((width + 1, n_classes), np.float32) / 4
    labels = rng.integers(n_classes, size=n_rows)
    logits = kernels.affine(inputs, weights)
    np.testing.assert_allclose(logits, inputs @ weights[:-1] + weights[-1], atol=1e-5)

    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    slopes = (shares - np.eye(n_classes)[labels]) / n_rows
    upstream = kernels.cross_entropy_slopes(logits, labels, weights)
    np.testing.assert_allclose(logits, slopes, atol=1e-6)
    np.testing.assert_allclose(upstream, slopes @ weights[:-1].T, atol=1e-6)

    layer = np.stack([weights, np.zeros_like(weights), np.ones_like(weights)])
    kernels.adam_step(layer, inputs, logits, 0.5, 0.0, 0.0)
    gradient = np.vstack([inputs.T @ slopes, slopes.sum(axis=0)])
    step = 0.5 * 0.1 * gradient / np.sqrt(0.99 + 0.01 * gradient**2)
    np.testing.assert_allclose(layer[0], weights - step, atol=1e-6)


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
