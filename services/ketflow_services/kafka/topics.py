"""The names of an application's topics and groups, and the creation of topics."""

import re
import time
from dataclasses import dataclass

from ketflow.errors import InputError
from ketflow_services.kafka.port import Cluster, FatalError, Partition, RetriableError
from ketflow_services.settings import Settings

# Only closed segments are compacted, so they are kept small and short-lived.
COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(8 << 20),
    "segment.ms": str(2 * 60 * 1000),
    "min.cleanable.dirty.ratio": "0.1",
}
_LEGAL_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")


@dataclass(frozen=True)
class ApplicationNames:
    events: str
    labels: str | None
    predictions: str
    alerts: str
    dead_letters: str
    state: str
    models: str
    progress: str
    control: str

    answering_group: str
    """Whoever answers events, scorers or role `all`, commits offsets here."""
    learner: str
    """The learner's group for offsets, and the transactional id of the one producer of state."""
    election_group: str

    @classmethod
    def of(cls, settings: Settings) -> "ApplicationNames":
        app = settings.application_id
        names = cls(
            events=settings.input_topic or f"{app}-events",
            labels=settings.label_topic,
            predictions=settings.output_topic or f"{app}-predictions",
            alerts=settings.alert_topic or f"{app}-alerts",
            dead_letters=settings.dead_letter_topic or f"{app}-dead-letters",
            state=f"{app}-state",
            models=f"{app}-models",
            progress=f"{app}-progress",
            control=f"{app}-control",
            answering_group=app,
            learner=f"{app}-learner",
            election_group=f"{app}-election",
        )
        topics = [*names.streams, names.alerts, names.dead_letters, *names.internal]
        for name in (app, *topics):
            if not _LEGAL_NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'"
                )
            if topics.count(name) > 1:
                raise InputError(f"topic {name} is named for two jobs; each needs its own")
        return names

    @property
    def streams(self) -> list[str]:
        return [name for name in (self.events, self.labels, self.predictions) if name]

    @property
    def internal(self) -> list[str]:
        return [self.state, self.models, self.progress, self.control]


def ensure_topics(cluster: Cluster, names: ApplicationNames, partitions: int) -> None:
    for topic in names.streams:
        ensure_topic(cluster, topic, partitions)
    for topic in (names.alerts, names.dead_letters):
        ensure_topic(cluster, topic)
    for topic in names.internal:
        ensure_compacted(cluster, topic)


def ensure_topic(
    cluster: Cluster, topic: str, partitions: int = 1, config: dict[str, str] | None = None
) -> None:
    """Create the topic if it is missing, and wait until it can be used."""
    if cluster.partition_count(topic):
        return
    try:
        cluster.create_topic(topic, partitions, config or {})
    except FatalError as error:
        options = "".join(f" --config {name}={value}" for name, value in (config or {}).items())
        raise FatalError(
            f"topic {topic} is missing and could not be created ({error}); create it with: "
            f"kafka-topics.sh --create --topic {topic} --partitions {partitions}{options}"
        ) from None
    for _ in range(200):
        try:
            if created := partitions_of(cluster, topic):
                cluster.end_offsets(created)
                return
        except RetriableError:
            pass  # Its partitions have no leader yet.
        time.sleep(0.05)
    raise RetriableError(f"topic {topic} was created, but has not become available")


def ensure_compacted(cluster: Cluster, topic: str) -> None:
    """One partition that keeps each key's latest value for ever."""
    ensure_topic(cluster, topic, 1, COMPACTED)
    if (count := cluster.partition_count(topic)) > 1:
        raise FatalError(f"topic {topic} has {count} partitions and must have one; create it again")
    if (policy := cleanup_policy(cluster, topic)) != "compact":
        raise FatalError(
            f"topic {topic} has cleanup.policy={policy}, under which Kafka would delete what "
            "ketflow keeps there; set cleanup.policy=compact"
        )


def cleanup_policy(cluster: Cluster, topic: str) -> str:
    if policy := cluster.topic_config(topic).get("cleanup.policy"):
        return policy
    raise FatalError(f"cannot read the settings of topic {topic}: allow DescribeConfigs on it")


def partitions_of(cluster: Cluster, *topics: str) -> list[Partition]:
    return [Partition(each, i) for each in topics for i in range(cluster.partition_count(each))]
