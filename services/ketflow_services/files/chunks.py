"""A file, a gzip file or a pipe, read in runs of whole lines."""

import codecs
import gzip
import hashlib
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ketflow.errors import InputError
from ketflow_services.classifier.events import CutLine
from ketflow_services.files.pipes import Pipe

MAX_LINE_BYTES = 16 * 2**20
CHUNK_BYTES = 2**20

# Each batch has a cost per column, so very wide rows come in larger chunks.
_FEW_LINES, _WIDE_CHUNK_BYTES = 500, 2**23
_GZIP_MAGIC = b"\x1f\x8b"


class LineChunk(NamedTuple):
    """Whole lines, each ending in a line feed; or one `CutLine`."""

    data: bytes
    first_line: int


class ChunkReader:
    """An open input. Only a pipe that is not compressed is read as it arrives."""

    def __init__(self, file: io.BufferedReader, chunk_bytes: int) -> None:
        self._file, self._chunk_bytes = file, chunk_bytes
        status = os.fstat(file.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.is_compressed = file.peek(2).startswith(_GZIP_MAGIC)
        self.stream = gzip.GzipFile(fileobj=file) if self.is_compressed else file
        self.cuts_long_lines = self.starts_with(b"{")
        """Otherwise a line over the limit is an error at once."""
        self._pipe: Pipe | None = None

    @property
    def is_pipe(self) -> bool:
        return self._size is None

    @property
    def done(self) -> float | None:
        return min(1.0, self._file.tell() / self._size) if self._size else None

    def starts_with(self, magic: bytes) -> bool:
        return self.stream.peek(len(magic)).startswith(magic)

    def chunks(self) -> Iterator[LineChunk]:
        """The content without its byte-order mark, and with every kind of line end as LF."""
        line, unfinished, blocks = 1, bytearray(), self._blocks()
        for block in blocks:
            if len(unfinished) + len(block.partition(b"\n")[0]) > MAX_LINE_BYTES:
                if not self.cuts_long_lines:
                    raise InputError(f"line {line} is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                cut, block = _cut_line(bytes(unfinished) + block, blocks)
                yield LineChunk(cut, line)
                line, unfinished = line + 1, bytearray()
            if end := block.rfind(b"\n") + 1:
                yield _chunk(bytes(unfinished) + block[:end], line)
                line += (n_lines := block.count(b"\n"))
                if n_lines < _FEW_LINES and CHUNK_BYTES <= len(block) < _WIDE_CHUNK_BYTES:
                    self._chunk_bytes = _WIDE_CHUNK_BYTES
                unfinished.clear()
            unfinished += block[end:]
        if unfinished:
            yield _chunk(bytes(unfinished) + b"\n", line)

    def _blocks(self) -> Iterator[bytes]:
        after_return = False
        while block := self._read():
            if after_return:
                block = block.removeprefix(b"\n")  # a CRLF that came in two reads
            after_return = block.endswith(b"\r")
            yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block

    def _read(self) -> bytes:
        if self.is_compressed or not self.is_pipe:
            return self.stream.read(self._chunk_bytes)
        self._pipe = self._pipe or Pipe(self._file)
        return self._pipe.read(self._chunk_bytes)

    def close(self) -> None:
        if self._pipe:
            self._pipe.close()


@contextmanager
def open_chunks(path: Path, chunk_bytes: int = CHUNK_BYTES) -> Iterator[ChunkReader]:
    """Open a path, or standard input for `-`."""
    is_stdin = str(path) == "-"
    with (
        open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as file,
        closing(ChunkReader(file, chunk_bytes)) as reader,
    ):
        yield reader


def _cut_line(start: bytes, blocks: Iterator[bytes]) -> tuple[CutLine, bytes]:
    """Read on to the end of the line, and return also what follows it in that block."""
    cut, digest = CutLine(start[: MAX_LINE_BYTES + 1]), hashlib.sha256()
    cut.length = 0
    for block in chain([start], blocks):
        part, has_ended, rest = block.partition(b"\n")
        cut.length += len(part)
        digest.update(part)
        if has_ended:
            break
    cut.sha256 = digest.hexdigest()
    return cut, rest


def _chunk(data: bytes, first_line: int) -> LineChunk:
    return LineChunk(data.removeprefix(codecs.BOM_UTF8) if first_line == 1 else data, first_line)
