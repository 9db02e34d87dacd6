"""A record that could not be used, with the reason and its bytes."""

import base64
from dataclasses import dataclass
from hashlib import sha256
from typing import get_args

import msgspec

from ketflow.errors import InputError
from ketflow_services.classifier.events import CutLine, Reason, RecordLike

REASONS: tuple[Reason, ...] = get_args(Reason)

# JSON may spell a byte with six, so a dead letter stays under 100 KB.
MAX_ORIGINAL_BYTES = 15 << 10
_MAX_DETAIL_LENGTH = 300


class _Message(msgspec.Struct, omit_defaults=True):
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
        message = _Message(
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


def read_original(dead_letter: bytes) -> bytes | None:
    """The bytes that an encoded dead letter was made from, or None if they were cut."""
    try:
        message = msgspec.json.decode(dead_letter, type=_Message)
        if message.original_base64 is not None:
            original = base64.b64decode(message.original_base64)
        else:
            original = (message.original or "").encode()
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"not a dead letter: {error}") from None
    return None if message.cut else original
