"""Reading, writing and group membership with kafka-python."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import kafka
from kafka import errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from ketflow_services.kafka.clients import connection
from ketflow_services.kafka.clients.kafka_python.factory import Clients
from ketflow_services.kafka.port import ConsumerRecord, Message, Partition, Subscription

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class Consumer:
    def __init__(self, clients: Clients, group: str) -> None:
        self.group_metadata: object = group
        self._clients = clients
        self._consumer = clients.make(
            kafka.KafkaConsumer,
            {"fetch_max_bytes": 8 << 20},
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
        )

    def assign(self, positions: Mapping[Partition, int]) -> None:
        self._consumer.assign([kafka.TopicPartition(*each) for each in positions])
        for partition, offset in positions.items():
            self._consumer.seek(kafka.TopicPartition(*partition), offset)

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        with self._clients.failures():
            polled = self._consumer.poll(timeout * 1000, limit)
        return [record for records in polled.values() for record in records]

    def position(self, partition: Partition) -> int:
        with self._clients.failures():
            return int(self._consumer.position(kafka.TopicPartition(*partition), timeout_ms=0))

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class Producer:
    def __init__(self, clients: Clients, transactional_id: str | None) -> None:
        settings = clients.settings
        self._clients = clients
        self._deliveries: list[tuple[str, list[Any]]] = []
        tuning = {
            "compression_type": None if settings.compression == "none" else settings.compression,
            "transaction_timeout_ms": int(settings.transaction_timeout * 1000),
            "max_block_ms": int(settings.request_timeout * 1000),
            # Every write ends in a flush, so nothing waits this long.
            "linger_ms": 100,
            "batch_size": 256 << 10,
        }
        self._producer = clients.make(
            kafka.KafkaProducer, tuning, transactional_id=transactional_id, enable_idempotence=True
        )
        if transactional_id:
            try:
                clients.call(self._producer.init_transactions)
            except BaseException:
                self.close()
                raise

    def begin(self) -> None:
        with self._clients.failures():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        send = self._producer.send
        with self._delivering(topic):
            # Hashing keys in Python is slow, and one partition needs none.
            partition = 0 if len(self._producer.partitions_for(topic)) == 1 else None
            futures = [
                # This client cannot write a null header value.
                send(topic, value, key, [(k, v or b"") for k, v in headers], partition)
                for key, value, headers in messages
            ]
        self._deliveries.append((topic, futures))

    def flush(self) -> None:
        with self._clients.failures():
            try:
                self._producer.flush(self._clients.settings.request_timeout)
            except errors.KafkaTimeoutError:
                raise connection.unreachable(self._clients.settings, "a write timed out") from None
        deliveries, self._deliveries = self._deliveries, []
        for topic, futures in deliveries:
            with self._delivering(topic):
                for future in futures:
                    if future.exception or not future.is_done:
                        future.get(self._clients.settings.request_timeout)

    def commit(self, offsets: Mapping[Partition, int], group_metadata: object) -> None:
        self.flush()
        if offsets:
            marks = {
                kafka.TopicPartition(*partition): kafka.OffsetAndMetadata(offset)
                for partition, offset in offsets.items()
            }
            self._clients.call(self._producer.send_offsets_to_transaction, marks, group_metadata)
        self._clients.call(self._producer.commit_transaction)

    def close(self) -> None:
        # `close` starts with a flush, and gives up without stopping the sender if that times out.
        self._producer._sender.force_close()
        with suppress(errors.KafkaError):
            self._producer.close(timeout=1)

    @contextmanager
    def _delivering(self, topic: str) -> Iterator[None]:
        with self._clients.failures():
            try:
                yield
            except _TOO_LARGE:
                raise connection.too_large(topic) from None


class Member(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, clients: Clients, subscription: Subscription) -> None:
        session_ms = int(clients.settings.session_timeout * 1000)
        self._clients = clients
        self._subscription = subscription
        self._consumer = clients.make(
            kafka.KafkaConsumer,
            {
                "session_timeout_ms": session_ms,
                "heartbeat_interval_ms": min(1000, session_ms // 4),
                "metadata_max_age_ms": 10_000,
                # With nothing to fetch, `poll` sleeps in steps of this length.
                "retry_backoff_ms": 100,
            },
            group_id=subscription.group,
            client_id=subscription.name,
            enable_auto_commit=False,
            partition_assignment_strategy=[
                CooperativeStickyAssignor if subscription.sticky else RangePartitionAssignor
            ],
        )
        self._consumer.subscribe([subscription.topic], listener=self)
        # Without the topic's metadata, a group's first leader would hand out nothing.
        try:
            clients.call(self._consumer.partitions_for_topic, subscription.topic)
        except BaseException:
            self.close()
            raise

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._consumer.pause(*assigned)
        gained = {Partition(*each) for each in assigned}
        self._subscription.gained(gained, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._subscription.lost({Partition(*each) for each in revoked})

    def keep_alive(self) -> None:
        with self._clients.failures():
            self._consumer.poll(500)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)
