"""Text, times, codes and sparse rows, as a user gives them to the monitor."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from river import feature_extraction

from benchmarks import drift_events as events
from benchmarks.drift_streams import alarms
from ketflow import DriftMonitor, HybridQuantumClassifier
from ketflow.data.columns import Column, Kind
from ketflow.data.table import Table
from ketflow.errors import InputError

CHANGE = 2000


def draw(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("name", events.QUIET)
def test_quiet_fields_raise_no_alarm(name):
    stream = events.QUIET[name](draw(1), 16_000)
    # Each night brings times of day that have not been seen, until an alarm makes that usual.
    most = 2 if "unknown spelling" in name else 0
    for size, labelled in ((64, True), (200, True), (200, False), (1024, False)):
        assert len(alarms(stream, size, labelled)) <= most


@pytest.mark.parametrize("name", events.CHANGES)
def test_a_change_raises_one_alarm_that_names_the_field(name):
    """So few rows as 2% take longer, and now and then pass into the baseline unseen."""
    blocks = 8 if "%" in name else 3 if "10,000 even" in name else 2
    runs, least = (10, 8) if "2%" in name else (4, 4)
    hits = 0
    for seed in range(runs):
        found = alarms(events.CHANGES[name](draw(seed), 4400, CHANGE), labelled=seed % 2)
        assert len(found) <= 1
        for alarm in found:
            assert alarm.row > CHANGE
            assert alarm.features == ("field",) or ("bag" in name and alarm.features[0][0] in "vw")
            hits += alarm.row <= CHANGE + blocks * 200
    assert hits >= least


def test_rivers_bag_of_words_is_quiet_until_a_rare_key_becomes_common():
    bag = feature_extraction.BagOfWords()
    texts = events.texts(draw(), 8000)
    texts[6000::20] = [f"{text} outage" for text in texts[6000::20]]
    monitor = DriftMonitor()
    [alarm] = monitor.update_many([bag.transform_one(text) for text in texts])
    assert 6000 < alarm.row <= 7000
    assert alarm.features == ("outage",)
    assert len(monitor._state.monitor.unlabelled.watched.columns) < 100


def test_a_field_that_becomes_common_among_many_rare_ones_gets_tests_of_its_own():
    rng = draw()
    rows = events.bags(events.texts(rng, 9000))
    for step, row in enumerate(rows[2000:]):
        row["price"] = rng.normal(2 * (step >= 6000))
    found = DriftMonitor().update_many(rows)
    assert [(alarm.row, alarm.features) for alarm in found][-1] == (8200, ("price",))


def test_a_million_distinct_values_leave_a_small_state_that_still_sees_a_change(tmp_path):
    rng, monitor = draw(), DriftMonitor(1000)
    columns = (Column("id", Kind.CATEGORY), Column("store", Kind.NUMBER))
    stores = 2 * rng.integers(500, size=1_001_000) + (np.arange(1_001_000) >= 10**6)
    rows = Table.of_columns(columns, np.column_stack([np.arange(1_001_000.0), stores]))
    assert not monitor.update_many(rows[: 10**6])
    monitor.save(tmp_path / "monitor")
    assert (tmp_path / "monitor").stat().st_size < 550_000
    [alarm] = DriftMonitor.load(tmp_path / "monitor").update_many(rows[10**6 :])
    assert alarm.features == ("store",)


def test_a_loss_alarm_does_not_make_the_next_values_look_new():
    rng = draw()
    rows = [{"user": name} for name in events.names(rng.integers(3000, size=4000))]
    is_right = np.arange(4000) // 50 != 40
    found = DriftMonitor().update_many(rows, [True] * 4000, is_right)
    assert [alarm.signal for alarm in found] == ["loss"]


def test_forty_runs_of_classes_with_words_of_their_own_raise_one_alarm_at_most():
    """Three vocabularies of 50,000 words, which is more than the table of values holds."""
    assert len(alarms(events.text_by_class(draw(), 20_000))) <= 1


def test_declared_types_are_applied_saved_and_cloned(tmp_path):
    rng = draw()
    stamps = 1.7e9 + 86_400 * 40 * (np.arange(5000) >= 4000) + 1000 * rng.random(5000)
    rows = [{"at": stamp} for stamp in stamps.tolist()]
    assert DriftMonitor().update_many(rows)

    monitor = DriftMonitor(fields={"at": "time"}).clone()
    assert not monitor.update_many(rows[:3050])
    monitor.save(tmp_path / "monitor")
    loaded = DriftMonitor.load(tmp_path / "monitor")
    assert loaded.fields == {"at": "time"}
    assert not loaded.update_many(rows[3050:])


def test_an_unknown_type_is_named():
    with pytest.raises(InputError, match="the type of 'at'"):
        DriftMonitor(fields={"at": "date"})


def test_datetime_objects_are_quiet_until_they_go_missing():
    rows = [{"at": datetime(2026, 1, 1) + timedelta(days=row // 4500)} for row in range(15_000)]
    [alarm] = DriftMonitor().update_many([*rows, *[{"at": None}] * 200])
    assert (alarm.row, alarm.features) == (15_200, ("at",))


@pytest.mark.parametrize(("retrain", "adapts"), [("always", False), ("drift", True)])
def test_new_values_alone_do_not_make_the_classifier_give_up_old_rows(retrain, adapts):
    stream = events.CHANGES["all of 500 whole-number codes replaced"](draw(), 4200, 4000)
    model = HybridQuantumClassifier(retrain=retrain)
    outcome = model.process_many(stream.rows, stream.labels.tolist())
    assert model.n_drifts_detected() == 1
    assert outcome.trainings[-1][1].after_drift == adapts
