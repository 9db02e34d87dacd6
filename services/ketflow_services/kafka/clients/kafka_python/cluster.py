"""Topics, offsets and groups through the admin client of kafka-python."""

from collections.abc import Collection, Mapping

import kafka
from kafka import errors
from kafka.admin import ConfigResource

from ketflow_services.kafka.clients.kafka_python.endpoints import Consumer, Member, Producer
from ketflow_services.kafka.clients.kafka_python.factory import Clients
from ketflow_services.kafka.port import Partition, Positions, Subscription
from ketflow_services.settings import Settings


class PythonCluster:
    def __init__(self, settings: Settings) -> None:
        self._clients = Clients(settings)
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

    def consumer(self, group: str) -> Consumer:
        return Consumer(self._clients, group)

    def producer(self, transactional_id: str | None = None) -> Producer:
        return Producer(self._clients, transactional_id)

    def join(self, subscription: Subscription) -> Member:
        return Member(self._clients, subscription)

    def close(self) -> None:
        self._admin.close()
