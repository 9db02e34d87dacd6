"""Makes kafka-python read on past a batch that a broker accepts and it cannot decode.

A broker checks neither the names of headers nor what follows the compressed records. The client
fails on such a batch at every fetch, and has no setting for it, so its class is replaced.
"""

from collections.abc import Iterator
from typing import Any

from kafka.errors import UnsupportedCodecError
from kafka.record import memory_records
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from ketflow_services.classifier.events import UnreadableValue


def install() -> None:
    memory_records.DefaultRecordBatch = _RecordBatch


class _RecordBatch(DefaultRecordBatch):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Iterator[Any]:
        """The checksum has passed by now, so another fetch would bring the same bytes."""
        try:
            self._maybe_uncompress()
            return iter(self._records())
        except (MemoryError, UnsupportedCodecError):
            raise
        except Exception:  # Each codec has errors of its own.
            stamp = self.max_timestamp, self.timestamp_type
            return (
                DefaultRecord(0, offset, *stamp, None, UnreadableValue(), [])
                for offset in range(self.base_offset, self.next_offset)
            )

    def _records(self) -> list[Any]:
        start: int = self._pos  # type: ignore[has-type]
        try:
            return [self._read_msg() for _ in range(self.records_count)]
        except UnicodeDecodeError:
            self._buffer, self._pos = _AnyText(self._buffer), start
            return self._records()


class _AnyText(bytearray):
    """Its slices decode whatever they hold."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _AnyText(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
