"""A record that could not be used, with the reason and its bytes."""

import base64
from dataclasses import dataclass
from hashlib import sha256
from typing import Self, get_args

import msgspec

from ketflow_services.classifier.events import CutLine, RecordLike
from ketflow_services.formats.errors import Reason

REASONS: tuple[Reason, ...] = get_args(Reason)

# JSON may spell a byte with six, so a dead letter stays under 100 KB.
MAX_ORIGINAL_BYTES = 15 << 10
_MAX_DETAIL_LENGTH = 300


class DeadLetterMessage(msgspec.Struct, omit_defaults=True):
    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    length: int
    sha256: str
    cut: bool
    line: int | None = None
    original: str | None = None
    original_base64: str | None = None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `ValueError` for anything else."""
        return msgspec.json.decode(data, type=cls)

    @property
    def value(self) -> bytes | None:
        """The bytes that it was made from, or None if they were cut."""
        if self.cut:
            return None
        if self.original_base64 is not None:
            return base64.b64decode(self.original_base64)
        return (self.original or "").encode()


@dataclass(frozen=True)
class DeadLetter:
    source: int
    """The index of its record in the batch."""
    reason: Reason
    detail: str
    record: RecordLike

    def encode(self, line: int | None = None) -> bytes:
        """JSON. The original is text where it is UTF-8, and Base64 otherwise."""
        record, value = self.record, self.record.value or b""
        kept = value[:MAX_ORIGINAL_BYTES]
        message = DeadLetterMessage(
            self.reason,
            self.detail[:_MAX_DETAIL_LENGTH],
            record.topic,
            record.partition,
            record.offset,
            length=value.length if isinstance(value, CutLine) else len(value),
            sha256=value.sha256 if isinstance(value, CutLine) else sha256(value).hexdigest(),
            cut=len(kept) < len(value),
            line=line,
        )
        try:
            message.original = kept.decode()
        except UnicodeDecodeError:
            message.original_base64 = base64.b64encode(kept).decode()
        return msgspec.json.encode(message)
