"""The progress topic: how far each partition has been answered.

Kafka forgets an idle group's offsets after a week. This topic never does.
"""

from contextlib import closing
from dataclasses import dataclass, field

from ketflow.errors import FormatError
from ketflow_services.kafka.consuming import WaitHook, read_until
from ketflow_services.kafka.port import Cluster, Message, Partition, Positions, TopicIds
from ketflow_services.kafka.topics import ApplicationNames

_TOPIC_ID, _MODEL_VERSION = "topic-id", "model-version"


@dataclass
class Progress:
    positions: Positions = field(default_factory=dict)
    topic_ids: dict[Partition, str] = field(default_factory=dict)
    """Of the topic in which each position was reached. Empty if that is not known."""
    model_version: int = -1
    """The highest that role `all` has answered with."""


def progress_messages(
    positions: Positions, topic_ids: TopicIds, model_version: int | None = None
) -> list[Message]:
    version = [] if model_version is None else [(_MODEL_VERSION, b"%d" % model_version)]
    return [
        (
            f"{each.topic}/{each.partition}".encode(),
            b"%d" % offset,
            [(_TOPIC_ID, topic_ids[each.topic].encode()), *version],
        )
        for each, offset in positions.items()
    ]


def read_progress(
    cluster: Cluster, names: ApplicationNames, on_wait: WaitHook = lambda: None
) -> Progress:
    """It waits for open transactions, so an earlier owner's last commit cannot be missed."""
    ends = cluster.end_offsets([Partition(names.progress, 0)])
    with closing(cluster.consumer()) as consumer:
        consumer.assign(cluster.first_offsets(ends))
        latest = {record.key: record for record in read_until(cluster, consumer, ends, on_wait)}
    progress = Progress()
    for key, record in latest.items():
        if record.value is None:
            continue
        headers = dict(record.headers)
        try:
            topic, _, number = (key or b"").decode().rpartition("/")
            partition = Partition(topic, int(number))
            progress.positions[partition] = int(record.value)
            progress.topic_ids[partition] = (headers.get(_TOPIC_ID) or b"").decode()
            version = int(headers.get(_MODEL_VERSION) or -1)
        except ValueError:
            raise FormatError(
                f"the record at offset {record.offset} of topic {names.progress} is not "
                "ketflow's; delete it by writing its key with a null value"
            ) from None
        progress.model_version = max(progress.model_version, version)
    return progress
