"""Reads and writes the records inside kafka-python's batches. The client does the rest.

Its own loops cost four times as much. They also fail at every fetch on a batch that a broker
accepts, since a broker checks neither the names of headers nor what follows the compressed records.
The layout is at https://kafka.apache.org/documentation/#record.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import UnsupportedCodecError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint, encode_varint

from ketflow_services.classifier.events import UnreadableValue
from ketflow_services.kafka.port import ConsumerRecord, Header, Message

_NULL = b"\1"  # A length of -1.
_LONGEST_VARINT = 5


class FetchedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Of one partition. The client checks each batch, and passes over those that were aborted."""

    def _unpack_records(self, partition: Any, fetched: Any, *_: object) -> Iterator[Any]:
        def next_batch() -> Any:
            if type(batch := fetched.next_batch()) is DefaultRecordBatch:
                batch.__class__ = _WholeBatch
            return batch

        batches = SimpleNamespace(next_batch=next_batch)
        for found in super()._unpack_records(partition, batches, None, None):
            # The format before Kafka 0.11 is left to the client.
            if type(found.value) is not _WholeBatch:
                yield found
                continue
            # The client has moved past the batch, which may yet fail to unpack.
            self.next_fetch_offset = found.value.base_offset
            for record in found.value.records(*partition):
                self.next_fetch_offset = record.offset + 1
                yield record

    def _contains_abort_marker(self, batch: Any) -> bool:
        """The client fails on a marker that compaction has emptied."""
        return batch.records_count > 0 and bool(super()._contains_abort_marker(batch))


class _WholeBatch(DefaultRecordBatch):  # type: ignore[misc]
    """To the client, it holds one record, whose value is the batch."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        yield DefaultRecord(self.size_in_bytes, self.last_offset, 0, 0, None, self, [])

    def __len__(self) -> int:
        return 1

    def records(self, topic: str, partition: int) -> list[ConsumerRecord]:
        """The checksum has passed by now, so another fetch would bring the same bytes."""
        try:
            self._maybe_uncompress()
            return self._decode(topic, partition)
        except (MemoryError, UnsupportedCodecError):
            raise
        except Exception:  # Each codec has errors of its own.
            unreadable = None, UnreadableValue(), (), self.max_timestamp
            offsets = range(self.base_offset, self.next_offset)
            return [ConsumerRecord(topic, partition, each, *unreadable) for each in offsets]

    def _decode(self, topic: str, partition: int) -> list[ConsumerRecord]:
        data, at, records = bytes(self._buffer), self._pos, []
        first_offset, first_time = self.base_offset, self.first_timestamp
        append_time = self.max_timestamp if self.timestamp_type == self.LOG_APPEND_TIME else None
        for _ in range(self.records_count):
            size, at = decode_varint(data, at)
            end = at + size
            delay, at = decode_varint(data, at + 1)
            number, at = decode_varint(data, at)
            key, at = _read_bytes(data, at)
            value, at = _read_bytes(data, at)
            headers, at = _read_headers(data, at) if data[at] else ((), at + 1)
            if at != end:
                raise ValueError("a record is not of its stated size")
            offset, time = first_offset + number, append_time or first_time + delay
            records.append(ConsumerRecord(topic, partition, offset, key, value, headers, time))
        return records


def fill(batch: Any, messages: Iterator[Message]) -> Message | None:
    """Add to a batch that has a record, with that one's time. Returns the first left over."""
    if batch.is_full():
        return next(messages, None)
    builder, count, left_over = batch._builder, batch.next_offset(), None
    buffer, room = builder._buffer, batch._batch_size - _LONGEST_VARINT
    for key, value, headers in messages:
        ending = _headers(headers) if headers else b"\0"
        record = b"".join((b"\0\0", _varint(count), _bytes(key), _bytes(value), ending))
        if len(buffer) + len(record) > room:
            left_over = key, value, headers
            break
        buffer += _varint(len(record)) + record
        count += 1
    batch._next_offset = builder._num_records = count
    builder._last_offset = count - 1
    return left_over


def _read_bytes(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (data[at : at + size], at + size)


def _read_headers(data: bytes, at: int) -> tuple[Sequence[Header], int]:
    count, at = decode_varint(data, at)
    headers = []
    for _ in range(count):
        name, at = _read_bytes(data, at)
        content, at = _read_bytes(data, at)
        headers.append(((name or b"").decode(errors="replace"), content))
    return headers, at


def _headers(headers: Sequence[Header]) -> bytes:
    """A null value is written as empty, as it must be in a batch's first record."""
    parts = [_bytes(name.encode()) + _bytes(content or b"") for name, content in headers]
    return _varint(len(parts)) + b"".join(parts)


def _bytes(content: bytes | None) -> bytes:
    return _NULL if content is None else _varint(len(content)) + content


@lru_cache(1 << 14)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)
