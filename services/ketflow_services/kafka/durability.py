"""Finds the topics that could lose or repeat a record when one broker fails."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from ketflow_services.kafka.creation import MOST_REPLICAS
from ketflow_services.kafka.port import Cluster, FatalError

_TRANSACTION_LOG, _GROUP_LOG = "__transaction_state", "__consumer_offsets"


def unsafe_topics(
    cluster: Cluster, topics: Collection[str], probe_id: str
) -> Iterator[tuple[str, str, str]]:
    """Each with a cause and its remedy. A lone broker has no remedy.

    It covers these topics and Kafka's own, as far as they may be described.
    """
    if (brokers := cluster.broker_count()) < 2:
        return
    # On a new cluster, Kafka creates its own topics when they are first needed.
    with suppress(FatalError):
        if len(cluster.describe_topics([_TRANSACTION_LOG, _GROUP_LOG])) < 2:
            cluster.producer(probe_id).close()
            cluster.member_client_ids(probe_id)
    for topic in (*topics, _TRANSACTION_LOG, _GROUP_LOG):
        with suppress(FatalError):
            for cause, remedy in _faults(cluster, topic, min(brokers, MOST_REPLICAS)):
                yield topic, cause, remedy


def _faults(cluster: Cluster, topic: str, wanted: int) -> Iterator[tuple[str, str]]:
    """Each beside its remedy."""
    alter = f"kafka-configs.sh --alter --topic {topic} --add-config"
    found = cluster.describe_topics([topic])
    if found and min(found[topic].replicas) < 2:
        reassign = f"give it {wanted} replicas with kafka-reassign-partitions.sh"
        yield "it has one replica", f"{reassign}, then: {alter} min.insync.replicas=2"
        return
    if topic == _GROUP_LOG:
        return  # It must be available, but no position is taken from it.
    config = cluster.topic_config(topic)
    if config.get("min.insync.replicas") == "1":
        yield "min.insync.replicas is 1", f"{alter} min.insync.replicas=2"
    if config.get("unclean.leader.election.enable") == "true":
        yield "unclean leader election is on", f"{alter} unclean.leader.election.enable=false"
