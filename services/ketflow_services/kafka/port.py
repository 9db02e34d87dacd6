"""All that ketflow asks of a Kafka client."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from ketflow.errors import KetflowError

Header = tuple[str, bytes | None]
Message = tuple[bytes | None, bytes | None, Sequence[Header]]
"""A record to write: its key, value and headers."""


class RetriableError(KetflowError):
    """A failure that starting again can cure: a lost broker, a timeout, a fenced producer."""


class FatalError(KetflowError):
    """A failure that only a person can cure: a wrong password, a missing right, lost data."""


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


Positions = dict[Partition, int]
"""For each partition, the offset of the next record."""


class ConsumerRecord(msgspec.Struct, gc=False):
    """A client may return its own type instead, if that has these fields."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[Header]
    timestamp: int
    """Milliseconds since the epoch."""


class Consumer(Protocol):
    """Reads committed records from the offsets it is given. It joins no group."""

    group_metadata: object
    """Lets a transaction record this consumer's offsets under its group's name."""

    def assign(self, positions: Mapping[Partition, int]) -> None: ...

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        """Up to `limit` records. With fewer at hand, it may or may not wait out the timeout."""

    def position(self, partition: Partition) -> int:
        """The next offset to read, past any transaction markers and aborted records."""

    def close(self) -> None: ...


class Producer(Protocol):
    """After any failure a producer is spent: close it and open another."""

    def begin(self) -> None: ...

    def send(self, topic: str, messages: Iterable[Message]) -> None: ...

    def flush(self) -> None:
        """Wait until the broker has every message, and raise if it refused any."""

    def commit(self, offsets: Mapping[Partition, int], group_metadata: object) -> None:
        """Flush, add a group's offsets (if there are any) to the transaction, and commit it."""

    def close(self) -> None:
        """Drop whatever has not been sent."""


class Subscription(NamedTuple):
    group: str
    topic: str
    name: str
    sticky: bool
    """A sticky member keeps its partitions through a rebalance. Others lose all, then gain."""
    gained: Callable[[set[Partition], object], None]
    """Called with new partitions, and with the metadata of this generation of the group."""
    lost: Callable[[set[Partition]], None]


class GroupMember(Protocol):
    """Holds a place in a consumer group, and reads nothing."""

    def keep_alive(self) -> None:
        """Take part in rebalances for a moment. Call it in a loop."""

    def close(self) -> None: ...


class Cluster(Protocol):
    """A connection. Every call fails with one of the two errors above, and none waits for ever."""

    def partition_count(self, topic: str) -> int:
        """Zero if there is no such topic."""

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """With the broker's default replication. A topic that exists is left as it is."""

    def topic_config(self, topic: str) -> dict[str, str]: ...

    def first_offsets(self, partitions: Collection[Partition]) -> Positions: ...

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        """Past every record, those of open transactions too."""

    def member_names(self, group: str) -> list[str]: ...

    def consumer(self, group: str) -> Consumer: ...

    def producer(self, transactional_id: str | None = None) -> Producer:
        """Opening a transactional id fences its earlier holder, and settles its transaction."""

    def join(self, subscription: Subscription) -> GroupMember: ...

    def close(self) -> None: ...
