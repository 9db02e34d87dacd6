"""This instance's copy of the store. It follows the changelog, and can always be made again."""

import logging
import os
import shutil
import time
from contextlib import nullcontext
from copy import deepcopy
from itertools import count
from pathlib import Path

from ketflow.errors import FormatError
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.port import Consumer, ConsumerRecord, Partition
from ketflow_services.kafka.topics import topic_ids
from ketflow_services.logs import fields
from ketflow_services.saved.store import (
    LOCAL_COPY,
    SEGMENT,
    SavedChanges,
    SavedLocalCopy,
    SavedLogHead,
    SavedSegment,
)
from ketflow_services.serve.context import ServiceContext
from ketflow_services.settings import Settings
from ketflow_services.store.buffered import Store, write_changes
from ketflow_services.store.disk import Disk, DiskDamaged, DiskInUse

log = logging.getLogger(__name__)

FIRST_PART, LAST_PART = 1, 2
"""The bits of a record's first byte. The rest is its part of a segment."""

# Reading these takes about as long as opening the disk twice.
_FEW_RECORDS = 200
_STATE_KEY = b"\0state"
_ADVICE = "free some space there, or name another folder with --state-dir; Kafka has every event"


class LocalCopy:
    def __init__(self, context: ServiceContext) -> None:
        self._context, self._partition = context, Partition(context.names.pending, 0)
        self.disk = _open_free_folder(context.settings)
        self.state: SavedLocalCopy | None = None
        self.topic_id = ""
        self.stray_keys: list[bytes] = []
        """Of the topic's records, once `catch_up` has found that they are of no use."""
        self._consumer: Consumer | None = None
        self._parts: list[bytes] = []
        self._next_part = self._first_needed = self._n_keys = 0
        shutil.rmtree(self.scratch_folder, ignore_errors=True)
        try:
            if stored := self.disk.get(_STATE_KEY):
                self.state = LOCAL_COPY.loads(stored, SavedLocalCopy, str(self.disk.folder))
        except (DiskDamaged, FormatError) as error:
            self.discard(str(error))

    @property
    def scratch_folder(self) -> Path:
        return self.disk.folder.with_suffix(".replay")

    def follow(self) -> None:
        """On a standby: take what has arrived, for a moment at most."""
        consumer, deadline = self._reader(), time.monotonic() + 0.25
        while time.monotonic() < deadline and (records := consumer.poll(8, 0.01)):
            for record in records:
                self._take(record)

    def catch_up(self, token: bytes | None, first_needed: int) -> bool:
        """Reach the segment with this token, or with None the last. If it cannot, it is empty."""
        started, self._n_keys, self._first_needed = time.monotonic(), 0, first_needed
        if not token:
            self._clear()
        had_copy = self.state is not None
        self._read_to_end()
        if had_copy and not self._has_reached(token):
            self.discard("it does not match the stored state")
            self._read_to_end()
        self._stop_reading()
        if not self._has_reached(token):
            self._clear()
            return False
        self.stray_keys = []
        seconds = round(time.monotonic() - started, 2)
        about = fields(folder=str(self.disk.folder), keys_read=self._n_keys, seconds=seconds)
        log.info("local store is up to date", extra=about)
        return True

    def open_store(self) -> Store:
        if (state := self.state) is None:
            return Store(self.disk)
        return Store(self.disk, SavedChanges(state.n_writes, [], {}, [], deepcopy(state.totals)))

    def apply(self, head: SavedLogHead, changes: SavedChanges, records: range, offset: int) -> None:
        """Take a committed segment that follows the last one."""
        first = self.state.first_record if self.state else records.start
        state = SavedLocalCopy(
            head, first, records.stop, self.topic_id, offset, changes.number + 1, changes.totals
        )
        write_changes(self.disk, changes, {_STATE_KEY: LOCAL_COPY.dumps(state)})
        self.state = state

    def discard(self, cause: str) -> None:
        about = fields(folder=str(self.disk.folder), cause=cause)
        log.warning("rebuilding the local store from Kafka", extra=about)
        self._clear()

    def close(self) -> None:
        self._stop_reading()
        self.disk.close()

    def _has_reached(self, token: bytes | None) -> bool:
        state = self.state
        if state is None or state.first_record > state.head.first_needed:
            return False
        return token in (None, state.head.token)

    def _reader(self) -> Consumer:
        if self._consumer is None:
            cluster, state, partition = self._context.cluster, self.state, self._partition
            self.topic_id = topic_ids(cluster, [partition.topic])[partition.topic]
            start = cluster.first_offsets([partition])[partition]
            end = cluster.end_offsets([partition])[partition]
            if state and state.topic_id == self.topic_id and start <= state.offset <= end:
                start = state.offset
            self._consumer = cluster.consumer()
            self._consumer.assign({partition: start})
        return self._consumer

    def _read_to_end(self) -> None:
        cluster, consumer = self._context.cluster, self._reader()
        end, self.stray_keys = cluster.end_offsets([self._partition]), []
        n_records = end[self._partition] - consumer.position(self._partition)
        with self.disk.loading() if n_records > _FEW_RECORDS else nullcontext():
            for record in read_until(cluster, consumer, end, self._context.on_wait):
                self._context.on_wait()
                self._take(record)
                if record.key and record.value:
                    self.stray_keys.append(record.key)

    def _take(self, record: ConsumerRecord) -> None:
        value, number = record.value, int.from_bytes(record.key or b"")
        if not value or number < max(
            self._first_needed, self.state.next_record if self.state else 0
        ):
            return
        if value[0] & FIRST_PART:
            self._parts = []
        elif not self._parts or number != self._next_part:
            return  # The start of this segment has been deleted, so it is not needed either.
        self._parts.append(value[1:])
        self._next_part = number + 1
        if value[0] & LAST_PART:
            parts, self._parts = self._parts, []
            source = f"offset {record.offset} of topic {record.topic}"
            segment = SEGMENT.loads(b"".join(parts), SavedSegment, source)
            if self.state and self.state.head.token != segment.previous:
                log.info("the local store is too old to bring up to date, and starts again")
                self.disk.clear()
                self.state = None
            records = range(number + 1 - len(parts), number + 1)
            self.apply(segment.head, segment.changes, records, record.offset + 1)
            self._n_keys += len(segment.changes.puts) + len(segment.changes.deletes)

    def _clear(self) -> None:
        self._stop_reading()
        self.disk.clear()
        self.state = None

    def _stop_reading(self) -> None:
        if self._consumer:
            self._consumer.close()
        self._consumer, self._parts = None, []


def _open_free_folder(settings: Settings) -> Disk:
    """Instances on one machine may share `state_dir`: each takes the first folder that is free."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    root = settings.state_dir or Path(cache, "ketflow", "state")
    for number in count():
        folder = root / f"{settings.application_id}-pending" / str(number)
        try:
            return Disk(folder, _ADVICE)
        except DiskInUse:
            continue
        except DiskDamaged as error:
            log.warning("rebuilding the local store from Kafka", extra=fields(cause=str(error)))
            shutil.rmtree(folder, ignore_errors=True)
            return Disk(folder, _ADVICE)
    raise AssertionError
