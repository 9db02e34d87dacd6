"""Crashes, slow steps and lost data."""

import os
import shutil
import time

import pytest
from confluent_kafka import TopicPartition

from ketflow import HybridQuantumClassifier
from ketflow.errors import BackendError, InputError
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.port import FatalError, RetriableError
from ketflow_services.serve import committer, journal
from tests.support.service import assert_as_undisturbed, serve_all, undisturbed
from tools.kafka.harness import drifting_events, wait_until

EVENTS = list(drifting_events(1100, late=0.2))


def delete_before(app, offset):
    for done in app.topics.admin.delete_records(
        [TopicPartition(app.names.events, 0, offset)]
    ).values():
        done.result()


def test_a_crash_in_mid_block_is_replayed_from_the_journal(app, crashing):
    serve_all(app, EVENTS[:750])
    assert app.stored().journal
    serve_all(app, EVENTS[750:])
    assert_as_undisturbed(app, EVENTS)


def test_the_order_across_partitions_is_replayed(app, crashing, monkeypatch):
    live, process = [], Pipeline.process
    monkeypatch.setattr(Pipeline, "process", lambda self, r: live.append(self) or process(self, r))
    app.create_topics(partitions=3)
    monkeypatch.setattr(journal, "_PAGE_ENTRIES", 2)
    service = app.serve().wait_for("active")
    events = list(drifting_events(300))
    for turn, partition in enumerate([2, 0, 1, 0, 2]):
        app.send(events[60 * turn : 60 * (turn + 1)], partition=partition)
        app.predictions(60 * (turn + 1))
    service.stop()
    assert len(app.stored().journal) == 5
    assert app.pipeline().model.to_bytes() == live[0].model.to_bytes()


@pytest.mark.parametrize(
    ("took_effect", "error"), [(False, RetriableError), (True, BrokenPipeError)]
)
def test_a_commit_whose_outcome_is_unknown(app, monkeypatch, took_effect, error):
    commit, failed = committer.commit, []

    def fail_once(producer, outputs, *rest):
        if failed or not outputs.get(app.names.predictions):
            return commit(producer, outputs, *rest)
        failed.append(True)
        if not took_effect:
            producer.commit_transaction = lambda: None
        commit(producer, outputs, *rest)
        raise error("the connection broke")

    monkeypatch.setattr(committer, "commit", fail_once)
    app.send(EVENTS)
    app.serve().wait_for("active")
    assert_as_undisturbed(app, EVENTS)
    assert failed


def test_a_batch_that_was_processed_during_a_failing_commit_is_not_committed(app, monkeypatch):
    commit, process, batches, overtaken = committer.commit, Pipeline.process, [], []

    def counted(self, records):
        batches.append(process(self, records))
        return batches[-1]

    def lose_the_first(producer, outputs, *rest):
        """The producer stays usable, so nothing else would stop the next transaction."""
        if overtaken or not outputs.get(app.names.predictions):
            return commit(producer, outputs, *rest)
        overtaken.append(wait_until(lambda: len(batches) > 1, "the next batch", 20))
        raise RetriableError("the connection broke")

    monkeypatch.setattr(Pipeline, "process", counted)
    monkeypatch.setattr(committer, "commit", lose_the_first)
    app.send(EVENTS)
    app.serve()
    assert_as_undisturbed(app, EVENTS)
    assert overtaken


def test_a_backend_that_fails_while_predicting_loses_nothing(default_app, monkeypatch):
    process, failed = Pipeline.process, []

    def fail_once(self, records):
        batch = process(self, records)
        if not failed:
            failed.append(True)
            raise BackendError("the job failed")
        return batch

    monkeypatch.setattr(Pipeline, "process", fail_once)
    default_app.send(EVENTS)
    default_app.serve()
    default_app.predictions(1)
    assert_as_undisturbed(default_app, EVENTS)


def test_a_training_that_outlasts_every_timeout(app, monkeypatch, caplog):
    process_many, slowed = HybridQuantumClassifier.process_many, []

    def slow(self, *arguments, **keywords):
        outcome = process_many(self, *arguments, **keywords)
        if outcome.trainings and not slowed:
            slowed.append(True)
            time.sleep(7)
        return outcome

    monkeypatch.setattr(HybridQuantumClassifier, "process_many", slow)
    option = (
        "max.poll.interval.ms" if app.settings.client == "confluent" else "max_poll_interval_ms"
    )
    timeouts = {"session_timeout": 4, "transaction_timeout": 4, "client_option": {option: "5000"}}
    app.serve(**timeouts).wait_for("active")
    standby = app.serve(**timeouts)
    app.send(EVENTS)
    app.predictions(1100)
    assert slowed and "interrupted" not in caplog.text
    assert standby.state == "standby"
    assert_as_undisturbed(app, EVENTS)


