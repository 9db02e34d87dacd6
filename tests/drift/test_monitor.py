import re
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import drift, linear_model, preprocessing, tree
from river.datasets import synth

from ketflow import DriftMonitor
from ketflow.backends.registry import make_backend
from ketflow.errors import BackendError, InputError


@pytest.fixture(scope="module")
def mixed_stream():
    """Rows, labels and predictions with gaps in all three, and two drifts."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "size": rng.normal(2 * (step >= 2000)) if step % 11 else None,
            "city": str(rng.choice(["Udine", "Bari" if step < 4000 else "Rome"])),
        }
        for step in range(5000)
    ]
    labels = [[None, "a", "b"][pick] for pick in rng.integers(3, size=5000)]
    shares = rng.random(5000).tolist()
    return rows, labels, [{"a": share, "b": 1 - share} for share in shares]


def one_by_one(monitor, *columns):
    found = []
    for each in zip(*columns, strict=True):
        monitor.update(*each)
        found += [monitor.alarm] if monitor.drift_detected else []
    return found


@pytest.mark.parametrize("chunk", [7, 500, 5000])
@pytest.mark.parametrize("frame", [list, pd.DataFrame, pl.DataFrame])
def test_batches_give_the_same_alarms_as_single_rows(mixed_stream, chunk, frame):
    rows, labels, predictions = mixed_stream
    single, batched, found = DriftMonitor(100), DriftMonitor(100), []
    expected = one_by_one(single, *mixed_stream)
    for at in range(0, 5000, chunk):
        part = slice(at, at + chunk)
        found += batched.update_many(frame(rows[part]), labels[part], frame(predictions[part]))

    assert found == expected
    assert batched.reading == single.reading
    assert batched.n_drifts_detected() == len(found)
    assert {alarm.features[0] for alarm in found} == {"size", "city"}


def test_a_monitor_saved_in_mid_block_goes_on_as_before(mixed_stream, tmp_path):
    monitor = DriftMonitor(50, shots=512, seed=3)
    monitor.update_many(*(column[:1930] for column in mixed_stream))
    monitor.save(tmp_path / "monitor")
    loaded = DriftMonitor.load(tmp_path / "monitor")
    rest = [column[1930:] for column in mixed_stream]
    assert loaded.update_many(*rest) == monitor.update_many(*rest) != []


@pytest.mark.parametrize("method", ["predict_one", "predict_proba_one"])
def test_a_river_models_errors_show_a_swap_that_no_feature_shows(method):
    rng = np.random.default_rng(0)
    monitor, found = DriftMonitor(), []
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    for step, (a, b) in enumerate(rng.normal(size=(4400, 2)).tolist()):
        label = (a * b > 0) == (step < 4000)
        prediction = getattr(model, method)({"product": a * b})
        monitor.update({"a": a, "b": b}, label, prediction)
        model.learn_one({"product": a * b}, label)
        found += [(monitor.alarm.row, monitor.alarm.signal)] if monitor.drift_detected else []
    assert found == [(4200, "loss")]


@pytest.mark.parametrize("in_background", [True, False])
def test_it_stands_in_for_a_river_detector(in_background):
    model = drift.DriftRetrainingClassifier(
        tree.HoeffdingTreeClassifier(), DriftMonitor().clone(), in_background
    )
    counts = []
    for step, (row, label) in enumerate(islice(synth.SEA(seed=0), 8000), 1):
        model.learn_one(row, label == (step <= 4000))
        counts += [model.drift_detector.n_drifts_detected()] if step % 4000 == 0 else []
    assert counts == [0, 1]
    assert model.predict_one({0: 9.0, 1: 9.0, 2: 5.0}) is False


def test_fewer_errors_raise_no_alarm_and_more_do(tmp_path):
    chances = np.repeat([0.5, 0.05, 0.3], [2000, 4000, 200])
    errors, monitor = np.random.default_rng(0).random(len(chances)) < chances, DriftMonitor()
    assert not one_by_one(monitor, errors[:6100])
    monitor.save(tmp_path / "monitor")
    [alarm] = one_by_one(DriftMonitor.load(tmp_path / "monitor"), errors[6100:].tolist())
    assert (alarm.row, alarm.signal, alarm.classes) == (6200, "loss", ())


def test_a_warning_comes_before_the_alarm_of_a_slight_change_and_ends_with_it(tmp_path):
    values = np.random.default_rng(0).normal(0.25 * (np.arange(8000) >= 4000))
    monitor, states = DriftMonitor(), ""
    for block in values.reshape(-1, 200).tolist():
        one_by_one(monitor, block)
        states += "A" if monitor.drift_detected else "w" if monitor.warning_detected else "."
        assert not (monitor.drift_detected and monitor.warning_detected)
        monitor.save(tmp_path / "monitor")
        monitor = DriftMonitor.load(tmp_path / "monitor")
        assert monitor.warning_detected == states.endswith("w")
    assert re.fullmatch(r"\.{20,}w+A\.+", states)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([{"a": 1}, {"a": bytearray(2)}],), "holds a bytearray"),
        (([{"a": 1}, {"a": 2}], ["x"]), "2 rows, 1 labels"),
        (([{"a": 1}, {"a": 2}], ["x", ["y"]]), "a label is"),
        (([{"a": 1}], ["x"], [{"x": "likely"}]), "a probability is a number"),
        (([{"a": 1}] * 1001, list(range(1001))), "limit of 1000 classes"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, message, tmp_path):
    monitor = DriftMonitor()
    monitor.save(tmp_path / "before")
    with pytest.raises(InputError, match=message):
        monitor.update_many(*arguments)
    monitor.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(
    "setting",
    [{"block_size": 0}, {"block_size": 2.5}, {"false_alarm_rate": 0}, {"false_alarm_rate": "low"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        DriftMonitor(**setting)


@pytest.mark.parametrize("row", [pd.Series({"a": 1.0}), [1.0, 2.0], np.zeros(2)])
def test_a_row_of_another_kind_is_not_taken_for_one_category(row):
    with pytest.raises(InputError, match="a row is a dict"):
        DriftMonitor().update(row)


def test_a_drawn_seed_is_saved(tmp_path):
    DriftMonitor(seed=None).save(tmp_path / "monitor")
    assert isinstance(DriftMonitor.load(tmp_path / "monitor").seed, int)


def test_a_file_alone_does_not_choose_a_paid_device(tmp_path):
    DriftMonitor(backend="ibm:ibm_somewhere").save(tmp_path / "monitor")
    with pytest.raises(InputError, match="name a backend"):
        DriftMonitor.load(tmp_path / "monitor")
    DriftMonitor.load(tmp_path / "monitor", "native").update(1.0)


def test_a_failed_job_raises_before_any_row_is_taken():
    monitor = DriftMonitor(1, backend=make_backend("aer", budget=10))
    with pytest.raises(BackendError):
        monitor.update({"a": 1})
    assert monitor.reading is None
