"""The port on kafka-python."""

import logging
import ssl
import threading
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import kafka
import msgspec
from kafka import errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from ketflow.errors import InputError
from ketflow_services.classifier.kafka.clients import connection
from ketflow_services.classifier.kafka.clients.port import (
    GroupListener,
    Interrupted,
    Message,
    Partition,
    Positions,
    Record,
    Refused,
)
from ketflow_services.settings import Settings

T = TypeVar("T")

_KINDS = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)
_REFUSALS = (
    errors.AuthorizationError,
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.PolicyViolationError,
)
_LOGIN_REFUSALS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class _Clients:
    """Makes clients from the settings, and turns their failures into the port's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._common = {
            "bootstrap_servers": [each.strip() for each in settings.bootstrap_servers.split(",")],
            "client_id": "ketflow",
            "security_protocol": settings.security_protocol,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password,
            "ssl_cafile": settings.ssl_ca_file,
            "ssl_certfile": settings.ssl_cert_file,
            "ssl_keyfile": settings.ssl_key_file,
            "ssl_password": settings.ssl_key_password,
            "bootstrap_timeout_ms": min(5000, int(settings.request_timeout * 1000)),
            "reconnect_backoff_max_ms": 1000,
            "retry_backoff_ms": 20,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        self._options = dict(_typed_option(*each) for each in settings.client_option.items())

    def make(self, kind: Any, tuning: Mapping[str, object] = {}, **fixed: object) -> Any:
        """The user's options override the tuning, and never what is fixed."""
        config = {**self._common, **tuning, **self._options, **fixed}
        try:
            with self.failures(), _connection_errors() as seen:
                return kind(**{k: v for k, v in config.items() if k in kind.DEFAULT_CONFIG})
        except Interrupted as error:
            raise self._explain(seen or [error]) from None
        except (ValueError, TypeError, ssl.SSLError) as error:
            raise InputError(f"kafka-python refused its settings: {error}") from None

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise InputError(f"kafka-python refused its settings: {error}") from None
        except _LOGIN_REFUSALS as error:
            raise connection.login_refused(self.settings, error) from None
        except errors.KafkaError as error:
            # A transaction that has failed reports its cause only in the text.
            refused = isinstance(error, _REFUSALS) or any(
                k.__name__ in str(error) for k in _REFUSALS
            )
            raise (Refused if refused else Interrupted)(f"Kafka: {error}") from None

    def call(self, function: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """Call with a time limit, which the client's transaction and admin calls lack."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(function(*arguments, **keywords))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        with self.failures():
            try:
                return result.result(self.settings.request_timeout)
            except TimeoutError:
                raise connection.unreachable(self.settings, "no answer in time") from None

    def _explain(self, causes: list[BaseException]) -> Exception:
        for cause in causes:
            if isinstance(cause, _LOGIN_REFUSALS):
                return connection.login_refused(self.settings, cause)
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                return connection.untrusted(self.settings, cause)
        # A broker refuses, then hangs up. If both arrive together, the client drops the refusal.
        if len({id(cause) for cause in causes if _came_during_login(cause)}) > 1:
            return connection.login_refused(self.settings, "the broker hangs up on every attempt")
        return connection.unreachable(self.settings, causes[-1])


def _came_during_login(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name == "_sasl_authenticate" for frame in frames)


@contextmanager
def _connection_errors() -> Iterator[list[BaseException]]:
    """A failed bootstrap raises a bare timeout. Its causes appear only in the client's log."""
    seen: list[BaseException] = []

    def note(record: logging.LogRecord) -> bool:
        causes = [each for each in record.args or () if isinstance(each, BaseException)]
        seen.extend(each for each in causes if not isinstance(each, errors.KafkaTimeoutError))
        return True

    log = logging.getLogger("kafka.net.manager")
    log.addFilter(note)
    try:
        yield seen
    finally:
        log.removeFilter(note)


def _typed_option(written: str, text: str) -> tuple[str, object]:
    name = written.replace(".", "_")
    if not any(name in kind.DEFAULT_CONFIG for kind in _KINDS):
        raise InputError(f"--client-option: kafka-python has no setting {written}")
    if name.startswith(("sasl_", "client_")) or name == "ssl_password":
        return name, text
    with suppress(msgspec.DecodeError):
        return name, msgspec.json.decode(text.lower(), type=int | float | bool)
    return name, text


class PythonCluster:
    def __init__(self, settings: Settings) -> None:
        self._clients = _Clients(settings)
        self._admin = self._clients.make(kafka.KafkaAdminClient)

    def partition_count(self, topic: str) -> int:
        [found] = self._clients.call(self._admin.describe_topics, [topic])
        error = errors.for_code(found["error_code"])
        if error not in (errors.NoError, errors.UnknownTopicOrPartitionError):
            with self._clients.failures():
                raise error(topic)
        return len(found["partitions"])

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        wanted = {topic: {"num_partitions": partitions, "configs": config}}
        [made] = self._clients.call(self._admin.create_topics, wanted, raise_errors=False)["topics"]
        error = errors.for_code(made["error_code"])
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            with self._clients.failures():
                raise error(made["error_message"])

    def topic_config(self, topic: str) -> dict[str, str]:
        wanted = [ConfigResource("topic", topic)]
        found = self._clients.call(self._admin.describe_configs, wanted, config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def first_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.LATEST)

    def _offsets(self, partitions: Collection[Partition], which: object) -> Positions:
        wanted = {kafka.TopicPartition(*each): which for each in partitions}
        found = self._clients.call(self._admin.list_partition_offsets, wanted)
        return {Partition(*each): answer.offset for each, answer in found.items()}

    def member_names(self, group: str) -> list[str]:
        found = self._clients.call(self._admin.describe_groups, [group])
        return [member["client_id"] for member in found[group]["members"]]

    def reader(self, group: str) -> "_Reader":
        return _Reader(self._clients, group)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        return _Writer(self._clients, transactional_id)

    def join(
        self, group: str, topic: str, name: str, listener: GroupListener, *, sticky: bool
    ) -> "_Member":
        return _Member(self._clients, group, topic, name, listener, sticky)

    def close(self) -> None:
        self._admin.close()


class _Reader:
    def __init__(self, clients: _Clients, group: str) -> None:
        self.credentials: object = group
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

    def poll(self, limit: int, timeout: float) -> list[Record]:
        with self._clients.failures():
            polled = self._consumer.poll(timeout * 1000, limit)
        return [record for records in polled.values() for record in records]

    def position(self, partition: Partition) -> int:
        with self._clients.failures():
            return int(self._consumer.position(kafka.TopicPartition(*partition), timeout_ms=0))

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _Writer:
    def __init__(self, clients: _Clients, transactional_id: str | None) -> None:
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

    def commit(self, offsets: Mapping[Partition, int], credentials: object) -> None:
        self.flush()
        if offsets:
            marks = {
                kafka.TopicPartition(*partition): kafka.OffsetAndMetadata(offset)
                for partition, offset in offsets.items()
            }
            self._clients.call(self._producer.send_offsets_to_transaction, marks, credentials)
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


class _Member(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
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
            kafka.KafkaConsumer,
            {
                "session_timeout_ms": session_ms,
                "heartbeat_interval_ms": min(1000, session_ms // 4),
                "metadata_max_age_ms": 10_000,
                # With nothing to fetch, `poll` sleeps in steps of this length.
                "retry_backoff_ms": 100,
            },
            group_id=group,
            client_id=name,
            enable_auto_commit=False,
            partition_assignment_strategy=[
                CooperativeStickyAssignor if sticky else RangePartitionAssignor
            ],
        )
        self._consumer.subscribe([topic], listener=self)
        # Without the topic's metadata, a group's first leader would hand out nothing.
        try:
            clients.call(self._consumer.partitions_for_topic, topic)
        except BaseException:
            self.close()
            raise

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._consumer.pause(*assigned)
        gained = {Partition(*each) for each in assigned}
        self._listener.gained(gained, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._listener.lost({Partition(*each) for each in revoked})

    def keep_alive(self) -> None:
        with self._clients.failures():
            self._consumer.poll(500)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)
