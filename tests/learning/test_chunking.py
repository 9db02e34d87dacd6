"""The same rows give the same model and predictions, however they arrive."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow import HybridQuantumClassifier
from tests.support.learning import blobs

cells = st.one_of(st.none(), st.floats(), st.booleans(), st.sampled_from(["a", "b", "?", "7"]))
events = st.tuples(
    st.dictionaries(st.sampled_from("pqrst"), cells), st.sampled_from([None, 0, 1, "1", "x"])
)


@settings(max_examples=40)
@given(st.lists(events, max_size=60), st.integers(1, 20), st.integers(1, 30))
def test_process_many_equals_a_loop_over_single_rows(stream, block_size, chunk):
    stream = stream * 3
    single, batched = (HybridQuantumClassifier(3, block_size=block_size) for _ in range(2))
    expected, found = [], []
    for row, label in stream:
        expected.append(single.predict_proba_one(row))
        single.learn_one(row, label)
    for at in range(0, len(stream), chunk):
        rows, labels = zip(*stream[at : at + chunk], strict=True)
        outcome = batched.process_many(rows, labels)
        for shares, n_known in zip(outcome.probabilities, outcome.n_classes, strict=True):
            found.append(dict(zip(outcome.classes[:n_known], shares, strict=False)))
    assert found == expected
    assert all(sum(each.values()) == pytest.approx(1) for each in found if each)
    assert batched.to_bytes() == single.to_bytes()
    assert batched.n_training_failures() == 0


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("size", [1, 7, 500])
def test_any_chunks_of_any_kind_give_the_same_model(make, size):
    rows, labels = blobs(900, n_classes=3)
    rows["city"] = np.array(["Udine", "Bari", "Pisa"])[(labels + rows.index // 400) % 3]
    rows["flag"] = rows["x1"] > 0
    rows.loc[::9, "x0"] = np.nan
    records, whole, chunked = rows.to_dict("records"), *(HybridQuantumClassifier() for _ in "ab")
    whole.learn_many(rows, labels)
    for at in range(0, len(rows), size):
        chunked.learn_many(make(records[at : at + size]), labels[at : at + size])
    assert chunked.to_bytes() == whole.to_bytes()


def test_predicting_changes_nothing():
    rows, labels = blobs(450)
    model = HybridQuantumClassifier()
    model.learn_many(rows, labels)
    before = model.to_bytes()
    model.predict_many(rows + 5)
    model.predict_one({"new": "thing"})
    assert model.to_bytes() == before


def test_unlabelled_rows_raise_an_alarm_that_the_next_training_answers():
    rows, labels = blobs(6000)
    model = HybridQuantumClassifier(retrain="drift")
    model.learn_many(rows[:3000], labels[:3000])
    version = model.version
    model.observe_many(rows[3000:5000])
    assert (model.n_drifts_detected(), model.version) == (0, version)
    model.observe_many(rows[5000:5600].assign(x2=lambda frame: frame["x2"] + 3))
    assert model.n_drifts_detected() == 1
    ((_, training),) = model.process_many(rows[5600:5800], labels[5600:5800]).trainings
    assert training.after_drift
