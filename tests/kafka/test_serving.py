"""What a consumer of the output topics sees."""

import json
import os
import shutil
import subprocess
import time

import pytest
from confluent_kafka.admin import NewPartitions

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.serve.batcher import MAX_BATCH_BYTES
from tests.support.service import undisturbed
from tools.kafka.harness import KETFLOW, drifting_events, wait_until


def test_predictions_equal_those_of_run_as_kcat_reads_them(app):
    if not shutil.which("kcat"):
        pytest.skip("kcat is not installed")
    file = app.folder / "rows.csv"
    rows = [(*e["features"].values(), e["label"]) for e in drifting_events(1500)]
    file.write_text("a,b,c,d,target\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    server = app.spawn()
    assert app.command("send", file, "--label", "target", "--topic", "x" * 300).returncode == 1
    assert "sent 1,500 rows" in app.command("send", file, "--label", "target").stderr
    expected = subprocess.check_output([*KETFLOW, "run", file, "--label", "target"])
    app.predictions(1500)
    assert server.stop() == 0
    kcat = ["kcat", "-C", "-e", "-q", "-b", app.settings.bootstrap_servers]
    assert subprocess.check_output([*kcat, "-t", app.names.predictions]) == expected
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {"starting", "active", "stopped"} <= {line["message"] for line in lines}
    assert not app.stored().journal


def test_one_event_on_a_quiet_topic_is_answered_with_its_key_and_headers(app):
    app.serve().wait_for("active")
    headers = [("trace", b"\xff\x00"), ("trace", b"2")]
    app.send([{"x": 1}], key=b"order-7", headers=headers)
    [message] = app.topics.read(app.names.predictions, 1)
    assert (message.key(), message.headers()) == (b"order-7", headers)
    assert json.loads(message.value())["id"] == "order-7"
    assert json.loads(message.value())["prediction"] is None


def test_bad_events_become_dead_letters_and_the_next_is_served(app):
    huge = json.dumps({"x": "y" * 900_000}).encode()
    bad = [b'{"x": ', b'{"x": "\xff"}', b"[]", b'{"x": {"y": 1}, "x.y": 2}', huge, b""]
    app.send([*bad, None, {"id": "good", "x": 1}], key=b"k")
    service = app.serve(max_event_bytes=100_000)
    assert [each["id"] for each in app.predictions(1)] == ["good"]
    letters = app.topics.read_json(app.names.dead_letters, len(bad))
    assert [(each["offset"], each["length"]) for each in letters] == list(enumerate(map(len, bad)))
    assert {(each["topic"], each["partition"]) for each in letters} == {(app.names.events, 0)}
    assert letters[4]["reason"] == "too_large" and letters[4]["cut"]
    service.stop()
    assert app.pipeline().counts["tombstone", "skipped"] == 1


def test_headers_that_fill_a_record_do_not_stop_the_stream(app):
    app.send([{"id": 1, "x": 1}], headers=[("padding", os.urandom(990_000))])
    app.send([{"id": 2, "x": 1}], headers=[("empty", None)])
    app.serve()
    assert [each["id"] for each in app.predictions(2)] == [1, 2]


def test_aborted_events_are_not_answered_and_leave_no_lag(app):
    app.create_topics()
    for id, keep in [("aborted", False), ("committed", True), ("aborted too", False)]:
        producer = app.cluster.producer("upstream-" + app.names.events)
        producer.begin_transaction()
        producer.send(app.names.events, [(id.encode(), b'{"x": 1}', ())])
        producer.flush()
        if keep:
            producer.commit_transaction()
        producer.close()
    app.cluster.producer("upstream-" + app.names.events).close()
    app.serve().wait_for("active")
    wait_until(lambda: app.stored().positions == {(app.names.events, 0): 6})
    assert [each["id"] for each in app.predictions()] == ["committed"]


def test_drift_is_reported_on_the_alert_topic(default_app):
    events = list(drifting_events(6000))
    for event in events[4000:]:
        event["features"]["a"] += 5
    default_app.send(events)
    default_app.serve()
    alerts = default_app.topics.read_json(default_app.names.alerts, 1)
    assert any(4000 < alert["row"] <= 5000 for alert in alerts)


def test_labels_from_their_own_topic_join_across_a_restart(app):
    events = list(drifting_events(600))
    labels = [{"id": event["id"], "label": event.pop("label")} for event in events]
    topic = f"{app.names.events}-labels"
    app.send(events)
    first = app.serve(label_topic=topic)
    app.predictions(600)
    first.stop()
    app.topics.write(topic, [*labels, labels[0]])
    app.serve(label_topic=topic)
    wait_until(lambda: app.stored().positions[topic, 0] == 601)
    pipeline = app.pipeline()
    assert pipeline.counts["truth", "learned"] == 600
    assert pipeline.counts["label", "repeated"] == 1
    assert pipeline.model.to_bytes() == undisturbed(events + labels)[0].model.to_bytes()


def test_a_backlog_of_labels_is_not_read_far_ahead_of_its_events(app):
    count, topic = 15_000, f"{app.names.events}-labels"
    app.create_topics()
    app.topics.create(topic)
    now, produce = time.time_ns() // 10**6, app.topics.producer.produce
    for id in range(count):
        event = b'{"id": %d, "x": 1, "padding": "%s"}' % (id, b"y" * 1000)
        produce(app.names.events, event, timestamp=now - count + id)
        produce(topic, b'{"id": %d, "label": 1}' % id, timestamp=now - count + id + 1)
    app.topics.flush()
    service = app.serve(label_topic=topic, max_pending=4000, freeze=True, ignore=("padding",))
    app.predictions(count)
    wait_until(lambda: app.stored().positions[topic, 0] == count)
    service.stop()
    assert app.pipeline().counts["truth", "frozen"] == count


def test_a_partition_added_later_is_read(default_app, monkeypatch):
    monkeypatch.setattr("ketflow_services.serve.learner._TOPIC_CHECK_SECONDS", 1)
    app = default_app
    app.serve().wait_for("active")
    app.topics.admin.create_partitions([NewPartitions(app.names.events, 2)])[
        app.names.events
    ].result()
    wait_until(lambda: app.topics.partitions(app.names.events) == 2)
    app.topics.producer.list_topics(app.names.events)
    app.send([{"id": "new", "x": 1}], partition=1)
    assert [each["id"] for each in app.predictions(1)] == ["new"]


def test_a_backlog_is_taken_in_bounded_batches(app, monkeypatch):
    batches, process = [], Pipeline.process

    def measured(self, records):
        batches.append((len(records), sum(len(record.value) for record in records)))
        return process(self, records)

    monkeypatch.setattr(Pipeline, "process", measured)
    app.send([{"x": 1, "pad": "y" * 500_000}] * 60 + [{"x": 1}] * 3000)
    app.serve(batch_size=500, ignore=("pad",), commit_interval=1.0)
    app.predictions(3060)
    assert max(count for count, _ in batches) <= 500
    assert max(size for _, size in batches) < MAX_BATCH_BYTES + 1_000_000


def test_ambiguous_dates_are_logged_once_and_a_restart_takes_their_order(default_app, caplog):
    events = [{"at": f"0{1 + n % 7}/09/2026", "label": "ab"[n % 7 > 4]} for n in range(300)]
    service = default_app.serve(batch_size=100)
    default_app.send(events)
    default_app.predictions(300)
    service.stop()
    service = default_app.serve(field={"at": "time:dmy"})
    default_app.send(events)
    default_app.predictions(600)
    service.stop()
    assert caplog.text.count("--field at=time:dmy if the day is first") == 1
    assert default_app.pipeline().model.fields == {"at": "time:dmy"}


def test_topics_that_take_only_small_batches_are_filled_and_answered(app, tmp_path):
    for topic in (app.names.events, app.names.predictions):
        app.topics.create(topic, max_message_bytes="4000")
    events, path = list(drifting_events(1500)), tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, events)))
    assert app.command("send", path).returncode == 0
    app.serve()
    assert [each["id"] for each in app.predictions(1500)] == [each["id"] for each in events]
