"""Reads on with kafka-python where librdkafka cannot.

librdkafka unpacks only the first member of a gzip batch that has several, and reports no error.
If that member ends inside a record, it fetches the batch again for ever. If it ends between two,
the rest of the batch is skipped. Only kafka-python can show what is there, so a wrong suspicion
costs time, and never a record.
"""

import json
import logging
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.confluent.endpoints import ConfluentConsumer
from ketflow_services.kafka.clients.confluent.factory import ConfluentFactory
from ketflow_services.kafka.port import (
    Consumer,
    ConsumerRecord,
    FatalError,
    Partition,
    Positions,
)
from ketflow_services.logs import fields

log = logging.getLogger(__name__)

# A fetch of a backlog cuts one batch short in each partition, and partitions take turns.
_CUT_BATCHES_PER_PARTITION = 10
_CONNECTION_OPTIONS = ("sasl.", "ssl.", "security.", "enable.s", "bootstrap.", "metadata.broker.")


class _Standstill(NamedTuple):
    position: int
    n_cut_batches: int
    """Of all partitions, when this one was first seen there."""
    fetched_to: int
    """As of the report before, so that all up to there has been handed out."""


class HandoverConsumer:
    def __init__(self, factory: ConfluentFactory, group: str, gapless: set[str]) -> None:
        """`gapless` has the topics in which no gap between offsets has been confirmed so far."""
        self._settings = settings = factory.settings
        self._can_connect = not any(
            name.startswith(_CONNECTION_OPTIONS) for name in settings.client_option
        )
        self._gapless = gapless if self._can_connect else set()
        self._following: Positions = {}
        self._standstills: dict[Partition, _Standstill] = {}
        self._reports: list[str] = []
        config = {"statistics.interval.ms": 1000, "stats_cb": self._reports.append}
        config["fetch.error.backoff.ms"] = 50  # A stall is known by the number of its fetches.
        self._consumer: Consumer = ConfluentConsumer(factory, group, config)

    def assign(self, positions: Positions) -> None:
        self._following, self._standstills = dict(positions), {}
        self._consumer.assign(positions)

    def poll(self, limit: int, timeout: float) -> list[ConsumerRecord]:
        records = self._consumer.poll(limit, timeout)
        is_checked = records and any(each.topic in self._gapless for each in self._following)
        if is_checked and (skipped := self._skipped(records)):
            self._hand_over(skipped, self._following)
            return []
        if self._reports:
            report = self._reports[-1]
            self._reports.clear()
            positions = {each: self.position(each) for each in self._following}
            if stalled := self._stalled(report, positions, is_drained=not records):
                self._hand_over((stalled, positions[stalled]), positions)
        return records

    def position(self, partition: Partition) -> int:
        return self._consumer.position(partition)

    def close(self) -> None:
        self._consumer.close()

    def _skipped(self, records: Collection[ConsumerRecord]) -> tuple[Partition, int] | None:
        """Where records are missing before any of these. If none is, they count as read."""
        following: dict[tuple[str, int], int] = dict(self._following.items())
        for record in records:
            place = record.topic, record.partition
            if record.offset != (start := following[place]):  # noqa: SIM102
                if self._has_skipped(Partition(*place), start, record.offset):
                    return Partition(*place), start
            following[place] = record.offset + 1
        self._following = {each: following[each] for each in self._following}
        return None

    def _has_skipped(self, partition: Partition, start: int, end: int) -> bool:
        """Transactions and compaction leave gaps all over a topic, so one such ends its checks."""
        if partition.topic not in self._gapless or start >= end:
            return False
        deadline = time.monotonic() + self._settings.request_timeout
        with closing(self._other_consumer({partition: start})) as other:
            while other.position(partition) < end:
                if any(record.offset < end for record in other.poll(1, 0.01)):
                    return True
                if time.monotonic() > deadline:
                    cause = f"no answer about {partition} at offset {start}"
                    raise failures.unreachable(self._settings, cause)
        self._gapless.discard(partition.topic)
        return False

    def _stalled(self, report: str, positions: Positions, *, is_drained: bool) -> Partition | None:
        """A slow or throttling broker sends nothing. A stall is one batch sent again and again.

        A skip in a partition's last batch shows only here, since no record follows it.
        """
        statistics = json.loads(report)
        n_cut = sum(broker["rxpartial"] for broker in statistics["brokers"].values())
        most_cut = _CUT_BATCHES_PER_PARTITION * len(positions)
        for each, position in positions.items():
            topic = statistics["topics"].get(each.topic, {})
            known = topic.get("partitions", {}).get(str(each.partition), {})
            since, fetched_to = self._standstills.get(each), known.get("next_offset", -1)
            if not since or since.position != position or position >= known.get("ls_offset", -1):
                self._standstills[each] = _Standstill(position, n_cut, fetched_to)
            elif n_cut - since.n_cut_batches > most_cut or (
                is_drained and self._has_skipped(each, position, since.fetched_to)
            ):
                return each
            else:
                self._standstills[each] = since._replace(fetched_to=fetched_to)
        return None

    def _hand_over(self, place: tuple[Partition, int], positions: Positions) -> None:
        problem = f"confluent-kafka cannot read the batch of {place[0]} at offset {place[1]}"
        if not self._can_connect:
            raise FatalError(f"{problem}; pass --client kafka-python, with that client's options")
        other = self._other_consumer(positions)
        self._consumer.close()
        self._consumer, self._gapless = other, set()
        self._reports.clear()
        log.warning("reading on with kafka-python, which is slower", extra=fields(cause=problem))

    def _other_consumer(self, positions: Positions) -> Consumer:
        from ketflow_services.kafka.clients.kafka_python.endpoints import PythonConsumer
        from ketflow_services.kafka.clients.kafka_python.factory import PythonFactory

        consumer = PythonConsumer(PythonFactory(replace(self._settings, client_option={})))
        consumer.assign(positions)
        return consumer
