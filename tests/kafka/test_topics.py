"""The settings that topics get, and what is done where a cluster refuses them."""

from contextlib import closing, suppress
from types import SimpleNamespace

import kafka
import pytest

from ketflow_services.kafka import consuming
from ketflow_services.kafka.compacted import read_compacted
from ketflow_services.kafka.port import Partition, RetriableError
from ketflow_services.kafka.topics import ensure_compacted
from ketflow_services.kafka.transaction import commit
from tests.support.service import Application
from tools.kafka.harness import wait_until


def test_a_managed_service_gets_the_nearest_settings_that_it_allows(
    broker, application_id, client, tmp_path
):
    with Application(broker, f"managed-{application_id}", client, tmp_path) as app:
        app.serve().wait_for("active")
        config = app.topics.config(app.names.state)
    assert (config["segment.bytes"], config["segment.ms"]) == (str(50 << 20), "600000")
    assert config["min.cleanable.dirty.ratio"] == "0.5", "Kafka's default"
    assert (config["cleanup.policy"], config["delete.retention.ms"]) == ("compact", "120000")


def test_a_day_of_markers_is_cut_short_unless_someone_chose_the_time(app):
    old, chosen = app.names.progress, app.names.state
    app.topics.create(old, cleanup_policy="compact")
    app.topics.create(chosen, cleanup_policy="compact", delete_retention_ms="3600000")
    app.create_topics()
    wait_until(lambda: app.topics.config(old)["delete.retention.ms"] == "120000")
    assert app.topics.config(chosen)["delete.retention.ms"] == "3600000"


def test_the_markers_of_old_commits_leave_a_compacted_topic(default_app, broker):
    app, topic = default_app, default_app.names.progress
    ensure_compacted(app.cluster, topic)
    for minutes in ("segment.ms", "delete.retention.ms"):
        app.cluster.set_topic_config(topic, minutes, "100")

    def oldest_batch():
        """A consumer is never shown a marker, so look in the broker's files."""
        for segment in sorted((broker.folder / "data" / f"{topic}-0").glob("*.log")):
            with suppress(FileNotFoundError):
                if start := segment.read_bytes()[:8]:
                    return int.from_bytes(start)
        return 0

    with closing(app.cluster.producer(topic)) as producer:

        def commit_and_look():
            commit(producer, {topic: [(b"key", b"value", ())]})
            return oldest_batch() > 20

        wait_until(commit_and_look)
    assert read_compacted(app.cluster, topic) == {b"key": b"value"}


def test_a_long_run_of_markers_is_not_taken_for_an_open_transaction(monkeypatch):
    monkeypatch.setattr(consuming, "_LONGEST_WAIT_SECONDS", -1)
    ends = {Partition("topic", 0): 3}

    def read(*positions):
        moves = iter(positions)
        markers = SimpleNamespace(poll=lambda *_: [], position=lambda _: next(moves))
        return list(consuming.read_until(None, markers, ends))

    assert read(0, 1, 2, 3) == []
    with pytest.raises(RetriableError, match="an open transaction"):
        read(0, 1, 1)


def test_a_coordinator_that_is_loading_is_not_taken_for_an_empty_group(default_app, monkeypatch):
    app = default_app
    assert app.cluster.member_client_ids(app.names.answering_group) == []
    process = kafka.KafkaAdminClient._describe_groups_process_response

    def while_loading(self, response):
        response.groups[0].error_code = kafka.errors.CoordinatorLoadInProgressError.errno
        return process(self, response)

    monkeypatch.setattr(kafka.KafkaAdminClient, "_describe_groups_process_response", while_loading)
    with pytest.raises(RetriableError, match="CoordinatorLoadInProgress"):
        app.cluster.member_client_ids(app.names.answering_group)
