"""What a topic asks of the records that are written to it."""

from collections.abc import Sequence
from typing import NamedTuple

from ketflow_services.kafka.port import Cluster, FatalError, Header

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
_HEADER_OVERHEAD = 10


class TopicLimits(NamedTuple):
    max_bytes: int
    """Of a record's key, value and headers. It leaves room for framing, and for compression,
    which adds a little to data that it cannot shrink."""
    needs_key: bool
    """A compacted topic refuses a record without one."""


def read_limits(cluster: Cluster, topic: str) -> TopicLimits:
    """Kafka's defaults, for a topic whose settings may not be read."""
    try:
        config = cluster.topic_config(topic)
    except FatalError:
        config = {}
    limit = int(config.get("max.message.bytes") or DEFAULT_MAX_MESSAGE_BYTES)
    return TopicLimits(limit - limit // 1000 - 512, "compact" in config.get("cleanup.policy", ""))


def envelope_bytes(key: bytes | None, headers: Sequence[Header]) -> int:
    """At least what a key and headers take in a record."""
    size = len(key) if key else 0
    for name, content in headers:
        size += 4 * len(name) + len(content or b"") + _HEADER_OVERHEAD
    return size
