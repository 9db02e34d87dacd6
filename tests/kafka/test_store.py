"""The store of waiting events: its changelog, the local copy, and the loss of either."""

import errno
import logging
import shutil

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import read_compacted
from ketflow_services.kafka.port import FatalError, RetriableError
from ketflow_services.serve import changelog, committer, learner
from ketflow_services.serve.local_copy import LocalCopy
from ketflow_services.store import buffered
from ketflow_services.store.disk import Disk, DiskError
from tests.support.events import timeline
from tests.support.service import Application, assert_as_undisturbed, logged, serve_all
from tools.kafka.harness import drifting_events, wait_until

SMALL_BATCHES = {"batch_size": 50}


def late_by(delay, count):
    steps = []
    for at, event in enumerate(drifting_events(count)):
        label = {"id": event["id"], "label": event.pop("label")}
        steps += [(at, event | {"at": at}), (at + delay + 0.5, label)]
    return timeline(steps)


EVENTS = late_by(300, 900)


@pytest.fixture
def app(broker, application_id, tmp_path, monkeypatch, caplog):
    """Its segments are small, and each takes several records."""
    monkeypatch.setattr(buffered, "_MAX_CHANGES", 150)
    monkeypatch.setattr(changelog, "CHUNK_BYTES", 4000)
    caplog.set_level(logging.INFO)
    with Application(broker, application_id, "confluent", tmp_path) as application:
        yield application


def keys_read(caplog):
    return [each.fields["keys_read"] for each in caplog.records if "up to date" in each.message]


def recreate(app, topic):
    app.topics.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not app.topics.partitions(topic))
    app.create_topics()


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"max_pending": 100},
        {"time": "at", "ignore": ("at",), "label_timeout": "400s", "default_label": "up"},
    ],
)
def test_a_crash_changes_nothing_with_the_disk_or_without(app, crashing, rules):
    serve_all(app, EVENTS[:500], **SMALL_BATCHES, **rules)
    serve_all(app, EVENTS[500:930], **SMALL_BATCHES, **rules)
    stored = app.stored()
    assert stored.reads.values and stored.reads.entries
    shutil.rmtree(app.settings.state_dir)
    serve_all(app, EVENTS[930:], **SMALL_BATCHES, **rules)
    assert_as_undisturbed(app, EVENTS, **rules)


def test_the_next_batch_reads_a_segment_before_it_is_committed_or_on_disk(app, monkeypatch, caplog):
    """One commit is lost, so a disk that had its segment would have to be rebuilt."""
    commit, process, segments, overtaken = committer.commit, Pipeline.process, [], []

    def noted(self, records):
        batch = process(self, records)
        overtaken.append(self.store.n_writes)
        return batch

    def lose_the_second_segment(producer, outputs, *rest):
        if outputs.get(app.names.pending) and len(segments) < 2:
            segments.append(outputs)
            wait_until(lambda: len(segments) in overtaken, "the next batch", 20)
            if len(segments) == 2:
                raise RetriableError("the connection broke")
        commit(producer, outputs, *rest)

    monkeypatch.setattr(Pipeline, "process", noted)
    monkeypatch.setattr(committer, "commit", lose_the_second_segment)
    serve_all(app, EVENTS, **SMALL_BATCHES)
    assert_as_undisturbed(app, EVENTS)
    assert len(segments) == 2 and not logged(caplog, "rebuilding")


def test_a_restart_reads_nothing_and_a_standby_has_read_it_all(app, caplog):
    serve_all(app, EVENTS[:500], **SMALL_BATCHES)
    active = app.serve(**SMALL_BATCHES).wait_for("active")
    standby = app.serve(**SMALL_BATCHES).wait_for("standby")
    active.stop()
    standby.wait_for("active")
    app.send(EVENTS[500:])
    assert_as_undisturbed(app, EVENTS)
    assert keys_read(caplog) == [0, 0]


def test_outdated_records_are_deleted_and_a_copy_that_needs_them_starts_again(
    app, caplog, monkeypatch
):
    # A standby could read the deleted records, which the broker has not yet removed.
    monkeypatch.setattr(LocalCopy, "follow", lambda _: None)
    events, old_copy = late_by(100, 1500), app.folder / "old"
    serve_all(app, events[:300], **SMALL_BATCHES)
    shutil.copytree(app.settings.state_dir, old_copy)
    first_keys = read_compacted(app.cluster, app.names.pending).keys()
    serve_all(app, events[300:2600], **SMALL_BATCHES)
    assert first_keys.isdisjoint(read_compacted(app.cluster, app.names.pending))
    serve_all(app, events[2600:], state_dir=old_copy)
    assert "too old" in caplog.text
    assert_as_undisturbed(app, events)


