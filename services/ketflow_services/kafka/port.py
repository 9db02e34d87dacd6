"""All that ketflow asks of a Kafka client."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from ketflow.errors import KetflowError

Header = tuple[str, bytes | None]
Message = tuple[bytes | None, bytes | None, Sequence[Header]]
"""A record to produce: its key, value and headers."""

BATCH_BYTES = 256 << 10


class RetriableError(KetflowError):
    """Starting again may succeed: a lost broker, a timeout, a fenced producer."""


class FatalError(KetflowError):
    """A person has to act: a wrong password, a missing right, lost data."""


class RefusedTopicError(FatalError):
    """The cluster will not have a topic with these settings, or with this many replicas."""


class TooLargeError(FatalError):
    """A record is over its topic's limit."""


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


Positions = dict[Partition, int]
"""For each partition, the offset of the next record."""


TopicIds = dict[str, str]
"""By name. A topic that is deleted and created again gets another id."""


class TopicDescription(NamedTuple):
    id: str
    """Empty where the cluster has no topic ids, as before Kafka 2.8."""
    replicas: list[int]
    """How many each partition has."""


class ConsumerRecord(msgspec.Struct, gc=False):
    """A client may return its own type instead, if that has these fields."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    """An `UnreadableValue` if the client cannot decode the batch that holds it."""
    headers: Sequence[Header]
    """A name that is not UTF-8 has its bad bytes replaced, or else no header is given."""
    timestamp: int
    """Milliseconds since the epoch."""


class Consumer(Protocol):
    """Reads committed records from the offsets it is given. It joins no group."""

    def assign(self, positions: Positions) -> None: ...

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        """Up to `limit` records. With fewer at hand, it may or may not wait out the timeout."""

    def position(self, partition: Partition) -> int:
        """The next offset to read, past any transaction markers and aborted records."""

    def close(self) -> None: ...


class Producer(Protocol):
    """After any failure a producer cannot be used again: close it and open another."""

    def begin_transaction(self) -> None: ...

    def send(self, topic: str, messages: Iterable[Message]) -> None: ...

    def flush(self) -> None:
        """Wait until the broker has every message. A refusal is raised here, or by the commit."""

    def send_offsets(self, offsets: Positions, group_metadata: object) -> None: ...

    def commit_transaction(self) -> None: ...

    def close(self) -> None:
        """Drop whatever has not been sent."""


class Subscription(NamedTuple):
    group: str
    topic: str
    client_id: str
    cooperative: bool
    """A cooperative member keeps its partitions through a rebalance. Others first lose all."""
    on_assigned: Callable[[set[Partition], object], None]
    """Called with new partitions, and with the metadata of this generation of the group."""
    on_revoked: Callable[[set[Partition]], None]


class GroupMember(Protocol):
    """A member of a consumer group that reads no records."""

    def poll(self) -> None:
        """Take part in rebalances for a moment. Call it in a loop."""

    def close(self) -> None: ...


class Cluster(Protocol):
    """A connection. Calls fail with `RetriableError` or `FatalError`, and none blocks for ever."""

    def partition_count(self, topic: str) -> int:
        """Zero if there is no such topic."""

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicDescription]:
        """Those that exist."""

    def broker_count(self) -> int:
        """Of those that are running."""

    def create_topic(
        self,
        topic: str,
        partitions: int,
        replicas: int,
        config: Mapping[str, str],
        validate_only: bool = False,
    ) -> None:
        """Raises `RefusedTopicError`. A topic that exists is left as it is."""

    def topic_config(self, topic: str) -> dict[str, str]: ...

    def set_topic_config(self, topic: str, name: str, value: str) -> None: ...

    def first_offsets(self, partitions: Collection[Partition]) -> Positions: ...

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        """Past every record, those of open transactions too."""

    def offsets_at(self, partitions: Collection[Partition], timestamp: int) -> Positions:
        """Of the first record stamped then or later, in milliseconds. -1 if there is none."""

    def member_client_ids(self, group: str) -> list[str]: ...

    def group_metadata(self, group: str) -> object:
        """Lets a transaction commit a group's offsets without being a member of it."""

    def consumer(self) -> Consumer: ...

    def producer(
        self, transactional_id: str | None = None, max_bytes: int = BATCH_BYTES
    ) -> Producer:
        """Opening a transactional id fences its earlier holder, and ends that one's transaction.

        Records are batched up to `max_bytes`, since a topic's limit is on a whole batch.
        """

    def join(self, subscription: Subscription) -> GroupMember: ...

    def close(self) -> None: ...
