"""The container for everything ketflow saves: versioned, checksummed and free of pickle.

Layout: the magic bytes, a 16-byte kind, a 4-byte version, the SHA-256 of the body, then the body
in MessagePack. The body decodes only into the typed dataclass that the caller names, so a file
cannot make the loader build anything else.
"""

import hashlib
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar, get_args

import msgspec
import numpy as np

from ketflow.errors import FormatError, InputError

MAX_FILE_BYTES = 1 << 30

_MAGIC = b"KETFLOW\0"
_HEADER = struct.Struct("<8s16sI32s")

T = TypeVar("T")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Format(Generic[T]):
    """One kind of saved object, such as a model, at the version that this release writes."""

    kind: str
    version: int
    schema: type[T]

    def dumps(self, value: T) -> bytes:
        body = msgspec.msgpack.encode(value, enc_hook=_encode_array)
        digest = hashlib.sha256(body).digest()
        return _HEADER.pack(_MAGIC, self.kind.encode(), self.version, digest) + body

    def loads(self, data: bytes, source: str = "the data") -> T:
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise FormatError(f"{source} is not a ketflow {self.kind}")
        _, padded_kind, version, digest = _HEADER.unpack_from(data)
        kind = padded_kind.rstrip(b"\0").decode(errors="replace")
        if kind != self.kind:
            raise FormatError(f"{source} holds a ketflow {kind!r}, not a {self.kind}")
        if version != self.version:
            raise FormatError(
                f"{source} has {self.kind} format {version} and this release reads "
                f"format {self.version}; upgrade ketflow to open it"
            )
        body = memoryview(data)[_HEADER.size :]
        if hashlib.sha256(body).digest() != digest:
            raise FormatError(f"{source} is truncated or damaged: its checksum does not match")
        try:
            return msgspec.msgpack.decode(body, type=self.schema, dec_hook=_decode_array)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise FormatError(f"{source} is not a valid {self.kind}: {error}") from None

    def save(self, value: T, path: PathLike) -> None:
        with atomic_write(path) as file:
            file.write(self.dumps(value))

    def load(self, path: PathLike) -> T:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise FormatError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return self.loads(Path(path).read_bytes(), source=str(path))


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
    """For `__post_init__` of saved state: compiled kernels trust shapes, so check them on load."""
    if not condition:
        raise ValueError(problem)


def _encode_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"cannot save a {type(value).__name__}")
    return value.dtype.str, value.shape, value.tobytes()


def _decode_array(annotation: Any, stored: Any) -> object:
    dtype = np.dtype(get_args(get_args(annotation)[1])[0])
    stored_dtype, shape, data = stored
    require(stored_dtype == dtype.str, f"expected an array of {dtype}")
    return np.frombuffer(data, dtype).reshape(shape).copy()