@pytest.mark.parametrize("files", ["*.sst", "CURRENT"])
def test_a_damaged_copy_is_rebuilt(app, files, caplog):
    serve_all(app, EVENTS[:500], **SMALL_BATCHES)
    for file in app.settings.state_dir.rglob(files):
        data = file.read_bytes()
        file.write_bytes(data[: len(data) // 2] + b"damage" + data[len(data) // 2 + 6 :])
    serve_all(app, EVENTS[500:])
    assert "rebuilding the local store" in caplog.text
    assert_as_undisturbed(app, EVENTS)


def test_the_copy_of_another_application_is_not_used(app, broker, tmp_path):
    with Application(broker, app.settings.application_id + "x", "confluent", tmp_path) as other:
        serve_all(other, EVENTS[:450])
    serve_all(app, EVENTS[:200])
    ours, theirs = sorted(app.settings.state_dir.iterdir())
    shutil.rmtree(ours)
    theirs.rename(ours)
    serve_all(app, EVENTS[200:])
    assert_as_undisturbed(app, EVENTS)


def test_a_full_disk_stops_it_with_the_cause_and_loses_nothing(app, monkeypatch):
    class FullDisk:
        def write(self, *_):
            raise OSError(errno.ENOSPC, "No space left on device")

    write = Disk.write

    def write_until_full(disk, puts, deletes, prefixes=()):
        with monkeypatch.context() as patch:
            if deletes:
                patch.setattr(disk, "_db", FullDisk())
            write(disk, puts, deletes, prefixes)

    app.send(EVENTS)
    with monkeypatch.context() as patch, pytest.raises(DiskError, match=r"No space.*--state-dir"):
        patch.setattr(Disk, "write", write_until_full)
        app.serve(**SMALL_BATCHES).wait_for("stopping")
    app.serve().wait_for("active")
    assert_as_undisturbed(app, EVENTS)


def test_a_lost_changelog_is_written_again_from_the_disk(app):
    serve_all(app, EVENTS[:500], **SMALL_BATCHES)
    recreate(app, app.names.pending)
    serve_all(app, EVENTS[500:600])
    shutil.rmtree(app.settings.state_dir)
    serve_all(app, EVENTS[600:])
    assert_as_undisturbed(app, EVENTS)


def test_losing_both_the_changelog_and_the_disk_is_not_passed_over(app):
    serve_all(app, EVENTS[:500])
    recreate(app, app.names.pending)
    shutil.rmtree(app.settings.state_dir)
    with pytest.raises(FatalError, match=r"-pending has lost events .*--accept-gaps"):
        app.serve().wait_for("active")
    serve_all(app, EVENTS[500:1000], accept_gaps=True)
    serve_all(app, EVENTS[1000:])
    assert [each["id"] for each in app.predictions()] == [f"e{i}" for i in range(900)]


@pytest.mark.parametrize("remedy", ["model", "accept_gaps"])
def test_the_state_topic_is_created_again_while_it_runs_and_then_it_crashes(app, crashing, remedy):
    serve_all(app, EVENTS[:400], **SMALL_BATCHES)
    app.pipeline().model.save(model := app.folder / "export.ketflow")
    serve_all(app, EVENTS[400:500], **SMALL_BATCHES)
    journal = read_compacted(app.cluster, app.names.state)[b"journal/0"]
    recreate(app, app.names.state)
    app.topics.write(app.names.state, [journal], key=b"journal/0")
    with pytest.raises(FatalError, match="its model is lost"):
        app.serve().wait_for("active")
    serve_all(app, EVENTS[500:1000], **{remedy: model if remedy == "model" else True})
    serve_all(app, EVENTS[1000:])
    assert [each["id"] for each in app.predictions()] == [f"e{i}" for i in range(900)]
    assert app.pipeline().counts["label", "joined"] > 700


def test_a_running_service_gives_a_new_state_topic_its_snapshot(app, monkeypatch):
    monkeypatch.setattr(learner, "_TOPIC_CHECK_SECONDS", 0.5)
    app.send(EVENTS[:500])
    service = app.serve().wait_for("active")
    app.predictions(400)
    check, checked = learner._Leader.topics_have_changed, []
    monkeypatch.setattr(learner._Leader, "topics_have_changed", lambda _: checked.append(1))
    wait_until(lambda: checked)
    recreate(app, app.names.state)
    monkeypatch.setattr(learner._Leader, "topics_have_changed", check)
    wait_until(
        lambda: service.state and b"snapshot" in read_compacted(app.cluster, app.names.state)
    )
    app.send(EVENTS[500:])
    assert_as_undisturbed(app, EVENTS)


def test_the_limit_is_named_in_the_log_and_the_metrics(app, caplog):
    app.send(EVENTS[:300])
    service = app.serve(max_pending=100)
    wait_until(lambda: "raise --max-pending," in caplog.text)
    labels = {"role": "all", "setting": "max_pending"}
    assert service.telemetry.registry.get_sample_value("ketflow_pending_limit_ratio", labels) > 0.9


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_the_restart_of_a_killed_leader_does_not_wait_for_its_session(app, client, caplog):
    flags = ["--client", client, "--state-dir", app.settings.state_dir, "--session-timeout=200"]
    killed = app.spawn(*map(str, flags)).wait_for("active")
    wait_until(lambda: list(app.settings.state_dir.rglob("*.active")))
    killed.kill()
    app.send(EVENTS[:400])
    app.serve(client=client, session_timeout=200).wait_for("active")
    assert_as_undisturbed(app, EVENTS[:400])
    assert "interrupted" not in caplog.text
