"""The container for everything ketflow saves: versioned, checksummed and free of pickle.

Layout: the magic bytes, a 16-byte kind, a 4-byte version, the SHA-256 of the body, then the body
in MessagePack. The body decodes only into the typed record of its kind, so a file cannot make the
loader build anything else.
"""

import hashlib
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, get_args

import msgspec
import numpy as np

from ketflow.errors import FormatError, InputError
from ketflow.saved.migrations import MIGRATIONS

MAX_FILE_BYTES = 1 << 30

_MAGIC = b"KETFLOW\0"
_HEADER = struct.Struct("<8s16sI32s")

T = TypeVar("T")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Format:
    """One kind of saved object, such as a model, at the version that this release writes."""

    kind: str
    version: int
    record: type

    def dumps(self, value: object) -> bytes:
        """`value` is the record, or a working object that has the record's fields."""
        return b"".join(self._encode(value))

    def loads(self, data: bytes, into: type[T], source: str = "the data") -> T:
        """`into` is the record, a class with its fields, or a class with a `from_record`."""
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise FormatError(f"{source} is not a ketflow {self.kind}")
        _, padded_kind, version, digest = _HEADER.unpack_from(data)
        kind = padded_kind.rstrip(b"\0").decode(errors="replace")
        if kind != self.kind:
            raise FormatError(f"{source} holds a ketflow {kind!r}, not a {self.kind}")
        if not 1 <= version <= self.version:
            raise FormatError(
                f"{source} has {self.kind} format {version} and this release reads "
                f"up to format {self.version}; upgrade ketflow to open it"
            )
        body: memoryview | bytes = memoryview(data)[_HEADER.size :]
        if hashlib.sha256(body).digest() != digest:
            raise FormatError(f"{source} is truncated or damaged: its checksum does not match")
        try:
            for old in range(version, self.version):
                body = _migrate(body, kind, old)
            record: object = msgspec.msgpack.decode(body, type=self.record, dec_hook=_decode_array)
            restore = getattr(into, "from_record", None)
            return restore(record) if restore else recast(record, into)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise FormatError(f"{source} is not a valid {self.kind}: {error}") from None

    def save(self, value: object, path: PathLike) -> None:
        parts = self._encode(value)
        if sum(map(len, parts)) > MAX_FILE_BYTES:
            raise InputError(
                f"cannot save to {path}: the {self.kind} is over the limit of "
                f"{MAX_FILE_BYTES >> 20} MiB, and could not be opened again"
            )
        with atomic_write(path) as file:
            file.writelines(parts)

    def load(self, path: PathLike, into: type[T]) -> T:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise FormatError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return self.loads(Path(path).read_bytes(), into, source=str(path))

    def _encode(self, value: object) -> tuple[bytes, bytes]:
        body = msgspec.msgpack.encode(recast(value, self.record), enc_hook=_encode_array)
        digest = hashlib.sha256(body).digest()
        return _HEADER.pack(_MAGIC, self.kind.encode(), self.version, digest), body


def recast(value: object, into: type[T]) -> T:
    """Copy fields by name, between a record and a working class. Arrays are shared.

    Records have no defaults, so a field that only the working class renames fails at once. A
    field that is no dataclass converts itself, by its `to_record` and `from_record`.
    """
    if isinstance(value, into):
        return value
    fields = msgspec.to_builtins(value, builtin_types=(bytes, np.ndarray), enc_hook=_to_record)
    return msgspec.convert(fields, into, dec_hook=_from_record)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole, or not at all."""
    target = Path(path).resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise InputError(f"cannot save to {path}: it is not a regular file")
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def require(condition: object, problem: str) -> None:
    """For state that has been loaded: compiled kernels trust shapes, so check them first."""
    if not condition:
        raise ValueError(problem)


def _to_record(value: Any) -> object:
    return value.item() if isinstance(value, np.generic) else value.to_record()


def _from_record(annotation: Any, value: object) -> object:
    return value if isinstance(value, np.ndarray) else annotation.from_record(value)


def _migrate(body: memoryview | bytes, kind: str, version: int) -> bytes:
    try:
        return msgspec.msgpack.encode(MIGRATIONS[kind, version](msgspec.msgpack.decode(body)))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it lacks the fields of format {version} ({error!r})") from None
    except (OverflowError, MemoryError):
        raise ValueError("a size or a number is out of range") from None


def _encode_array(value: Any) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.ravel().view(np.uint8).data


def _decode_array(annotation: Any, stored: Any) -> object:
    dtype = np.dtype(get_args(get_args(annotation)[1])[0])
    stored_dtype, shape, data = stored
    require(stored_dtype == dtype.str, f"expected an array of {dtype.str}")
    return np.frombuffer(data, dtype).reshape(shape).copy()
