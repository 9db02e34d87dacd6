"""On three brokers whose default replication is 1: topics, and benchmarks/kafka_faults.py."""

from contextlib import closing

import pytest

from benchmarks.kafka_faults import run_with_faults
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.durability import unsafe_topics
from ketflow_services.kafka.topics import ensure_topic, partitions_of
from ketflow_services.serve import context
from ketflow_services.settings import Settings
from tests.support.kafka import require_java
from tests.support.service import Application, ForkedInstance
from tools.kafka.broker import Brokers
from tools.kafka.harness import Topics, wait_until


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    require_java()
    with Brokers(tmp_path_factory.mktemp("kafka")) as running:
        yield running


def replicas(topics, topic):
    partitions = topics.admin.list_topics(topic, timeout=30).topics[topic].partitions
    return {len(each.replicas) for each in partitions.values()}


def test_new_topics_survive_a_broker_and_those_that_would_not_are_named(
    kafka, application_id, client, tmp_path, caplog, monkeypatch
):
    with Application(kafka, application_id, client, tmp_path) as app:
        names, topics = app.names, app.topics
        topics.create(names.events)
        topics.create(names.predictions, replicas=3)
        unclean = {"min_insync_replicas": "2", "unclean_leader_election_enable": "true"}
        topics.create(names.alerts, replicas=3, **unclean)
        monkeypatch.setattr(context, "_TOPIC_CHECK_SECONDS", 1)
        service = app.serve().wait_for("active")
        faults = {
            f"{names.events}: it has one replica",
            f"{names.predictions}: min.insync.replicas is 1",
        }
        mended = f"{names.alerts}: unclean leader election is on"
        assert {each.subject for each in service.telemetry.findings()} == {*faults, mended}
        assert service.problems() == {"unsafe_topics"}
        wait_until(lambda: f"{mended}; kafka-configs.sh --alter" in caplog.text)
        app.cluster.set_topic_config(names.alerts, "unclean.leader.election.enable", "false")
        wait_until(lambda: {each.subject for each in service.telemetry.findings()} == faults)
        service.stop()
        for topic in (names.dead_letters, *names.internal):
            assert replicas(topics, topic) == {3}
            assert topics.config(topic)["min.insync.replicas"] == "2"

        log, setting = "__transaction_state", "unclean.leader.election.enable"
        app.callback(app.cluster.set_topic_config, log, setting, "false")
        app.cluster.set_topic_config(log, setting, "true")

        def kafkas_own_is_named():
            return [each[0] for each in unsafe_topics(app.cluster, [], application_id)] == [log]

        wait_until(kafkas_own_is_named)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "faults",
    [
        ["kill", "kill leader broker", "pause"],
        [
            "scorer joins",
            "kill scorer",
            "kill coordinator",
            "pause scorer",
            "scorer leaves",
            "kill",
        ],
    ],
    ids=["one partition", "split roles"],
)
def test_one_prediction_for_each_event_and_each_label_learned_once(
    kafka, application_id, client, faults, tmp_path, monkeypatch
):
    monkeypatch.setattr("benchmarks.kafka_faults.Instance", ForkedInstance)
    settings = Settings(
        bootstrap_servers=kafka.bootstrap_servers, application_id=application_id, client=client
    )
    result = run_with_faults(kafka, settings, 10_000, faults, seed=0, logs=tmp_path)
    assert result.passed, result


def test_with_a_broker_just_killed_questions_are_answered_and_new_topics_get_three_replicas(
    kafka, application_id
):
    """Last, so that the broker need not start again."""
    Topics(kafka.bootstrap_servers).create(application_id, partitions=3, replicas=3)
    settings = Settings(bootstrap_servers=kafka.bootstrap_servers, request_timeout=60)
    with closing(connect(settings)) as cluster:
        partitions = partitions_of(cluster, application_id)
        kafka.nodes[2].kill()
        assert cluster.end_offsets(partitions) == dict.fromkeys(partitions, 0)
    running = kafka.nodes[0].bootstrap_servers
    for client in ("kafka-python", "confluent"):
        with closing(connect(Settings(bootstrap_servers=running, client=client))) as cluster:
            wait_until(lambda: cluster.broker_count() == 2)
            ensure_topic(cluster, topic := f"{application_id}-{client}")
        assert replicas(Topics(running), topic) == {3}
