"""Opens whatever file the user names, and reads it in batches."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from ketflow.errors import InputError
from ketflow_services.files.batches import FileBatch
from ketflow_services.files.chunks import CHUNK_BYTES, ChunkReader, LineChunk, open_chunks
from ketflow_services.files.json_lines import read_json_lines
from ketflow_services.files.notes import Notes, name_of
from ketflow_services.files.read_options import ReadOptions

_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_JSON_DOCUMENT = re.compile(rb'\s*(\[\s*(\{|$)|\{[ \t]*\n(\s*"|$))')
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in with zstdcat",
    b"\xfd7zXZ": "compressed with xz; pipe it in with xzcat",
    b"BZh91AY": "compressed with bzip2; pipe it in with bzcat",
}


def read_batches(
    path: Path, options: ReadOptions, *, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[FileBatch]:
    """The rows of a CSV, JSON Lines or Parquet file, gzipped or not, or of standard input (`-`).

    A fault in the file raises InputError, after the rows before it have been yielded.
    """
    name = name_of(path)
    try:
        with open_chunks(path, chunk_bytes) as source:
            yield from _read_any(source, path, options, Notes(path))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except _GZIP_ERRORS as error:
        raise InputError(f"{name}: the gzip file is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _read_any(
    source: ChunkReader, path: Path, options: ReadOptions, notes: Notes
) -> Iterator[FileBatch]:
    for magic, what in _OTHER_FORMATS.items():
        if source.starts_with(magic):
            raise InputError(f"the file is {what}")
    if source.starts_with(b"PAR1\x15"):
        yield from _read_parquet(source, path, options, notes)
    elif source.starts_with(b"Obj\x01"):
        from ketflow_services.files.avro import avro_as_lines

        for lines in read_json_lines(avro_as_lines(source.stream), options, notes):
            yield replace(lines, done=source.done)
    else:
        for batch in _read_text(source, path, options, notes):
            yield replace(batch, done=source.done)


def _read_text(
    source: ChunkReader, path: Path, options: ReadOptions, notes: Notes
) -> Iterator[FileBatch]:
    chunks, n_blank = source.chunks(), 0
    for first in chunks:
        if not first.data.isspace():
            break
        n_blank += first.data.count(b"\n")
    else:
        raise InputError("the file is empty")
    if _JSON_DOCUMENT.match(first.data):
        raise InputError(
            "the file is one JSON document, not JSON Lines; put each event on a line of its own, "
            "as jq -c does"
        )
    is_named_so = not _JSON_LINES_SUFFIXES.isdisjoint(map(str.lower, path.suffixes[-2:]))
    if is_named_so or first.data.lstrip().startswith(b"{"):
        source.cuts_long_lines = True
        return read_json_lines(chain([first], chunks), options, notes)

    from ketflow_services.files.delimited import read_delimited

    whole = first._replace(data=b"\n" * n_blank + first.data, first_line=1)
    again = None if source.is_pipe or str(path) == "-" else partial(_chunks_of, path)
    return read_delimited(chain([whole], chunks), options, notes, again)


def _chunks_of(path: Path) -> Iterator[LineChunk]:
    """For a search ahead, which ends at any damage. The reader reports that when it gets there."""
    with suppress(*_GZIP_ERRORS), open_chunks(path) as source:
        yield from source.chunks()


def _read_parquet(
    source: ChunkReader, path: Path, options: ReadOptions, notes: Notes
) -> Iterator[FileBatch]:
    from ketflow_services.files.parquet import read_parquet

    if not (source.is_pipe or source.is_compressed or str(path) == "-"):
        yield from read_parquet(path, options, notes)
        return
    # Parquet keeps its index at the end, so it cannot be read as it streams.
    with tempfile.NamedTemporaryFile(prefix="ketflow-", suffix=".parquet") as copy:
        shutil.copyfileobj(source.stream, copy)
        copy.flush()
        yield from read_parquet(Path(copy.name), options, notes)
