"""Confluent's framing: a schema's id before the data, or in a header of the record."""

from collections.abc import Sequence
from uuid import UUID

KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"

Headers = Sequence[tuple[str, bytes | None]] | None

# A zero and an id of four bytes, or a one and a GUID.
_FRAME_BYTES = {b"\0": 5, b"\1": 17}


def split_value(value: bytes, headers: Headers) -> tuple[bytes, bytes] | None:
    """The frame that names its schema, and the rest. None if it has no frame."""
    if headers and (found := _in_header(value, headers, VALUE_HEADER)):
        return found
    return (value[:5], value[5:]) if value[:1] == b"\0" and len(value) >= 5 else None


def split_key(key: bytes, headers: Headers) -> tuple[bytes, bytes] | None:
    """Binary numbers and UUIDs may start with a zero too, so only an id under 2^24 counts."""
    if headers and (found := _in_header(key, headers, KEY_HEADER)):
        return found
    return (key[:5], key[5:]) if key[:2] == b"\0\0" and len(key) >= 5 else None


def schema_id(frame: bytes) -> int | UUID:
    return UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame[1:], signed=True)


def frame_for(id: int) -> bytes:
    return b"\0" + id.to_bytes(4)


def _in_header(data: bytes, headers: Headers, wanted: str) -> tuple[bytes, bytes] | None:
    """A Protobuf message's indexes are in the header too."""
    for name, value in reversed(headers or ()):
        if name == wanted and value and len(value) >= (size := _FRAME_BYTES.get(value[:1], 0)) > 0:
            return value[:size], value[size:] + data
    return None
