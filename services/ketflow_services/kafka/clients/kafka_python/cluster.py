"""Topics, offsets and groups through the admin client of kafka-python."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

import kafka
from kafka import errors
from kafka.admin import ConfigResource

from ketflow_services.kafka.clients.kafka_python.endpoints import (
    PythonConsumer,
    PythonMember,
    PythonProducer,
)
from ketflow_services.kafka.clients.kafka_python.factory import PythonFactory, port_error
from ketflow_services.kafka.port import (
    BATCH_BYTES,
    Partition,
    Positions,
    Subscription,
    TopicDescription,
)
from ketflow_services.settings import Settings

_RETRY_SECONDS = 0.1
_FAILOVER_ERRORS = (
    errors.CoordinatorNotAvailableError,
    errors.KafkaConnectionError,
    errors.NodeNotReadyError,
    errors.OffsetNotAvailableError,
)


class PythonCluster:
    def __init__(self, settings: Settings) -> None:
        self._factory = PythonFactory(settings)
        self._admin = self._factory.make(kafka.KafkaAdminClient, {})

    def partition_count(self, topic: str) -> int:
        found = self.describe_topics([topic])
        return len(found[topic].replicas) if found else 0

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicDescription]:
        described = {}
        for found in self._ask(self._admin.describe_topics, list(topics)):
            name, id = found["name"], found.get("topic_id")
            self._raise_unless(errors.UnknownTopicOrPartitionError, found["error_code"], name)
            if replicas := [len(each["replica_nodes"]) for each in found["partitions"]]:
                described[name] = TopicDescription(UUID(str(id)).hex if id else "", replicas)
        return described

    def broker_count(self) -> int:
        brokers = self._ask(self._admin.describe_cluster)["brokers"]
        return sum(not each.get("is_fenced") for each in brokers)

    def create_topic(
        self,
        topic: str,
        partitions: int,
        replicas: int,
        config: Mapping[str, str],
        validate_only: bool = False,
    ) -> None:
        layout = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
        options = {"validate_only": validate_only, "raise_errors": False}
        [made] = self._ask(self._admin.create_topics, {topic: layout}, **options)["topics"]
        code, detail = made["error_code"], made["error_message"]
        self._raise_unless(errors.TopicAlreadyExistsError, code, detail)

    def _ask(self, method: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        """The client gives up on the first broker that fails, though another soon takes over."""
        deadline = time.monotonic() + self._factory.settings.request_timeout

        def ask_until_answered() -> Any:
            while time.monotonic() + 2 * _RETRY_SECONDS < deadline:
                with suppress(*_FAILOVER_ERRORS):
                    return method(*arguments, **keywords)
                time.sleep(_RETRY_SECONDS)
            return method(*arguments, **keywords)

        return self._factory.call(ask_until_answered)

    def _raise_unless(self, expected: type, code: int, detail: str) -> None:
        if (error := errors.for_code(code)) not in (errors.NoError, expected):
            with self._factory.port_errors():
                raise error(detail)

    def topic_config(self, topic: str) -> dict[str, str]:
        wanted = [ConfigResource("topic", topic)]
        found = self._ask(self._admin.describe_configs, wanted, config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def set_topic_config(self, topic: str, name: str, value: str) -> None:
        wanted = [ConfigResource("topic", topic, {name: value})]
        done = self._ask(self._admin.alter_configs, wanted, raise_on_unknown=False)
        if (outcome := done["topic"][topic]) != "OK":
            raise port_error(outcome)

    def first_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.LATEST)

    def offsets_at(self, partitions: Collection[Partition], timestamp: int) -> Positions:
        return self._offsets(partitions, timestamp)

    def _offsets(self, partitions: Collection[Partition], which: object) -> Positions:
        wanted = {kafka.TopicPartition(*each): which for each in partitions}
        found = self._ask(self._admin.list_partition_offsets, wanted)
        return {Partition(*each): answer.offset for each, answer in found.items()}

    def member_client_ids(self, group: str) -> list[str]:
        found = self._ask(self._admin.describe_groups, [group])[group]
        # A coordinator that is still loading its groups gives an error here, and no members.
        if found["error"] and errors.GroupIdNotFoundError.__name__ not in found["error"]:
            raise port_error(found["error"])
        return [member["client_id"] for member in found["members"]]

    def group_metadata(self, group: str) -> object:
        return group

    def consumer(self) -> PythonConsumer:
        return PythonConsumer(self._factory)

    def producer(
        self, transactional_id: str | None = None, max_bytes: int = BATCH_BYTES
    ) -> PythonProducer:
        return PythonProducer(self._factory, transactional_id, max_bytes)

    def join(self, subscription: Subscription) -> PythonMember:
        return PythonMember(self._factory, subscription)

    def close(self) -> None:
        self._admin.close()
