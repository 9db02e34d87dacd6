"""Creates a topic with as many replicas, and as good settings, as the cluster allows."""

from collections.abc import Mapping, Sequence

from ketflow_services.kafka.port import Cluster, FatalError, RefusedTopicError

MOST_REPLICAS = 3

Preferences = Mapping[str, Sequence[object]]
"""Settings that a topic can do without, each with its values from the best down."""


def create_topic(
    cluster: Cluster,
    topic: str,
    partitions: int,
    config: Mapping[str, str],
    preferences: Preferences,
) -> None:
    """`config` is required. Of each preference, the topic gets the first value that is allowed."""

    def allows(replicas: int, settings: Mapping[str, str]) -> bool:
        try:
            cluster.create_topic(topic, partitions, replicas, settings, validate_only=True)
        except RefusedTopicError:
            return False
        return True

    running = min(cluster.broker_count(), MOST_REPLICAS)
    replicas, chosen = running, {**config, **_best(_durable(running) | dict(preferences))}
    try:
        # A broker that is down can be given a replica too, and only the controller knows of it.
        more = range(MOST_REPLICAS, running, -1)
        replicas = next((count for count in more if allows(count, config)), running)
        preferences = _durable(replicas) | dict(preferences)
        chosen = {**config, **_best(preferences)}
        if not allows(replicas, chosen):
            chosen = dict(config)
            for name, values in preferences.items():
                trials = (chosen | {name: str(value)} for value in values)
                chosen = next((trial for trial in trials if allows(replicas, trial)), chosen)
        cluster.create_topic(topic, partitions, replicas, chosen)
    except FatalError as error:
        options = "".join(f" --config {name}={value}" for name, value in chosen.items())
        raise FatalError(
            f"topic {topic} is missing and could not be created ({error}); create it with: "
            f"kafka-topics.sh --create --topic {topic} --partitions {partitions} "
            f"--replication-factor {replicas}{options}"
        ) from None


def _durable(replicas: int) -> dict[str, Sequence[object]]:
    """A write needs a majority, and only a replica that has every write may lead."""
    return {
        "min.insync.replicas": (replicas // 2 + 1,),
        "unclean.leader.election.enable": ("false",),
    }


def _best(preferences: Preferences) -> dict[str, str]:
    return {name: str(values[0]) for name, values in preferences.items()}
