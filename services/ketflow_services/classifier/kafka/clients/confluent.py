"""The port on confluent-kafka."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from ketflow.errors import InputError
from ketflow_services.classifier.kafka.clients import connection
from ketflow_services.classifier.kafka.clients.port import (
    GroupListener,
    Header,
    Interrupted,
    Message,
    Partition,
    Positions,
    Record,
    Refused,
)
from ketflow_services.settings import Settings

# Failures reach the user as errors of the port, so the client's own log is silent by default.
_LOG = logging.getLogger("confluent_kafka")
_LOG.addHandler(logging.NullHandler())

_REFUSALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class _Clients:
    """Makes clients from the settings, and turns their failures into the port's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout = settings.request_timeout
        common = {
            "bootstrap.servers": settings.bootstrap_servers,
            "client.id": "ketflow",
            "security.protocol": settings.security_protocol,
            "sasl.mechanism": settings.sasl_mechanism if settings.sasl_username else None,
            "sasl.username": settings.sasl_username,
            "sasl.password": settings.sasl_password,
            "ssl.ca.location": settings.ssl_ca_file,
            "ssl.certificate.location": settings.ssl_cert_file,
            "ssl.key.location": settings.ssl_key_file,
            "ssl.key.password": settings.ssl_key_password,
            "reconnect.backoff.max.ms": 1000,
            "retry.backoff.ms": 20,
            "allow.auto.create.topics": "false",
            "socket.nagle.disable": "true",
        }
        self._common = {name: str(value) for name, value in common.items() if value is not None}

    def make(self, kind: Any, tuning: Mapping[str, object], fixed: Mapping[str, object]) -> Any:
        """The user's options override the tuning, and never what is fixed."""
        config = {**self._common, **tuning, **self.settings.client_option, **fixed}
        try:
            return kind({**config, "logger": _LOG})
        except KafkaException as error:
            raise InputError(f"confluent-kafka refused its settings: {_text(error)}") from None

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.explain(error.args[0]) from None

    def explain(self, error: KafkaError) -> Exception:
        if error.code() == KafkaError._AUTHENTICATION and "Disconnected" not in error.str():
            return connection.login_refused(self.settings, error.str())
        if "certificate verify failed" in error.str():
            return connection.untrusted(self.settings, error.str())
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._SSL):
            return connection.unreachable(self.settings, error.str())
        kind = Refused if error.code() in _REFUSALS else Interrupted
        return kind(f"Kafka: {error.name()}: {error.str()}")


def _text(error: KafkaException) -> str:
    return str(error.args[0].str())


