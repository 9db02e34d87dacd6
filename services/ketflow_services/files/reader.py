"""Opens whatever file the user names, and reads it in batches."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ketflow.errors import InputError
from ketflow_services.files.batches import FileBatch
from ketflow_services.files.chunks import CHUNK_BYTES, ChunkReader, LineChunk, open_chunks
from ketflow_services.files.detection import detect
from ketflow_services.files.json_lines import read_json_lines
from ketflow_services.files.notes import Notes, name_of
from ketflow_services.files.read_options import ReadOptions

_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel workbook; save it as .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in with zstdcat",
    b"\xfd7zXZ": "compressed with xz; pipe it in with xzcat",
    b"BZh91AY": "compressed with bzip2; pipe it in with bzcat",
}


def read_batches(
    path: Path, options: ReadOptions, *, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[FileBatch]:
    """The rows of a file in any format, gzipped or not, or of standard input (`-`).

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
        from ketflow_services.files.parquet import read_parquet

        with _on_disk(source, path) as copy:
            yield from read_parquet(copy, options, notes)
    elif source.starts_with(b"PK\x03\x04"):
        from ketflow_services.files.excel import read_excel

        with _on_disk(source, path) as copy:
            yield from read_excel(copy, options, notes)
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
    kind, chunks = detect(source.chunks(), path)
    if kind == "json_lines":
        source.cuts_long_lines = True
        return read_json_lines(chunks, options, notes)
    # The other readers import polars, which is slow.
    if kind == "arff":
        from ketflow_services.files.arff.reader import read_arff

        return read_arff(chunks, options, notes)
    if kind == "libsvm":
        from ketflow_services.files.libsvm import read_libsvm

        return read_libsvm(chunks, options, notes)
    from ketflow_services.files.delimited import read_delimited

    again = None if source.is_pipe or str(path) == "-" else partial(_chunks_of, path)
    return read_delimited(chunks, options, notes, again)


def _chunks_of(path: Path) -> Iterator[LineChunk]:
    """For a search ahead, which ends at any damage. The reader reports that when it gets there."""
    with suppress(*_GZIP_ERRORS), open_chunks(path) as source:
        yield from source.chunks()


@contextmanager
def _on_disk(source: ChunkReader, path: Path) -> Iterator[Path]:
    """For the formats that keep their index at the end, and so cannot be read as they stream."""
    if not (source.is_pipe or source.is_compressed or str(path) == "-"):
        yield path
        return
    # Windows cannot open a NamedTemporaryFile a second time.
    with tempfile.TemporaryDirectory(prefix="ketflow-", ignore_cleanup_errors=True) as folder:
        with (copy := Path(folder, "input")).open("wb") as file:
            shutil.copyfileobj(source.stream, file)
        yield copy
