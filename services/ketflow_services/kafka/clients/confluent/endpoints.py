"""The consumer, the producer and the group member on confluent-kafka."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from ketflow.errors import KetflowError
from ketflow_services.classifier.events import UnreadableValue
from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.confluent.factory import ConfluentFactory
from ketflow_services.kafka.clients.deadline import within
from ketflow_services.kafka.clients.properties import (
    CONSUMER,
    MAX_RECORD_BYTES,
    Config,
    member_config,
    producer_config,
)
from ketflow_services.kafka.port import (
    ConsumerRecord,
    FatalError,
    Message,
    Partition,
    Positions,
    Subscription,
)

# For a name that is not UTF-8, the binding sets an error and returns a null pointer in a tuple.
# Python stops checking a direct call for that once it has optimised it, and then crashes.
_headers_of = methodcaller("headers")


class ConfluentConsumer:
    def __init__(self, factory: ConfluentFactory, group: str, more: Config) -> None:
        self._factory = factory
        self._starts: Positions = {}
        self._rewound: set[Partition] = set()
        config = CONSUMER | {
            "group.id": group,
            "auto.offset.reset": "error",
            "queued.max.messages.kbytes": 8 << 10,
            "queued.min.messages": 20_000,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
            # It is also the most that a batch of zstd may grow to.
            "receive.message.max.bytes": 2**31 - 1,
            # Damage must stop the reader. Only an intact batch may be passed as unreadable.
            "check.crcs": True,
            # Unused without a subscription, but checked against a max.poll.interval.ms.
            "session.timeout.ms": int(factory.settings.session_timeout * 1000),
        }
        self._consumer = factory.make(Consumer, config | more)
        self.group_metadata: object = self._consumer.consumer_group_metadata()

    def assign(self, positions: Positions) -> None:
        again = positions.keys() & self._starts
        self._rewound = {each for each in again if self.position(each) > positions[each]}
        self._starts = dict(positions)
        self._consumer.assign(_with_offsets(positions))

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        with self._factory.port_errors():
            messages = self._consumer.consume(limit, timeout)
        records: list[ConsumerRecord] = []
        for m in messages:
            if m.error():
                return self._pass_unreadable(messages, records)
            try:
                headers = _headers_of(m) or ()
            except (SystemError, UnicodeDecodeError):  # A name is not UTF-8.
                headers = ()
            place, (_, timestamp) = (m.topic(), m.partition(), m.offset()), m.timestamp()
            records.append(ConsumerRecord(*place, m.key(), m.value(), headers, timestamp))
        if self._rewound:
            self._rewound -= {Partition(each.topic, each.partition) for each in records}
        return records

    def _pass_unreadable(
        self, messages: list[Any], records: list[ConsumerRecord]
    ) -> list[ConsumerRecord]:
        """Add one record for the error that follows `records`, and read on from there.

        The error does not say where its batch ends, so each of its offsets is tried in turn.
        """
        failed, *unread = messages[len(records) :]
        if not failed.error().str().startswith("Decompression"):
            raise self._factory.explain(failed.error())
        self._rewound -= {Partition(each.topic, each.partition) for each in records}
        rewound = {
            Partition(m.topic(), m.partition()): m.offset()
            for m in reversed(unread)
            if m.topic() and (m.offset() or 0) >= 0
        }
        # An error has the first offset of its batch, which may be before where reading started.
        positions = {
            each: max(start, rewound[each]) if each in rewound else self.position(each)
            for each, start in self._starts.items()
        }
        partition = Partition(failed.topic(), failed.partition())
        offset = max(failed.offset(), self._starts[partition])
        still_rewound = self._rewound - {partition} | rewound.keys()
        self.assign(positions | {partition: offset + 1})
        self._rewound = still_rewound
        return [*records, ConsumerRecord(*partition, offset, None, UnreadableValue(), (), -1)]

    def position(self, partition: Partition) -> int:
        if partition in self._rewound:  # The client may still give the position that it had.
            return self._starts[partition]
        [found] = self._consumer.position([TopicPartition(*partition)])
        return max(int(found.offset), self._starts[partition])

    def close(self) -> None:
        with suppress(KafkaException, KetflowError):
            within(self._factory.timeout, self._factory.settings, self._consumer.close)


class ConfluentProducer:
    def __init__(
        self, factory: ConfluentFactory, transactional_id: str | None, max_bytes: int
    ) -> None:
        self._factory, self._is_transactional = factory, bool(transactional_id)
        failed: list[tuple[KafkaError, str | None]] = []
        self._failed = failed
        self._on_failure = lambda error, message: failed.append((error, message.topic()))
        config = producer_config(factory.settings, transactional_id, max_bytes) | {
            # Java's and kafka-python's hash, so that a key goes to one partition with any client.
            "partitioner": "murmur2_random",
            "linger.ms": 20,
            "message.max.bytes": MAX_RECORD_BYTES,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
        }
        self._producer = factory.make(Producer, config)
        if transactional_id:
            try:
                self._producer.init_transactions(factory.timeout)
            except KafkaException as error:
                self.close()
                raise factory.explain(error.args[0]) from None

    def begin_transaction(self) -> None:
        with self._factory.port_errors():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        """A report takes the GIL for each record, and a transaction fails without them too.

        So there only the first has one, which shows a fault of the whole topic.
        """
        produce, remaining = self._producer.produce, iter(messages)
        try:
            for key, value, headers in islice(remaining, 1 if self._is_transactional else None):
                produce(topic, value, key, headers=headers or None, on_delivery=self._on_failure)
            for key, value, headers in remaining:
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
        """In steps, since the records behind a refused one may never be sent."""
        deadline, n_unsent = time.monotonic() + self._factory.timeout, 1
        while n_unsent:
            if time.monotonic() > deadline:
                raise failures.unreachable(self._factory.settings, "a write timed out")
            with self._factory.port_errors():
                n_unsent = self._producer.flush(0.1)
            if self._is_transactional and (n_unsent or self._failed):
                self._note_transaction_failure()
            if causes := [self._factory.explain(*each) for each in self._failed]:
                raise next((each for each in causes if isinstance(each, FatalError)), causes[0])

    def _note_transaction_failure(self) -> None:
        try:
            self._producer.begin_transaction()  # One is open, so this raises: its failure, if any.
        except KafkaException as error:
            if error.args[0].code() != KafkaError._STATE:
                self._failed.append((error.args[0], None))

    def send_offsets(self, offsets: Positions, group_metadata: object) -> None:
        send = self._producer.send_offsets_to_transaction
        self._call(send, _with_offsets(offsets), group_metadata)

    def commit_transaction(self) -> None:
        self._call(self._producer.commit_transaction)

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KetflowError), self._factory.port_errors():
                self._producer.purge(blocking=False)
                self._producer.poll(0)
            self._producer = None

    def _call(self, method: Any, *arguments: object) -> None:
        """If three tries find no group coordinator, librdkafka waits for ever, past its timeout."""
        timeout = self._factory.timeout
        with self._factory.port_errors():
            within(timeout + 1, self._factory.settings, partial(method, *arguments, timeout))


class ConfluentMember:
    def __init__(self, factory: ConfluentFactory, subscription: Subscription) -> None:
        self._factory, self._subscription = factory, subscription
        strategy = "cooperative-sticky" if subscription.cooperative else "range"
        config = member_config(factory.settings, subscription) | {
            "partition.assignment.strategy": strategy,
            "topic.metadata.refresh.interval.ms": 10_000,
        }
        self._consumer = factory.make(Consumer, config, subscription.client_id)
        self._consumer.subscribe(
            [subscription.topic], on_assign=self._assigned, on_revoke=self._revoked
        )

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        assign = consumer.incremental_assign if self._subscription.cooperative else consumer.assign
        assign(partitions)
        consumer.pause(partitions)
        new = {Partition(each.topic, each.partition) for each in partitions}
        self._subscription.on_assigned(new, consumer.consumer_group_metadata())

    def _revoked(self, _: Any, revoked: list[TopicPartition]) -> None:
        self._subscription.on_revoked({Partition(each.topic, each.partition) for each in revoked})

    def poll(self) -> None:
        with self._factory.port_errors():
            message = self._consumer.poll(0.2)
        if message is not None and message.error():
            raise self._factory.explain(message.error())

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


def _with_offsets(positions: Positions) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in positions.items()]
