"""A classifier with a user's feature map, ansatz and observables."""

import json

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from qiskit.circuit.library import (
    efficient_su2,
    excitation_preserving,
    real_amplitudes,
    z_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import SparsePauliOp
from river import checks

from ketflow import HybridQuantumClassifier
from ketflow.circuits.classifier import z_products
from ketflow.errors import InputError
from tests.support.command import error_of, ketflow
from tests.support.events import labelled_events
from tests.support.learning import blobs, hits, noise
from tests.support.qiskit_circuits import qiskit_expectations, write_circuits

WELL_KNOWN = {"feature_map": zz_feature_map(4), "ansatz": efficient_su2(4)}
SMALL = {"feature_map": zz_feature_map(2), "ansatz": real_amplitudes(2, reps=1)}


def test_well_known_circuits_learn_a_curved_boundary():
    rows = noise(4000)
    labels = rows["x0"] * rows["x1"] + rows["x2"] / 2 > 0
    assert hits(HybridQuantumClassifier(**WELL_KNOWN), rows, labels)[2000:].mean() > 0.93


def test_a_feature_map_that_turns_fast_is_scaled_so_that_it_can_be_trained():
    rows, labels = blobs(1000, n_classes=10, n_features=20, spread=1.5)
    assert hits(HybridQuantumClassifier(**WELL_KNOWN), rows, labels)[200:].mean() > 0.8


def test_a_constant_in_an_observable_does_not_change_what_is_learned():
    plain, shifted = (
        HybridQuantumClassifier(**SMALL, observables=each).process_many(*blobs(300)).probabilities
        for each in ("ZZ", "ZZ + 100*II")
    )
    np.testing.assert_array_equal(plain, shifted)


def test_the_ansatz_is_trained_and_is_the_same_for_every_row():
    # Only the ansatz can bring the qubit that has the row to the one that is measured.
    feature_map, ansatz = QuantumCircuit(2), QuantumCircuit(2)
    feature_map.ry(Parameter("x"), 0)
    ansatz.cry(Parameter("w"), 0, 1)
    model = HybridQuantumClassifier(feature_map=feature_map, ansatz=ansatz, observables="ZI")
    rows, labels = blobs(3000)
    model.learn_many(rows[:200], labels[:200])
    early = model.angles(rows[:50])
    model.learn_many(rows[200:], labels[200:])
    late = model.angles(rows[:50])
    assert len(set(late[:, 0])) == 50
    assert len(set(late[:, 1])) == 1
    assert abs(np.sin(late[0, 1] / 2)) > abs(np.sin(early[0, 1] / 2))


@pytest.mark.parametrize("n_layers", [1, 2])
def test_its_angles_in_the_users_own_circuits_give_its_expectations(n_layers):
    observables = [
        SparsePauliOp(["XXII", "IZZY"], [0.5, -2]),
        SparsePauliOp(["ZIIZ", "IIII"], [1, 3]),
    ]
    model = HybridQuantumClassifier(**WELL_KNOWN, observables=observables, n_layers=n_layers)
    rows, labels = blobs(300)
    model.learn_many(rows, labels)
    inputs, weights = np.split(model.angles(rows[:1])[0].astype(float), [4 * n_layers])
    whole = QuantumCircuit(4)
    for x, w in zip(np.split(inputs, n_layers), np.split(weights, n_layers), strict=True):
        whole.compose(WELL_KNOWN["feature_map"].assign_parameters(x), inplace=True)
        whole.compose(WELL_KNOWN["ansatz"].assign_parameters(w), inplace=True)
    expected = qiskit_expectations(whole, observables, [])
    np.testing.assert_allclose(model.expectations(rows[:1])[0], expected, atol=1e-4)


@pytest.mark.parametrize("angle", [lambda x: 2 * x.arcsin(), lambda x: x.log(), lambda x: 1 / x])
def test_a_formula_that_has_no_value_somewhere_is_trained_where_it_has(angle):
    feature_map = QuantumCircuit(2)
    for qubit in range(2):
        feature_map.ry(angle(Parameter(f"x{qubit}")), qubit)
    model, (rows, labels) = HybridQuantumClassifier(feature_map=feature_map), blobs(2000)
    assert hits(model, rows, labels)[1000:].mean() > 0.9
    assert np.isfinite(model.expectations(rows * 1e30)).all()
    assert model.n_training_failures() == 0


def test_a_saved_model_goes_on_exactly_and_clones():
    rows, labels = blobs(900, 3)
    model = HybridQuantumClassifier(**WELL_KNOWN, observables=["ZZII", "XIII - IIYY"], n_layers=2)
    model.learn_many(rows[:500], labels[:500])
    loaded = HybridQuantumClassifier.from_bytes(model.to_bytes())
    fresh = loaded.clone()
    fresh.learn_many(rows[:500], labels[:500])
    for each in (model, loaded, fresh):
        each.learn_many(rows[500:], labels[500:])
    assert model.to_bytes() == loaded.to_bytes() == fresh.to_bytes()


def test_it_passes_rivers_checks():
    checks.check_estimator(HybridQuantumClassifier(**SMALL))


def test_its_reasons_name_the_field_that_decides():
    rows = noise(2000)
    rows["note"] = np.random.default_rng(1).choice(["all fine", "urgent now"], len(rows))
    model = HybridQuantumClassifier(**WELL_KNOWN)
    model.learn_many(rows, rows["note"] == "urgent now")
    reasons = model.explain_one(rows.iloc[0].to_dict())
    assert max(reasons, key=reasons.get) == "note"


def test_unchosen_observables_are_bit_masks_and_follow_a_clones_size():
    model = HybridQuantumClassifier()
    assert model.observables == tuple(z_products(6))
    assert model.clone({"n_qubits": 2}).observables == (1, 2, 3)
    assert HybridQuantumClassifier.paper(n_qubits=3).observables == (7,)


def test_the_built_in_circuit_takes_observables():
    model = HybridQuantumClassifier(observables=["XIZ", "ZZZ", "IZI"])
    assert hits(model, *blobs(600))[200:].mean() > 0.9
    loaded = HybridQuantumClassifier.from_bytes(model.to_bytes())
    assert loaded.expectations([{}]).shape == (1, 3)
    assert loaded.clone().circuit == HybridQuantumClassifier(n_qubits=3).circuit


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        (SMALL | {"ansatz": efficient_su2(3)}, "feature_map has 2 qubits, and ansatz 3"),
        (SMALL | {"n_qubits": 3}, "n_qubits must be 2"),
        (SMALL | {"observables": "ZZZ"}, "an observable is on 3 qubits"),
        (SMALL | {"observables": []}, "there are 0 observables"),
        (SMALL | {"ansatz": SMALL["feature_map"]}, "is in both"),
        (SMALL | {"feature_map": QuantumCircuit(2)}, "feature_map has no parameter"),
        (SMALL | {"observables": "II"}, "no observable changes"),
        ({"feature_map": z_feature_map(2, reps=1), "ansatz": QuantumCircuit(2)}, "no observable c"),
        ({"feature_map": excitation_preserving(2)}, "no observable changes"),
        (SMALL | {"recipe": "paper"}, "the paper's recipe takes no feature_map"),
        (SMALL | {"entangle": False}, "for the built-in circuit"),
        ({"feature_map": z_feature_map(17)}, "17 qubits"),
        ({"feature_map": zz_feature_map(16), "n_layers": 64}, "20,000 elementary gates"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parameters, cause):
    with pytest.raises(InputError, match=cause):
        HybridQuantumClassifier(**parameters)


def test_the_command_line_takes_openqasm_and_trains_the_librarys_model(tmp_path):
    files, events = write_circuits(tmp_path, **WELL_KNOWN), list(labelled_events(600))
    path, saved = tmp_path / "events.jsonl", tmp_path / "model.ketflow"
    path.write_text("\n".join(map(json.dumps, events)))
    flags = ["--feature-map", files["feature_map"], "--ansatz", files["ansatz"]]
    assert ketflow("run", path, *flags, "--save", saved).returncode == 0
    model, rows = HybridQuantumClassifier(**WELL_KNOWN), [each["features"] for each in events]
    model.learn_many(rows, [each["label"] for each in events])
    found = HybridQuantumClassifier.load(saved).expectations(rows)
    np.testing.assert_allclose(found, model.expectations(rows), atol=1e-3)
    assert "your own, with 4 inputs, 32 weights" in ketflow("inspect", saved).stdout

    assert ketflow("run", path, *flags, "--model", saved).returncode == 0
    files["ansatz"].write_text(qasm3.dumps(real_amplitudes(4)))
    assert "was made with another" in error_of(ketflow("run", path, *flags, "--model", saved))
