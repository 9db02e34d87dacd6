"""The names of an application's topics and groups, and the creation of topics."""

import logging
import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ketflow.errors import InputError
from ketflow_services.kafka.creation import Preferences, create_topic
from ketflow_services.kafka.port import Cluster, FatalError, Partition, RetriableError, TopicIds
from ketflow_services.logs import fields
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

COMPACTED = {"cleanup.policy": "compact"}
_MINUTE_MS = 60_000
# Each commit leaves a marker for this long, and a restore reads them all. Tombstones stay as long.
_MARKER_RETENTION, _MARKER_RETENTION_MS = "delete.retention.ms", 2 * _MINUTE_MS
_KAFKAS_MARKER_RETENTION_MS = 24 * 60 * _MINUTE_MS
# Only closed segments are compacted, so they are kept small and short-lived. The later values are
# the least that managed services allow.
_PROMPT_COMPACTION: Preferences = {
    "segment.bytes": (8 << 20, 50 << 20),
    "segment.ms": (2 * _MINUTE_MS, 10 * _MINUTE_MS, 240 * _MINUTE_MS),
    "min.cleanable.dirty.ratio": (0.1,),
    _MARKER_RETENTION: (_MARKER_RETENTION_MS,),
}
# The largest prediction, of 1,000 classes with the longest names, beside a key and headers.
_PREDICTION_SIZE: Preferences = {"max.message.bytes": (2 << 20,)}
_LEGAL_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")


@dataclass(frozen=True)
class ApplicationNames:
    events: str
    labels: str | None
    predictions: str
    alerts: str
    dead_letters: str
    state: str
    pending: str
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
            pending=f"{app}-pending",
            models=f"{app}-models",
            progress=f"{app}-progress",
            control=f"{app}-control",
            answering_group=app,
            learner=f"{app}-learner",
            election_group=f"{app}-election",
        )
        topics = names.topics
        for name in (app, *topics):
            if not _LEGAL_NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'"
                )
            if topics.count(name) > 1:
                raise InputError(f"topic {name} is named for two jobs; each needs its own")
        return names

    @property
    def topics(self) -> list[str]:
        return [*self.streams, self.alerts, self.dead_letters, *self.internal]

    @property
    def streams(self) -> list[str]:
        return [name for name in (self.events, self.labels, self.predictions) if name]

    @property
    def outputs(self) -> list[str]:
        return [self.predictions, self.alerts, self.dead_letters]

    @property
    def internal(self) -> list[str]:
        return [self.state, self.pending, self.models, self.progress, self.control]


def ensure_topics(cluster: Cluster, names: ApplicationNames, partitions: int) -> None:
    for topic in names.streams:
        preferences = _PREDICTION_SIZE if topic == names.predictions else {}
        ensure_topic(cluster, topic, partitions, preferences=preferences)
    for topic in (names.alerts, names.dead_letters):
        ensure_topic(cluster, topic)
    for topic in names.internal:
        ensure_compacted(cluster, topic)


def ensure_topic(
    cluster: Cluster,
    topic: str,
    partitions: int = 1,
    config: Mapping[str, str] = {},
    preferences: Mapping[str, Sequence[object]] = {},
) -> None:
    """Create the topic if it is missing, and wait until it can be used."""
    if cluster.partition_count(topic):
        return
    create_topic(cluster, topic, partitions, config, preferences)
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
    ensure_topic(cluster, topic, 1, COMPACTED, _PROMPT_COMPACTION)
    if (count := cluster.partition_count(topic)) > 1:
        raise FatalError(f"topic {topic} has {count} partitions and must have one; create it again")
    if (policy := cleanup_policy(cluster, topic)) != "compact":
        raise FatalError(
            f"topic {topic} has cleanup.policy={policy}, under which Kafka would delete what "
            "ketflow keeps there; set cleanup.policy=compact"
        )
    _set_marker_retention(cluster, topic)


def _set_marker_retention(cluster: Cluster, topic: str) -> None:
    """For a topic that was created without it. A value that someone has chosen is left."""
    current = int(cluster.topic_config(topic).get(_MARKER_RETENTION) or 0)
    if current != _KAFKAS_MARKER_RETENTION_MS:
        return
    try:
        cluster.set_topic_config(topic, _MARKER_RETENTION, str(_MARKER_RETENTION_MS))
    except FatalError as error:
        remedy = (
            f"kafka-configs.sh --alter --topic {topic} "
            f"--add-config {_MARKER_RETENTION}={_MARKER_RETENTION_MS}"
        )
        about = fields(topic=topic, cause=str(error), remedy=remedy)
        log.warning(
            "a topic keeps a day of transaction markers, which slows a restore", extra=about
        )


def cleanup_policy(cluster: Cluster, topic: str) -> str:
    if policy := cluster.topic_config(topic).get("cleanup.policy"):
        return policy
    raise FatalError(f"cannot read the settings of topic {topic}: allow DescribeConfigs on it")


def topic_ids(cluster: Cluster, topics: Collection[str]) -> TopicIds:
    found = cluster.describe_topics(topics)
    if missing := [topic for topic in topics if topic not in found]:
        raise RetriableError(f"topic {missing[0]} has been deleted")
    return {topic: each.id for topic, each in found.items()}


def partitions_of(cluster: Cluster, *topics: str) -> list[Partition]:
    return [Partition(each, i) for each in topics for i in range(cluster.partition_count(each))]
