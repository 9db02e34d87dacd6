"""The classifier keeps River's conventions, with dictionaries and with frames."""

import enum

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, compose, datasets, evaluate, metrics, preprocessing

from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from tests.support.learning import blobs


@pytest.mark.parametrize("parameters", [{}, {"block_size": 10}], ids=["default", "small block"])
def test_passes_every_river_check(parameters):
    model = HybridQuantumClassifier(**parameters)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("delay", [None, 50])
def test_scores_in_a_pipeline(delay):
    model = compose.Discard("https") | preprocessing.StandardScaler() | HybridQuantumClassifier()
    score = evaluate.progressive_val_score(
        datasets.Phishing(), model, metrics.Accuracy(), delay=delay
    )
    assert score.get() > 0.87


def test_learns_mini_batches_in_a_pipeline():
    rows, labels = blobs(600)
    model = preprocessing.StandardScaler() | HybridQuantumClassifier()
    model.learn_many(rows[:400], pd.Series(labels[:400]))
    assert (model.predict_many(rows[400:]) == labels[400:]).mean() > 0.95


def test_predicts_nothing_before_the_first_label():
    model, rows = HybridQuantumClassifier(), pd.DataFrame({"a": [1, 2]})
    assert model.predict_one({"a": 1}) is None
    assert model.predict_proba_one({"a": 1}) == {}
    assert model.predict_many(rows).tolist() == [None, None]
    assert model.predict_proba_many(rows).shape == (2, 0)


def test_answers_in_the_kind_of_frame_it_was_asked_in():
    rows, labels = blobs(300)
    model = HybridQuantumClassifier()
    model.learn_many(rows, np.array(["ham", "spam"])[labels])
    asked = rows[10:20]
    in_pandas = model.predict_proba_many(asked)
    in_polars = model.predict_proba_many(pl.DataFrame(asked.to_dict("list")))
    assert in_pandas.index.equals(asked.index)
    assert model.predict_many(asked).index.equals(asked.index)
    assert in_polars.to_dicts() == in_pandas.to_dict("records")
    assert model.predict_many(pl.DataFrame(asked.to_dict("list"))).dtype == pl.String
    assert len(model.predict_many(rows[:0])) == 0


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"n_qubits": 17}, "n_qubits must be a whole number from 1 to 16"),
        ({"block_size": 0}, "block_size"),
        ({"n_layers": 1.5}, "n_layers must be a whole number"),
        ({"replay": float("nan")}, "replay"),
        ({"retrain": "never"}, "retrain must be one of"),
        ({"backend": "abacus"}, "unknown backend"),
        ({"backend": make_backend(), "shots": 9}, "the backend was made with None"),
        ({"backend": "aer:fake_manila"}, "qubits"),
    ],
)
def test_a_bad_parameter_is_named(parameters, cause):
    with pytest.raises(InputError, match=cause):
        HybridQuantumClassifier(**parameters)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ([{"a": 1}, {"a": bytearray(1)}], [0, 1], "feature 'a' holds a bytearray"),
        ([{"a": 1}, {"a": 2}], [0, {"b": 1}], "not a dict"),
        ([{"a": 1}], ["\udce9"], "not valid Unicode"),
        ([{"a": 1}, {"a": 2}], [0], "2 rows but 1 labels"),
        ([{"a": 1}] * 1001, list(range(1001)), "limit of 1000 classes"),
        ([dict.fromkeys(range(8193), 1)], [0], "the limit is 8192"),
        (np.zeros((2, 2)), [0, 1], "not a ndarray"),
    ],
)
def test_a_bad_batch_is_refused_whole(rows, labels, cause):
    model = HybridQuantumClassifier()
    before = model.to_bytes()
    with pytest.raises(InputError, match=cause):
        model.learn_many(rows, labels)
    assert model.to_bytes() == before


class Verdict(enum.StrEnum):
    OK = "ok"
    FRAUD = "fraud"


@pytest.mark.parametrize(
    "parameters",
    [
        {"entangle": 0},
        {"n_qubits": np.int64(3), "replay": 2},
        {"seed": 3, "n_qubits": 2, "backend": make_backend(shots=64, gradient="spsa")},
    ],
)
def test_unusual_parameters_names_and_labels_can_be_saved(parameters):
    rows, labels = blobs(50)
    rows = rows.rename(columns={"x0": "\udce9"})
    model = HybridQuantumClassifier(**parameters)
    model.learn_many(rows, [pd.NA, *(list(Verdict)[label] for label in labels[1:])])
    loaded = HybridQuantumClassifier.from_bytes(model.to_bytes())
    assert set(model.predict_many(rows)) == set(Verdict)
    assert loaded.predict_proba_many(rows).equals(model.predict_proba_many(rows))
    assert loaded.clone().to_bytes() == model.clone().to_bytes()
