"""Reads several topics in about the order in which their records were written.

Left to a client, a backlog of small labels would be read far ahead of its events, and overflow the
store in which they wait for each other.
"""

import time
from dataclasses import dataclass, field
from operator import attrgetter

from ketflow_services.kafka.port import Cluster, Consumer, ConsumerRecord, Partition, Positions

# A topic holds the others back while it has more unread records than this, and is delivering them.
_BACKLOG_RECORDS = 1000
_PATIENCE_SECONDS = 5.0


@dataclass
class _Source:
    consumer: Consumer
    unread: int = 0
    timestamp: int = 0
    heard_at: float = field(default_factory=time.monotonic)

    @property
    def has_backlog(self) -> bool:
        delivering = time.monotonic() - self.heard_at < _PATIENCE_SECONDS
        return self.unread > _BACKLOG_RECORDS and delivering


class MergedConsumer:
    def __init__(self, cluster: Cluster, group: str, positions: Positions) -> None:
        self._sources: dict[str, _Source] = {}
        try:
            for topic in dict.fromkeys(each.topic for each in positions):
                consumer = cluster.consumer(group)
                self._sources[topic] = _Source(consumer)
                consumer.assign({each: at for each, at in positions.items() if each.topic == topic})
        except BaseException:
            self.close()
            raise
        self.group_metadata = consumer.group_metadata

    def note_lag(self, lags: dict[Partition, int]) -> None:
        for topic, source in self._sources.items():
            unread = sum(lag for each, lag in lags.items() if each.topic == topic)
            if source.unread <= _BACKLOG_RECORDS:
                source.heard_at = time.monotonic()
            source.unread = unread

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        """Records of the topic that is furthest behind, among those that have any."""
        for source in sorted(self._sources.values(), key=attrgetter("timestamp")):
            waits = source.has_backlog or len(self._sources) == 1
            if records := source.consumer.poll(limit, timeout if waits else 0):
                source.unread -= len(records)
                source.timestamp, source.heard_at = records[-1].timestamp, time.monotonic()
            if records or waits:
                return records
        time.sleep(min(timeout, 0.01))
        return []

    def position(self, partition: Partition) -> int:
        return self._sources[partition.topic].consumer.position(partition)

    def close(self) -> None:
        for source in self._sources.values():
            source.consumer.close()
