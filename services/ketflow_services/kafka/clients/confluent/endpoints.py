"""Reading, writing and group membership with confluent-kafka."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ketflow.errors import KetflowError
from ketflow_services.kafka.clients import connection
from ketflow_services.kafka.clients.confluent.factory import Clients
from ketflow_services.kafka.clients.deadline import within
from ketflow_services.kafka.port import (
    ConsumerRecord,
    FatalError,
    Message,
    Partition,
    Positions,
    Subscription,
)

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class Consumer:
    def __init__(self, clients: Clients, group: str) -> None:
        self._clients = clients
        self._starts: Positions = {}
        self._consumer = clients.make(
            confluent_kafka.Consumer,
            {
                "queued.max.messages.kbytes": 8 << 10,
                "queued.min.messages": 20_000,
                "fetch.max.bytes": 8 << 20,
                "fetch.queue.backoff.ms": 10,
                "fetch.wait.max.ms": 100,
                # Unused without a subscription, but checked against a max.poll.interval.ms.
                "session.timeout.ms": int(clients.settings.session_timeout * 1000),
            },
            {
                "group.id": group,
                "isolation.level": "read_committed",
                "auto.offset.reset": "error",
                "enable.auto.commit": False,
            },
        )
        self.group_metadata: object = self._consumer.consumer_group_metadata()

    def assign(self, positions: Mapping[Partition, int]) -> None:
        self._starts = dict(positions)
        self._consumer.assign([TopicPartition(*each, offset) for each, offset in positions.items()])

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        with self._clients.failures():
            messages = self._consumer.consume(limit, timeout)
        records: list[ConsumerRecord] = []
        for m in messages:
            if m.error():
                raise self._clients.explain(m.error())
            place = m.topic(), m.partition(), m.offset()
            records.append(
                ConsumerRecord(*place, m.key(), m.value(), m.headers() or (), m.timestamp()[1])
            )
        return records

    def position(self, partition: Partition) -> int:
        [found] = self._consumer.position([TopicPartition(*partition)])
        return max(int(found.offset), self._starts[partition])

    def close(self) -> None:
        with suppress(KafkaException, KetflowError):
            within(self._clients.timeout, self._clients.settings, self._consumer.close)


class Producer:
    def __init__(self, clients: Clients, transactional_id: str | None) -> None:
        self._clients = clients
        failed: list[tuple[KafkaError, str]] = []
        self._failed = failed
        tuning: dict[str, object] = {
            "compression.type": clients.settings.compression,
            # Java's and kafka-python's hash, so that a key goes to one partition with any client.
            "partitioner": "murmur2_random",
            "linger.ms": 20,
            "batch.size": 256 << 10,
            "message.max.bytes": 1 << 20,
            "queue.buffering.max.messages": 0,
        }
        fixed = {
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: failed.append((error, message.topic())),
        }
        if transactional_id:
            tuning["transaction.timeout.ms"] = int(clients.settings.transaction_timeout * 1000)
            fixed["transactional.id"] = transactional_id
        self._producer = clients.make(confluent_kafka.Producer, tuning, fixed)
        if transactional_id:
            try:
                self._producer.init_transactions(clients.timeout)
            except KafkaException as error:
                self.close()
                raise clients.explain(error.args[0]) from None

    def begin(self) -> None:
        with self._clients.failures():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        produce = self._producer.produce
        try:
            for key, value, headers in messages:
                if headers:
                    produce(topic, value, key, headers=headers)
                else:
                    produce(topic, value, key)
        except KafkaException as error:
            self._failed.append((error.args[0], topic))
            self.flush()
        except BufferError:
            raise FatalError("the producer's queue cannot hold a batch: raise its limits") from None

    def flush(self) -> None:
        with self._clients.failures():
            unsent = self._producer.flush(self._clients.timeout)
        for error, topic in self._failed:
            if error.code() in _TOO_LARGE:
                raise connection.too_large(topic)
        if self._failed:
            causes = [self._clients.explain(error) for error, _ in self._failed]
            raise next((each for each in causes if isinstance(each, FatalError)), causes[0])
        if unsent:
            raise connection.unreachable(self._clients.settings, "a write timed out")

    def commit(self, offsets: Mapping[Partition, int], group_metadata: object) -> None:
        self.flush()
        producer, timeout = self._producer, self._clients.timeout

        def finish() -> None:
            if offsets:
                marks = [TopicPartition(*each, offset) for each, offset in offsets.items()]
                producer.send_offsets_to_transaction(marks, group_metadata, timeout)
            producer.commit_transaction(timeout)

        # After a broker restart, librdkafka can wait in these for ever, whatever their timeout.
        with self._clients.failures():
            within(2 * timeout + 1, self._clients.settings, finish)

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KetflowError), self._clients.failures():
                self._producer.purge(blocking=False)
                self._producer.poll(0)
            self._producer = None


class Member:
    def __init__(self, clients: Clients, subscription: Subscription) -> None:
        session_ms = int(clients.settings.session_timeout * 1000)
        self._clients = clients
        self._subscription = subscription
        self._consumer = clients.make(
            confluent_kafka.Consumer,
            {
                "session.timeout.ms": session_ms,
                "heartbeat.interval.ms": min(1000, session_ms // 4),
                "max.poll.interval.ms": max(session_ms, 300_000),
                "topic.metadata.refresh.interval.ms": 10_000,
            },
            {
                "group.id": subscription.group,
                "client.id": subscription.name,
                "enable.auto.commit": False,
                "partition.assignment.strategy": "cooperative-sticky"
                if subscription.sticky
                else "range",
            },
        )
        self._take = (
            self._consumer.incremental_assign if subscription.sticky else self._consumer.assign
        )
        self._consumer.subscribe(
            [subscription.topic], on_assign=self._assigned, on_revoke=self._revoked
        )

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self._take(partitions)
        consumer.pause(partitions)
        gained = {Partition(each.topic, each.partition) for each in partitions}
        self._subscription.gained(gained, consumer.consumer_group_metadata())

    def _revoked(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._subscription.lost({Partition(each.topic, each.partition) for each in partitions})

    def keep_alive(self) -> None:
        with self._clients.failures():
            message = self._consumer.poll(0.2)
        if message is not None and message.error():
            raise self._clients.explain(message.error())

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()
