"""Gathers input into batches that close when they are full, or when no more is at hand."""

import time
from collections.abc import Collection, Sequence

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.limits import envelope_bytes
from ketflow_services.kafka.port import (
    ConsumerRecord,
    Partition,
    Positions,
    RetriableError,
    TopicIds,
)
from ketflow_services.serve.committer import Committer
from ketflow_services.serve.context import Every, ServiceContext
from ketflow_services.serve.merge import MergedConsumer
from ketflow_services.serve.positions import starting_positions
from ketflow_services.serve.schema_source import fetch_schemas

MAX_BATCH_BYTES = 8 << 20
_POLL_RECORDS = 1000
_SMALLEST_LIMIT = 100
_IDLE_SECONDS, _BUSY_POLL_SECONDS = 0.1, 0.003
# Under a backlog nobody is waiting for a prompt answer, and more commits only slow the catch-up.
# With a busy machine a batch can take twice its usual time, which must stay under 0.2 s.
_SHORTEST_BUSY_SECONDS = 0.07


class Batcher:
    """Holds one batch and the client's bounded prefetch. Any more input waits in Kafka, as lag."""

    def __init__(
        self,
        context: ServiceContext,
        partitions: Collection[Partition],
        stored: Positions,
        topic_ids: TopicIds,
    ) -> None:
        """`topic_ids` are those of the topics in which `stored` was reached."""
        ends = context.cluster.end_offsets(partitions)
        self.positions = starting_positions(context, ends, stored, topic_ids)
        """Past everything that `take` has returned."""
        self.has_new_schemas = False
        """Whether the last batch that was processed has brought any."""
        self.interval = context.settings.commit_interval
        """Between batches that are not full."""
        self._context = context
        self._limit, self._most = _SMALLEST_LIMIT, context.settings.batch_size
        self._closed_at = time.monotonic()
        self._n_taken, self._seconds, self._processed_at = 0, 0.0, time.thread_time()
        self._lag_check = Every(1)
        self._lag_known_at = time.monotonic()
        self._consumer = MergedConsumer(context.cluster, self.positions)
        self._note_lag(ends)

    def take(self, committer: Committer) -> tuple[list[ConsumerRecord], Positions]:
        """The next batch, which may be empty, and the positions that it has moved."""
        self._context.heartbeat()
        self._resize()
        records = self._gather(committer)
        last = {(record.topic, record.partition): record.offset for record in records}
        moved = {Partition(*place): offset + 1 for place, offset in last.items()}
        self.positions |= moved
        if self._lag_check.due():
            moved |= self._past_markers()
            self.positions |= moved
            self._check_lag()
        return records, moved

    def process(self, pipeline: Pipeline, records: Sequence[ConsumerRecord]) -> BatchResult:
        if not records:
            return BatchResult()
        self.has_new_schemas = fetch_schemas(self._context, records, pipeline.schemas)
        started = time.monotonic()
        with self._context.computing():
            batch = pipeline.process(records)
        self._seconds += time.monotonic() - started
        self._processed_at = time.thread_time()
        if batch.predictions:  # With many classes, a prediction is far larger than its event.
            self._most = MAX_BATCH_BYTES // len(batch.predictions.messages()[-1]) + 1
        return batch

    def close(self) -> None:
        self._consumer.close()

    def _resize(self) -> None:
        """Size full batches to take about one commit interval, without the waits for the broker."""
        settings = self._context.settings
        if self._n_taken == self._limit:
            seconds = self._seconds + time.thread_time() - self._processed_at
            scale = max(self.interval, _SHORTEST_BUSY_SECONDS) / max(seconds, 1e-6)
            wanted = int(self._limit * min(max(scale, 0.7), 3))
        else:  # The next backlog may cost far more for each record than the last one did.
            wanted = max(self._limit * 9 // 10, min(2 * self._n_taken, self._limit))
        self._limit = min(max(wanted, _SMALLEST_LIMIT), settings.batch_size, self._most)

    def _gather(self, committer: Committer) -> list[ConsumerRecord]:
        """A batch that is not full stays open during the last one's commit, which it must await."""
        idle_until = time.monotonic() + _IDLE_SECONDS
        while not (records := self._consumer.poll(1, _IDLE_SECONDS)):
            if time.monotonic() >= idle_until:
                self._n_taken = 0
                return []
        started, size = time.monotonic(), _size_of(records)
        while len(records) < self._limit and size < MAX_BATCH_BYTES:
            # The first few records show how many more will fit.
            fitting = (MAX_BATCH_BYTES - size) * len(records) // (size + 1) + 1
            fitting = min(fitting, 8) if len(records) < 8 else fitting
            wanted = min(self._limit - len(records), fitting, _POLL_RECORDS)
            left = self._closed_at + self.interval - time.monotonic()
            if committer.is_busy:
                left = max(left, _BUSY_POLL_SECONDS)
            else:
                committer.wait()  # which raises its failure
            polled = self._consumer.poll(wanted, min(max(left, 0), 0.5))
            records += polled
            size += _size_of(polled)
            if len(polled) < wanted and (left <= 0 or self._context.stop.is_set()):
                break
        self._closed_at = time.monotonic()
        self._n_taken, self._seconds = len(records), self._closed_at - started
        return records

    def _check_lag(self) -> None:
        """On a quiet topic, this is also what notices that the broker has gone."""
        try:
            self._note_lag(self._context.cluster.end_offsets(self.positions))
        except RetriableError:
            # One failure may be no more than a partition that is changing its leader.
            if time.monotonic() - self._lag_known_at > self._context.settings.request_timeout:
                raise

    def _note_lag(self, ends: Positions) -> None:
        lags = {each: max(0, end - self.positions[each]) for each, end in ends.items()}
        self._lag_known_at = time.monotonic()
        self._consumer.note_lag(lags)
        self._context.telemetry.set_lag(sum(lags.values()))

    def _past_markers(self) -> Positions:
        """Transaction markers take offsets, and would otherwise count as lag, or as a gap."""
        ahead = {partition: self._consumer.position(partition) for partition in self.positions}
        return {each: offset for each, offset in ahead.items() if offset > self.positions[each]}


def _size_of(records: Sequence[ConsumerRecord]) -> int:
    size = sum([len(r.value) for r in records if r.value])
    return size + sum([envelope_bytes(r.key, r.headers) for r in records if r.key or r.headers])
