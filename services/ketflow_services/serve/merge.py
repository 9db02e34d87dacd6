"""Reads several topics in about the order in which their records were written.

One consumer would read a backlog of small labels far ahead of its events, and those labels would
overflow the store in which they wait.
"""

import time
from dataclasses import dataclass, field
from operator import attrgetter

from ketflow_services.kafka.port import Cluster, Consumer, ConsumerRecord, Partition, Positions

# A topic holds the others back while it has more unread records than this, and is delivering them.
_BACKLOG_RECORDS = 1000
_SILENCE_SECONDS = 5.0


@dataclass
class _TopicConsumer:
    consumer: Consumer
    unread: int = 0
    timestamp: int = 0
    received_at: float = field(default_factory=time.monotonic)

    @property
    def has_backlog(self) -> bool:
        delivering = time.monotonic() - self.received_at < _SILENCE_SECONDS
        return self.unread > _BACKLOG_RECORDS and delivering


class MergedConsumer:
    def __init__(self, cluster: Cluster, positions: Positions) -> None:
        self._topics: dict[str, _TopicConsumer] = {}
        try:
            for topic in dict.fromkeys(each.topic for each in positions):
                consumer = cluster.consumer()
                self._topics[topic] = _TopicConsumer(consumer)
                consumer.assign({each: at for each, at in positions.items() if each.topic == topic})
        except BaseException:
            self.close()
            raise

    def note_lag(self, lags: dict[Partition, int]) -> None:
        for topic, source in self._topics.items():
            unread = sum(lag for each, lag in lags.items() if each.topic == topic)
            if source.unread <= _BACKLOG_RECORDS:
                source.received_at = time.monotonic()
            source.unread = unread

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        """Records of the topic that is furthest behind, among those that have any."""
        for source in sorted(self._topics.values(), key=attrgetter("timestamp")):
            waits = source.has_backlog or len(self._topics) == 1
            if records := source.consumer.poll(limit, timeout if waits else 0):
                source.unread -= len(records)
                source.timestamp, source.received_at = records[-1].timestamp, time.monotonic()
            if records or waits:
                return records
        time.sleep(min(timeout, 0.01))
        return []

    def position(self, partition: Partition) -> int:
        return self._topics[partition.topic].consumer.position(partition)

    def close(self) -> None:
        for source in self._topics.values():
            source.consumer.close()
