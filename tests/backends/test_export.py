"""The manual's program, which never imports ketflow, predicts from an export as the model does."""

import json
import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map

from ketflow import HybridQuantumClassifier
from ketflow.export import TrainedCircuit
from tests.support.devices import SMALL, stream
from tests.test_docs import ROOT, examples

ROWS = [*stream(12, seed=2)[0], {"f0": None, "new": "x"}]
IN_EACH_FOLDER = """
import contextlib, os, sys
for folder in sys.argv[2:]:
    os.chdir(folder)
    with open("predictions", "w") as file, contextlib.redirect_stdout(file):
        exec(sys.argv[1], {})
assert "ketflow" not in sys.modules
"""


def trained(labels=None, **changes):
    model, (rows, own) = HybridQuantumClassifier(**SMALL | changes), stream(205)
    model.learn_many(rows, labels or own)
    return model


def with_functions():
    circuit, x = QuantumCircuit(2), ParameterVector("x", 2)
    circuit.ry(x[0].arcsin(), 0)
    circuit.rzx(x[0].cos() * x[1], 0, 1)
    return circuit


MODELS = {
    "default": trained,
    "paper": lambda: trained(recipe="paper"),
    "paper, one class": lambda: trained(["a"] * 205, recipe="paper"),
    "own circuit": lambda: trained(
        feature_map=zz_feature_map(2),
        ansatz=efficient_su2(2),
        observables=["3*ZI - 0.5*XY", "0.1*IZ - 2*II", "YY", "4*II"],
    ),
    "functions": lambda: trained(feature_map=with_functions()),
    "prior": lambda: trained([f"c{row // 9 % 3}" for row in range(205)]),
    "untrained class": lambda: trained([*map(str, stream(204)[1]), "late"]),
    "threshold": lambda: trained(positive=True, threshold=0.9),
    "share": lambda: trained(positive=True, flag_share=0.2),
    "share, one class": lambda: trained([True] * 205, positive=True, flag_share=0.2),
}


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    models, folders = {}, {}
    for name, make in MODELS.items():
        models[name], folders[name] = make(), tmp_path_factory.mktemp("export")
        export = TrainedCircuit(models[name]).to_dict(ROWS)
        (folders[name] / "model.json").write_text(json.dumps(export, allow_nan=False))
    program = examples(ROOT / "docs/export.md")[-1]
    subprocess.run([sys.executable, "-c", IN_EACH_FOLDER, program, *folders.values()], check=True)
    lines = {name: (folders[name] / "predictions").read_text().splitlines() for name in models}
    return {name: (models[name], list(map(json.loads, lines[name]))) for name in models}


@pytest.mark.parametrize("name", MODELS)
def test_plain_qiskit_and_numpy_reproduce_the_predictions(reproduced, name):
    model, theirs = reproduced[name]
    for row, (label, chances) in zip(ROWS, theirs, strict=True):
        np.testing.assert_allclose(chances, list(model.predict_proba_one(row).values()), atol=2e-5)
        assert label == model.predict_one(row)


def test_those_cases_need_the_prior_and_the_decision_rule(reproduced):
    assert max(TrainedCircuit(reproduced["prior"][0]).row_values(ROWS)[0]["prior"]) > 0.3
    for name in ("threshold", "share"):
        model, theirs = reproduced[name]
        assert {label for label, _ in theirs} == {True, False}
        assert any(label != model.classes[np.argmax(chances)] for label, chances in theirs)


def test_the_fit_to_a_device_takes_its_expectations_to_the_models_predictions():
    model = trained(backend="aer:fake_manila", observables=["3*ZI", "ZZ - IZ + 2*II"])
    export = TrainedCircuit(model).to_dict(ROWS)
    device, priors = export["device"], [row["prior"] for row in export["rows"]]
    exact = (model.expectations(ROWS) - device["offsets"]) / device["gains"]
    scores = exact @ export["weights"] + export["bias"]
    odds = np.exp(scores / export["softmax"]["temperature"] + priors)
    chances = model.predict_outcome(ROWS).probabilities
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), chances, atol=1e-5)


def test_a_parameter_that_turns_no_gate_keeps_its_place():
    feature_map = with_functions()
    feature_map.global_phase = ParameterVector("a", 1)[0]
    exported = TrainedCircuit(model := trained(feature_map=feature_map))
    assert exported.to_qiskit().num_parameters == exported.n_inputs == 3
    theirs = exported.to_qnn().forward(exported.inputs(ROWS[:2]), exported.weights)
    np.testing.assert_allclose(theirs, model.expectations(ROWS[:2]), atol=1e-5)


def test_later_learning_does_not_change_an_export():
    exported = TrainedCircuit(model := trained(positive=True, flag_share=0.2))
    before = exported.to_dict(ROWS)
    model.learn_many(*stream(60, seed=3))
    assert exported.to_dict(ROWS) == before
    assert exported.to_dict()["rows"] == []
