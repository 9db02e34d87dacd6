"""Avro container files, whose records become lines of JSON.

fastavro's own reader of these puts no bound on a block, and takes the file's schema as it is.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase, BytesIO
from typing import Any

import fastavro
import msgspec
import snappy
import zstandard

from ketflow.errors import InputError
from ketflow_services.files.chunks import CHUNK_BYTES, LineChunk
from ketflow_services.formats.avro import AvroReader
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json

MAX_BLOCK_BYTES = 256 << 20

_SYNC_BYTES = 16
_METADATA = {"type": "map", "values": "bytes"}
_MOST = MAX_BLOCK_BYTES + 1


def _from_snappy(data: bytes) -> bytes:
    # snappy takes no bound, but starts with its size: a varint, which is twice Avro's long.
    if 2 * abs(_read_long(BytesIO(data))) > MAX_BLOCK_BYTES:
        raise _too_large()
    block: bytes = snappy.decompress(data[:-4])
    if zlib.crc32(block) != int.from_bytes(data[-4:]):
        raise ValueError("wrong checksum")
    return block


_DECOMPRESS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": lambda data: zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, _MOST),
    b"bzip2": lambda data: bz2.BZ2Decompressor().decompress(data, _MOST),
    b"xz": lambda data: lzma.LZMADecompressor().decompress(data, _MOST),
    b"zstandard": lambda data: zstandard.ZstdDecompressor().stream_reader(data).read(_MOST),
    b"snappy": _from_snappy,
}


def avro_as_lines(stream: BufferedIOBase) -> Iterator[LineChunk]:
    """A record's number stands for its line."""
    lines, n_records, n_given, encode = bytearray(), 0, 0, msgspec.json.Encoder().encode_into
    failure = None
    try:
        for record in _records(stream):
            encode(record, lines, -1)
            lines += b"\n"
            n_records += 1
            if len(lines) >= CHUNK_BYTES:
                yield LineChunk(bytes(lines), n_given + 1)
                lines, n_given = bytearray(), n_records
    except InputError as error:
        failure = InputError(f"the Avro file cannot be read at record {n_records + 1}: {error}")
    if lines:
        yield LineChunk(bytes(lines), n_given + 1)
    if failure:
        raise failure


def _records(stream: Any) -> Iterator[Any]:
    stream.read(4)
    metadata, sync = (
        _damaged_or(fastavro.schemaless_reader, stream, _METADATA),
        stream.read(_SYNC_BYTES),
    )
    if (decompress := _DECOMPRESS.get(codec := metadata.get("avro.codec", b"null"))) is None:
        raise InputError(f"its codec {codec[:40]!r} is not one of Avro's")
    try:
        reader = AvroReader(read_json(metadata.get("avro.schema", b"")))
    except Rejected as error:
        raise InputError(f"its schema cannot be used: {error}") from None
    while stream.peek(1):
        count, size = _read_long(stream), _read_long(stream)
        data = stream.read(size) if 0 <= size <= MAX_BLOCK_BYTES else b""
        if size <= MAX_BLOCK_BYTES and stream.read(_SYNC_BYTES) != sync:
            raise InputError("it is damaged or cut short")
        if size > MAX_BLOCK_BYTES or len(data := _damaged_or(decompress, data)) > MAX_BLOCK_BYTES:
            raise _too_large()
        if not 0 <= count <= len(data):
            raise InputError("it is damaged, or its records hold nothing")
        block = BytesIO(data)
        for _ in range(count):
            yield reader.read_from(block)
        if block.tell() != len(data):
            raise InputError("a block holds more than its records")


def _read_long(stream: BufferedIOBase) -> int:
    return int(_damaged_or(fastavro.schemaless_reader, stream, "long"))


def _damaged_or(read: Callable[..., Any], *arguments: object) -> Any:
    try:
        return read(*arguments)
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise InputError(f"it is damaged or cut short ({error!r})") from None


def _too_large() -> InputError:
    return InputError(f"a block is over the limit of {MAX_BLOCK_BYTES >> 20} MiB")