class ConfluentCluster:
    def __init__(self, settings: Settings) -> None:
        self._clients = _Clients(settings)
        self._timeout = settings.request_timeout
        self._errors: list[KafkaError] = []
        self._admin = self._clients.make(AdminClient, {}, {"error_cb": self._note})
        try:
            with self._clients.failures():
                self._admin.cluster_id(timeout=min(5, self._timeout))
        except Interrupted:
            # The call only times out. The cause arrives through the callback.
            self._admin.poll(0)
            if self._errors:
                raise self._clients.explain(self._errors[0]) from None
            raise

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._errors[:] = [error]

    def partition_count(self, topic: str) -> int:
        with self._clients.failures():
            found = self._admin.list_topics(topic, timeout=self._timeout).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise self._clients.explain(found.error)
        return len(found.partitions)

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        wanted = NewTopic(topic, partitions, config=dict(config))
        try:
            self._admin.create_topics([wanted], request_timeout=self._timeout)[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise self._clients.explain(error.args[0]) from None

    def topic_config(self, topic: str) -> dict[str, str]:
        [found] = self._ask(self._admin.describe_configs, [ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in found.items()}

    def first_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def _offsets(self, partitions: Collection[Partition], which: object) -> Positions:
        wanted = {TopicPartition(*each): which for each in partitions}
        level = IsolationLevel.READ_UNCOMMITTED
        found = self._ask(self._admin.list_offsets, wanted, isolation_level=level)
        return {Partition(at.topic, at.partition): answer.offset for at, answer in found.items()}

    def member_names(self, group: str) -> list[str]:
        found = self._ask(self._admin.describe_consumer_groups, [group])[group]
        return [member.client_id for member in found.members]

    def _ask(self, method: Any, about: object, **keywords: object) -> dict[Any, Any]:
        self._admin.poll(0)  # Or its queue of logs and errors would only grow.
        with self._clients.failures():
            futures = method(about, request_timeout=self._timeout, **keywords)
            return {key: future.result() for key, future in futures.items()}

    def reader(self, group: str) -> "_Reader":
        return _Reader(self._clients, group)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        return _Writer(self._clients, transactional_id)

    def join(
        self, group: str, topic: str, name: str, listener: GroupListener, *, sticky: bool
    ) -> "_Member":
        return _Member(self._clients, group, topic, name, listener, sticky)

    def close(self) -> None:
        self._admin = None  # It has no `close`: dropping it stops its threads.


class _Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[Header]
    timestamp: int


class _Reader:
    def __init__(self, clients: _Clients, group: str) -> None:
        self._clients = clients
        self._starts: Positions = {}
        self._consumer = clients.make(
            Consumer,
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
        self.credentials: object = self._consumer.consumer_group_metadata()

    def assign(self, positions: Mapping[Partition, int]) -> None:
        self._starts = dict(positions)
        self._consumer.assign([TopicPartition(*each, offset) for each, offset in positions.items()])

    def poll(self, limit: int, timeout: float) -> list[Record]:
        with self._clients.failures():
            messages = self._consumer.consume(limit, timeout)
        records: list[Record] = []
        for m in messages:
            if m.error():
                raise self._clients.explain(m.error())
            place = m.topic(), m.partition(), m.offset()
            records.append(_Record(*place, m.key(), m.value(), m.headers() or (), m.timestamp()[1]))
        return records

    def position(self, partition: Partition) -> int:
        [found] = self._consumer.position([TopicPartition(*partition)])
        return max(int(found.offset), self._starts[partition])

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


class _Writer:
    def __init__(self, clients: _Clients, transactional_id: str | None) -> None:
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
        self._producer = clients.make(Producer, tuning, fixed)
        if transactional_id:
            with clients.failures():
                self._producer.init_transactions(clients.timeout)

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
            raise Refused("the producer's queue cannot hold a batch: raise its limits") from None

    def flush(self) -> None:
        with self._clients.failures():
            unsent = self._producer.flush(self._clients.timeout)
        for error, topic in self._failed:
            if error.code() in _TOO_LARGE:
                raise connection.too_large(topic)
        if self._failed:
            causes = [self._clients.explain(error) for error, _ in self._failed]
            raise next((each for each in causes if isinstance(each, Refused)), causes[0])
        if unsent:
            raise connection.unreachable(self._clients.settings, "a write timed out")

    def commit(self, offsets: Mapping[Partition, int], credentials: object) -> None:
        self.flush()
        with self._clients.failures():
            if offsets:
                marks = [TopicPartition(*each, offset) for each, offset in offsets.items()]
                timeout = self._clients.timeout
                self._producer.send_offsets_to_transaction(marks, credentials, timeout)
            self._producer.commit_transaction(self._clients.timeout)

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KafkaException):
                self._producer.purge(blocking=False)
                self._producer.poll(0)
            self._producer = None


class _Member:
    def __init__(
        self,
        clients: _Clients,
        group: str,
        topic: str,
        name: str,
        listener: GroupListener,
        sticky: bool,
    ) -> None:
        session_ms = int(clients.settings.session_timeout * 1000)
        self._clients = clients
        self._listener = listener
        self._consumer = clients.make(
            Consumer,
            {
                "session.timeout.ms": session_ms,
                "heartbeat.interval.ms": min(1000, session_ms // 4),
                "max.poll.interval.ms": max(session_ms, 300_000),
                "topic.metadata.refresh.interval.ms": 10_000,
            },
            {
                "group.id": group,
                "client.id": name,
                "enable.auto.commit": False,
                "partition.assignment.strategy": "cooperative-sticky" if sticky else "range",
            },
        )
        self._take = self._consumer.incremental_assign if sticky else self._consumer.assign
        self._consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self._take(partitions)
        consumer.pause(partitions)
        gained = {Partition(each.topic, each.partition) for each in partitions}
        self._listener.gained(gained, consumer.consumer_group_metadata())

    def _revoked(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._listener.lost({Partition(each.topic, each.partition) for each in partitions})

    def keep_alive(self) -> None:
        with self._clients.failures():
            message = self._consumer.poll(0.2)
        if message is not None and message.error():
            raise self._clients.explain(message.error())

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()
