"""Every release must open what format 1 wrote. Never write these fixtures again."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import read_blob, read_note
from ketflow_services.saved.journal import JOURNAL_PAGE
from ketflow_services.saved.manifest import MANIFEST
from ketflow_services.serve.state_topic import StoredState
from ketflow_services.settings import Settings
from tests.support.service import Application, serve_all
from tools.kafka.harness import drifting_events

FOLDER = Path(__file__).parents[1] / "fixtures" / "format_v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
STATE_TOPIC = {
    b"snapshot": (FOLDER / "state-snapshot.bin").read_bytes(),
    b"journal/0": (FOLDER / "state-journal-0.bin").read_bytes(),
}


def assert_predicts_as_recorded(model, name):
    expected = EXPECTED[name]
    assert (model.version, list(model.classes)) == (expected["version"], expected["classes"])
    for row, recorded in zip(EXPECTED["rows"], expected["probabilities"], strict=True):
        found = model.predict_proba_one(row)
        # Another CPU rounds differently.
        assert [found[each] for each in model.classes] == pytest.approx(recorded, abs=1e-3)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_a_model_file_predicts_and_goes_on_learning(name):
    model = HybridQuantumClassifier.load(FOLDER / f"{name}.ketflow")
    assert_predicts_as_recorded(model, name)
    assert model.n_drifts_detected() == EXPECTED[name]["drifts"]
    outcome = model.process_many(EXPECTED["rows"] * 20, list(model.classes[:2]) * 50)
    assert len(outcome.readings) == 2 and model.n_training_failures() == 0


def test_a_stored_snapshot_opens():
    stored = StoredState.from_values(STATE_TOPIC, "format-v1-state")
    assert stored.positions == {("format-v1-events", 0): 18}
    pipeline = Pipeline.restore(stored.snapshot, Settings())
    assert (pipeline.waiting, pipeline.early_labels) == (5, 1)


def test_a_service_goes_on_from_a_stored_snapshot_and_journal(broker, tmp_path):
    with Application(broker, "format-v1", "kafka-python", tmp_path) as app:
        app.send((FOLDER / "events.jsonl").read_bytes().splitlines())
        for key, value in STATE_TOPIC.items():
            app.topics.write(app.names.state, [value], key=key)
        app.serve().wait_for("active")
        assert_predicts_as_recorded(app.pipeline().model, "state")
        app.send([{"id": "e2", "label": "up"}, {"id": "new", "a": 1}])
        assert [each["id"] for each in app.predictions(1)] == ["new"]
        assert app.pipeline().counts["label", "joined"] == 2


def test_events_that_waited_when_the_old_release_was_killed_all_get_their_labels(broker, tmp_path):
    """350 events and 10 labels wait in the snapshot. The journal joins 100, and adds 290."""
    fixture = Path(__file__).with_name("fixtures") / "killed-v1.msgpack.gz"
    with Application(broker, "killed-v1", "confluent", tmp_path) as app:
        app.create_topics()
        for topic, records in msgspec.msgpack.decode(gzip.decompress(fixture.read_bytes())).items():
            for key, value in records:
                app.topics.producer.produce(f"killed-v1-{topic}", value, key)
        app.topics.flush()
        app.serve().wait_for("active").stop()
        shutil.rmtree(app.settings.state_dir)
        events = list(drifting_events(700))
        labels = [{"id": each["id"], "label": each["label"]} for each in events[150:690]]
        serve_all(app, labels + [{"id": e["id"], "features": e["features"]} for e in events[690:]])
        pipeline = app.pipeline()
        assert [each["id"] for each in app.predictions()] == [e["id"] for e in events[690:]]
        assert (pipeline.counts["truth", "learned"], pipeline.waiting) == (700, 0)
        assert pipeline.scores.n_labels == 700


def test_a_blob_in_several_chunks_opens():
    stored = Path(__file__).with_name("fixtures") / "blob-v1.msgpack.gz"
    values = msgspec.msgpack.decode(gzip.decompress(stored.read_bytes()))
    assert len(values) == 3
    assert read_blob("blob", values, "a topic") == bytes(range(251)) * 4500
    assert read_note("blob", values) == b"a note"


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (MANIFEST, STATE_TOPIC[b"snapshot"]),
        (JOURNAL_PAGE, STATE_TOPIC[b"journal/0"]),
    ],
    ids=["manifest", "journal"],
)
def test_the_kinds_that_are_still_at_version_1_keep_their_bytes(kind, data):
    assert kind.dumps(kind.loads(data, kind.record)) == data
