"""The consumer, the producer and the group member on kafka-python."""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import kafka
from kafka import errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.partitioner import murmur2

from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.kafka_python.factory import PythonFactory
from ketflow_services.kafka.clients.kafka_python.records import FetchedRecords, fill
from ketflow_services.kafka.clients.properties import (
    CONSUMER,
    MAX_RECORD_BYTES,
    RETRY_BACKOFF_MS,
    member_config,
    producer_config,
)
from ketflow_services.kafka.port import ConsumerRecord, Message, Partition, Positions, Subscription

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class PythonConsumer:
    def __init__(self, factory: PythonFactory) -> None:
        self._factory = factory
        self._consumer = factory.make(kafka.KafkaConsumer, CONSUMER | {"auto_offset_reset": "none"})
        self._fetcher = self._consumer._fetcher
        self._fetcher.PartitionRecords = FetchedRecords

    def assign(self, positions: Positions) -> None:
        self._consumer.assign([kafka.TopicPartition(*each) for each in positions])
        for partition, offset in positions.items():
            self._consumer.seek(kafka.TopicPartition(*partition), offset)

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        with self._factory.port_errors():
            # The client's `poll` waits for its network thread, even for records that it has.
            polled, _ = self._fetcher.fetched_records(limit)
            polled = polled or self._consumer.poll(timeout * 1000, limit)
        return list(chain.from_iterable(polled.values()))

    def position(self, partition: Partition) -> int:
        with self._factory.port_errors():
            return int(self._consumer.position(kafka.TopicPartition(*partition), timeout_ms=0))

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class PythonProducer:
    def __init__(
        self, factory: PythonFactory, transactional_id: str | None, max_bytes: int
    ) -> None:
        self._factory = factory
        self._deliveries: list[tuple[str, list[Any]]] = []
        config = producer_config(factory.settings, transactional_id, max_bytes) | {
            "max_block_ms": int(factory.settings.request_timeout * 1000),
            "max_request_size": MAX_RECORD_BYTES,
            # Every write ends in a flush, so nothing waits this long.
            "linger_ms": 100,
        }
        self._producer = factory.make(kafka.KafkaProducer, config)
        _mend(self._producer)
        if transactional_id:
            try:
                factory.call(self._producer.init_transactions)
            except BaseException:
                self.close()
                raise

    def begin_transaction(self) -> None:
        with self._factory.port_errors():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        with self._delivering(topic):
            for partition, own in self._spread(topic, messages).items():
                self._deliveries.append((topic, list(self._append(topic, partition, iter(own)))))

    def _spread(self, topic: str, messages: Iterable[Message]) -> Mapping[int, Iterable[Message]]:
        """By partition, as Java's client would place them."""
        partitions, by_partition = self._producer.partitions_for(topic), defaultdict(list)
        if len(partitions) == 1:  # Hashing keys in Python is slow.
            return {0: messages}
        with_leader = [
            *(self._producer._metadata.available_partitions_for_topic(topic) or partitions)
        ]
        for message in messages:
            if (key := message[0]) is None:
                by_partition[random.choice(with_leader)].append(message)
            else:
                by_partition[(murmur2(key) & 0x7FFFFFFF) % len(partitions)].append(message)
        return by_partition

    def _append(self, topic: str, partition: int, messages: Iterator[Message]) -> Iterator[Any]:
        """The client gives a future for a batch's first record. The others share its fate."""
        place, accumulator = kafka.TopicPartition(topic, partition), self._producer._accumulator
        unsent, lock = accumulator._batches[place], accumulator._tp_lock(place)
        first = next(messages, None)
        while first:
            key, value, given = first
            # This client cannot write a null header value.
            headers = [(name, content or b"") for name, content in given]
            yield self._producer.send(topic, value, key, headers, partition)
            with lock:
                first = fill(unsent[-1].records, messages) if unsent else next(messages, None)

    def flush(self) -> None:
        with self._factory.port_errors():
            try:
                self._producer.flush(self._factory.settings.request_timeout)
            except errors.KafkaTimeoutError:
                raise failures.unreachable(self._factory.settings, "a write timed out") from None
        deliveries, self._deliveries = self._deliveries, []
        for topic, futures in deliveries:
            with self._delivering(topic):
                for future in futures:
                    if future.exception or not future.is_done:
                        future.get(self._factory.settings.request_timeout)

    def send_offsets(self, offsets: Positions, group_metadata: object) -> None:
        converted = {
            kafka.TopicPartition(*partition): kafka.OffsetAndMetadata(offset)
            for partition, offset in offsets.items()
        }
        self._factory.call(self._producer.send_offsets_to_transaction, converted, group_metadata)

    def commit_transaction(self) -> None:
        self._factory.call(self._producer.commit_transaction)

    def close(self) -> None:
        # `close` starts with a flush, and gives up without stopping the sender if that times out.
        self._producer._sender.force_close()
        with suppress(errors.KafkaError):
            self._producer.close(timeout=1)

    @contextmanager
    def _delivering(self, topic: str) -> Iterator[None]:
        with self._factory.port_errors():
            try:
                yield
            except _TOO_LARGE as error:
                raise failures.too_large(f"{topic}: {error}") from None


class PythonMember(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, factory: PythonFactory, subscription: Subscription) -> None:
        self._factory, self._subscription = factory, subscription
        assignor = CooperativeStickyAssignor if subscription.cooperative else RangePartitionAssignor
        config = member_config(factory.settings, subscription) | {
            "partition_assignment_strategy": [assignor],
            "metadata_max_age_ms": 10_000,
            # With nothing to fetch, `poll` sleeps in steps of this length.
            "retry.backoff.ms": 100,
        }
        self._consumer = factory.make(kafka.KafkaConsumer, config, subscription.client_id)
        self._consumer.subscribe([subscription.topic], listener=self)
        # Without the topic's metadata, a group's first leader would hand out nothing.
        try:
            factory.call(self._consumer.partitions_for_topic, subscription.topic)
        except BaseException:
            self.close()
            raise

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._consumer.pause(*assigned)
        new = {Partition(*each) for each in assigned}
        self._subscription.on_assigned(new, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._subscription.on_revoked({Partition(*each) for each in revoked})

    def poll(self) -> None:
        with self._factory.port_errors():
            self._consumer.poll(500)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)


def _mend(producer: Any) -> None:
    """Faults of the client for which it has no setting."""
    sender, resending = producer._sender, producer._accumulator.config
    # It would split a batch that is too large, and then never hear of its records.
    sender._can_split = lambda *_: False
    # It would give the cause only to an invalid record's own future, and most have none.
    sender._record_exceptions_fn = lambda error, *_: lambda _: error
    # Its pauses do not grow, and a transaction's is too short for sending whole batches again.
    resending["retry_backoff_ms"] = max(resending["retry_backoff_ms"], RETRY_BACKOFF_MS)
    await_ready = sender._client.await_ready

    def becomes_ready(node: object, timeout_ms: float) -> bool:
        """After an exception, it would drop its request to a coordinator that has moved."""
        with suppress(errors.KafkaConnectionError):
            return bool(await_ready(node, timeout_ms))
        time.sleep(RETRY_BACKOFF_MS / 1000)  # It looks for the coordinator again at once.
        return False

    sender._client.await_ready = becomes_ready
