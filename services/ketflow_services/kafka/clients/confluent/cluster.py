"""Topics, offsets and groups through the admin client of confluent-kafka."""

import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
)
from confluent_kafka.cimpl import NewTopic

from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.confluent.endpoints import (
    ConfluentConsumer,
    ConfluentMember,
    ConfluentProducer,
)
from ketflow_services.kafka.clients.confluent.factory import ConfluentFactory
from ketflow_services.kafka.clients.confluent.handover import HandoverConsumer
from ketflow_services.kafka.port import (
    BATCH_BYTES,
    Partition,
    Positions,
    RetriableError,
    Subscription,
    TopicDescription,
)
from ketflow_services.kafka.topics import ApplicationNames
from ketflow_services.settings import Settings


class ConfluentCluster:
    def __init__(self, settings: Settings) -> None:
        self._factory = ConfluentFactory(settings)
        self._timeout = settings.request_timeout
        names = ApplicationNames.of(settings)
        self._gapless = {*filter(None, (names.events, names.labels))}  # Others write only these.
        self._last_error: KafkaError | None = None
        self._admin = self._factory.make(AdminClient, {"error_cb": self._on_error})
        try:
            with self._factory.port_errors():
                self._admin.cluster_id(timeout=min(5, self._timeout))
        except RetriableError:
            # The call only times out. The cause arrives through the callback.
            self._admin.poll(0)
            self.close()
            if self._last_error is not None:
                raise self._factory.explain(self._last_error) from None
            raise failures.unreachable(settings, "no answer") from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def partition_count(self, topic: str) -> int:
        with self._factory.port_errors():
            found = self._admin.list_topics(topic, timeout=self._timeout).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise self._factory.explain(found.error)
        return len(found.partitions)

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicDescription]:
        wanted, described = TopicCollection(list(topics)), {}
        for topic, future in self._admin.describe_topics(
            wanted, request_timeout=self._timeout
        ).items():
            with self._unless(KafkaError.UNKNOWN_TOPIC_OR_PART):
                found = future.result()
                halves = (
                    found.topic_id.get_most_significant_bits(),
                    found.topic_id.get_least_significant_bits(),
                )
                id = struct.pack(">qq", *halves).hex() if any(halves) else ""
                replicas = [len(each.replicas) for each in found.partitions]
                described[topic] = TopicDescription(id, replicas)
        return described

    def broker_count(self) -> int:
        with self._factory.port_errors():
            return len(self._admin.describe_cluster(request_timeout=self._timeout).result().nodes)

    def create_topic(
        self,
        topic: str,
        partitions: int,
        replicas: int,
        config: Mapping[str, str],
        validate_only: bool = False,
    ) -> None:
        wanted = [NewTopic(topic, partitions, replicas, config=dict(config))]
        with self._unless(KafkaError.TOPIC_ALREADY_EXISTS):
            self._admin.create_topics(
                wanted, request_timeout=self._timeout, validate_only=validate_only
            )[topic].result()

    @contextmanager
    def _unless(self, expected: int) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            if error.args[0].code() != expected:
                raise self._factory.explain(error.args[0]) from None

    def topic_config(self, topic: str) -> dict[str, str]:
        [found] = self._ask(self._admin.describe_configs, [ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in found.items()}

    def set_topic_config(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        wanted = ConfigResource("topic", topic, incremental_configs=[entry])
        self._ask(self._admin.incremental_alter_configs, [wanted])

    def first_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def offsets_at(self, partitions: Collection[Partition], timestamp: int) -> Positions:
        return self._offsets(partitions, OffsetSpec.for_timestamp(timestamp))

    def _offsets(self, partitions: Collection[Partition], which: object) -> Positions:
        wanted = {TopicPartition(*each): which for each in partitions}
        level = IsolationLevel.READ_UNCOMMITTED
        found = self._ask(self._admin.list_offsets, wanted, isolation_level=level)
        return {Partition(at.topic, at.partition): answer.offset for at, answer in found.items()}

    def member_client_ids(self, group: str) -> list[str]:
        found = self._ask(self._admin.describe_consumer_groups, [group])[group]
        return [member.client_id for member in found.members]

    def _ask(self, method: Any, about: object, **keywords: object) -> dict[Any, Any]:
        self._admin.poll(0)  # Or its queue of logs and errors would only grow.
        with self._factory.port_errors():
            futures = method(about, request_timeout=self._timeout, **keywords)
            return {key: future.result() for key, future in futures.items()}

    def group_metadata(self, group: str) -> object:
        with closing(ConfluentConsumer(self._factory, group, {})) as consumer:
            return consumer.group_metadata

    def consumer(self) -> HandoverConsumer:
        # This client needs a group even though it joins none, and the right to read that group.
        return HandoverConsumer(self._factory, self._factory.settings.application_id, self._gapless)

    def producer(
        self, transactional_id: str | None = None, max_bytes: int = BATCH_BYTES
    ) -> ConfluentProducer:
        return ConfluentProducer(self._factory, transactional_id, max_bytes)

    def join(self, subscription: Subscription) -> ConfluentMember:
        return ConfluentMember(self._factory, subscription)

    def close(self) -> None:
        self._admin = None  # It has no `close`: dropping it stops its threads.