def test_aer_with_shots_trains_without_eviction_and_is_never_replayed(default_app, caplog):
    pytest.importorskip("qiskit_aer")
    app = default_app
    small = {"qubits": 2, "layers": 1, "block_size": 10, "epochs": 1}
    app.send(drifting_events(25))
    service = app.serve(backend="aer", shots=64, session_timeout=4, transaction_timeout=4, **small)
    predictions = app.predictions(25)
    assert [each["id"] for each in predictions] == [f"e{i}" for i in range(25)]
    assert predictions[-1]["model_version"] >= 2
    assert service.state == "active" and "interrupted" not in caplog.text
    assert not app.stored().journal
    assert service.metric("ketflow_shots_total") > 0


def test_a_journal_is_replayed_on_the_engine_that_wrote_it(default_app, crashing):
    engine = {"shots": 32, "gradient": "adjoint"}
    serve_all(default_app, EVENTS[:250], **engine)
    default_app.serve().wait_for("active")
    restored, expected = default_app.pipeline().model, undisturbed(EVENTS[:250], **engine)[0].model
    rows = [event["features"] for event in EVENTS[:5] if "features" in event]
    assert (restored.angles(rows) == expected.angles(rows)).all()


def test_waiting_events_of_over_5_mb_restore(app):
    waiting = [{"id": i, "features": {"note": os.urandom(4000).hex(), "x": i}} for i in range(900)]
    serve_all(app, waiting)
    shutil.rmtree(app.settings.state_dir)
    serve_all(app, [{"id": i, "label": i % 2} for i in range(900)])
    assert app.pipeline().counts["truth", "learned"] == 900


def test_compacted_input_is_never_replayed(default_app, crashing):
    app = default_app
    app.topics.create(app.names.events, cleanup_policy="compact")
    app.send(EVENTS, key=b"one key")
    app.serve().wait_for("active")
    assert_as_undisturbed(app, EVENTS)
    assert not app.stored().journal


def test_a_snapshot_older_than_the_retention_stops_and_says_so(app, crashing):
    serve_all(app, EVENTS[:500])
    delete_before(app, 100)
    with pytest.raises(FatalError, match=r"offsets 0 to 499 of .*--accept-gaps"):
        app.serve().wait_for("active")
    serve_all(app, EVENTS[500:], accept_gaps=True)
    assert [each["id"] for each in app.predictions()] == [f"e{i}" for i in range(1100)]


def test_events_deleted_unread_stop_it_and_are_named(app):
    serve_all(app, EVENTS[:100])
    app.send(EVENTS[100:300])
    delete_before(app, 200)
    with pytest.raises(FatalError, match=r"offsets 100 to 199 of .* deleted unread"):
        app.serve().wait_for("active")


def test_expired_group_offsets_change_nothing(default_app):
    app = default_app
    serve_all(app, EVENTS[:500])
    for done in app.topics.admin.delete_consumer_groups([app.names.answering_group]).values():
        done.result()
    serve_all(app, EVENTS[500:])
    assert_as_undisturbed(app, EVENTS)


def test_lost_state_is_not_silently_started_over(default_app):
    app = default_app
    serve_all(app, EVENTS[:300])
    app.topics.admin.delete_topics([app.names.state])[app.names.state].result()
    wait_until(lambda: not app.topics.partitions(app.names.state))
    with pytest.raises(FatalError, match="its model is lost"):
        app.serve().wait_for("active")
    serve_all(app, EVENTS[300:], accept_gaps=True)
    assert [each["id"] for each in app.predictions()] == [f"e{i}" for i in range(1100)]


def test_settings_that_conflict_with_the_stored_state_are_refused(default_app):
    app = default_app
    serve_all(app, EVENTS[:10], qubits=3)
    with pytest.raises(InputError, match=r"qubits is set to 4, but .* 3"):
        app.serve(qubits=4).wait_for("active")
    with pytest.raises(InputError, match="has learned from topic"):
        app.serve(input_topic=app.names.events + "2").wait_for("active")
