"""Topics, offsets and groups through the admin client of kafka-python."""

from collections.abc import Collection, Mapping

import kafka
from kafka import errors
from kafka.admin import ConfigResource

from ketflow_services.kafka.clients.kafka_python.endpoints import (
    PythonConsumer,
    PythonMember,
    PythonProducer,
)
from ketflow_services.kafka.clients.kafka_python.factory import PythonFactory
from ketflow_services.kafka.port import Partition, Positions, Subscription
from ketflow_services.settings import Settings


class PythonCluster:
    def __init__(self, settings: Settings) -> None:
        self._factory = PythonFactory(settings)
        self._admin = self._factory.make(kafka.KafkaAdminClient, {})

    def partition_count(self, topic: str) -> int:
        [found] = self._factory.call(self._admin.describe_topics, [topic])
        self._raise_unless(errors.UnknownTopicOrPartitionError, found["error_code"], topic)
        return len(found["partitions"])

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        wanted = {topic: {"num_partitions": partitions, "configs": config}}
        [made] = self._factory.call(self._admin.create_topics, wanted, raise_errors=False)["topics"]
        code, detail = made["error_code"], made["error_message"]
        self._raise_unless(errors.TopicAlreadyExistsError, code, detail)

    def _raise_unless(self, expected: type, code: int, detail: str) -> None:
        if (error := errors.for_code(code)) not in (errors.NoError, expected):
            with self._factory.port_errors():
                raise error(detail)

    def topic_config(self, topic: str) -> dict[str, str]:
        wanted = [ConfigResource("topic", topic)]
        found = self._factory.call(self._admin.describe_configs, wanted, config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def first_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Collection[Partition]) -> Positions:
        return self._offsets(partitions, kafka.OffsetSpec.LATEST)

    def _offsets(self, partitions: Collection[Partition], which: object) -> Positions:
        wanted = {kafka.TopicPartition(*each): which for each in partitions}
        found = self._factory.call(self._admin.list_partition_offsets, wanted)
        return {Partition(*each): answer.offset for each, answer in found.items()}

    def member_client_ids(self, group: str) -> list[str]:
        found = self._factory.call(self._admin.describe_groups, [group])
        return [member["client_id"] for member in found[group]["members"]]

    def group_metadata(self, group: str) -> object:
        return group

    def consumer(self) -> PythonConsumer:
        return PythonConsumer(self._factory)

    def producer(self, transactional_id: str | None = None) -> PythonProducer:
        return PythonProducer(self._factory, transactional_id)

    def join(self, subscription: Subscription) -> PythonMember:
        return PythonMember(self._factory, subscription)

    def close(self) -> None:
        self._admin.close()
