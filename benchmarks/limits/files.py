"""Limits on tables and other files."""

import json
import zipfile
import zlib
from io import BytesIO
from pathlib import Path

import fastavro
import numpy as np
import openpyxl

from benchmarks.limits.events import record
from benchmarks.limits.limit import MIB, Command, Limit, run_file

_ROWS = "".join(f"{at % 10},{'ab'[at % 2]}\n" for at in range(400))
_SYNC = bytes(16)


def long_line(folder: Path, size: int) -> Command:
    line = ("some words " * (size // 11 + 1))[: size - 2]
    return run_file(folder, f"x,label\n{_ROWS}{line},a\n{_ROWS}")


def wide_table(folder: Path, size: int) -> Command:
    rows = np.random.default_rng(0).normal(size=(400, size)).round(2).tolist()
    header = ",".join([*map("c{}".format, range(size)), "label"])
    lines = (",".join(map(str, [*row, at % 2])) for at, row in enumerate(rows))
    return run_file(folder, "\n".join([header, *lines]))


def sparse_rows(folder: Path, size: int) -> Command:
    rows = (" ".join(f"{at + each + 1}:1.5" for each in range(size)) for at in range(400))
    return run_file(folder, "".join(f"{at % 2} {row}\n" for at, row in enumerate(rows)))


def long_arff_header(folder: Path, size: int) -> Command:
    """A million attributes, as a bag of words has, and sparse rows."""
    lines = ["@relation r", *(f"@attribute word_{at:08} numeric" for at in range(10**6))]
    lines += ["@attribute label {a,b}"]
    lines[0] += "r" * (size - sum(map(len, lines)))
    rows = (f"{{{at} 1, 1000000 {'ab'[at % 2]}}}" for at in range(400))
    return run_file(folder, "\n".join([*lines, "@data", *rows]))


def inflating_workbook(folder: Path, size: int) -> Command:
    """Blanks after the sheet's XML make it unpack to this size."""
    book = openpyxl.Workbook()
    for row in [["x", "label"], *([at, at % 2] for at in range(400))]:
        book.active.append(row)
    book.save(plain := BytesIO())
    source, padded = zipfile.ZipFile(plain), BytesIO()
    blanks = b" " * (size - sum(each.file_size for each in source.infolist()))
    with zipfile.ZipFile(padded, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name) + blanks * name.endswith("sheet1.xml"))
    return run_file(folder, padded.getvalue())


def many_avro_types(folder: Path, size: int) -> Command:
    """Records of 100 types each, and numbers to make up the count."""
    n_records, n_numbers = divmod(size - 1, 100)
    hundred = {f"n{at}": "int" for at in range(99)}
    fields = {f"r{at}": record(f"R{at}", hundred) for at in range(n_records)}
    schema = record("Top", fields | {f"n{at}": "int" for at in range(n_numbers)})
    return run_file(folder, avro_header(schema))


def large_avro_block(folder: Path, size: int) -> Command:
    """400 records, of which the last has the text that makes up the size."""
    schema = record("R", {"x": "int", "label": "int", "note": "string"})
    block = BytesIO()
    for at in range(400):
        # The two numbers take a byte each, and the text's length three.
        note = "n" * ((size - block.tell()) // (400 - at) - 5)
        fastavro.schemaless_writer(block, schema, {"x": at % 10, "label": at % 2, "note": note})
    data = zlib.compress(block.getvalue(), 1, -zlib.MAX_WBITS)
    content = avro_header(schema) + avro("long", 400) + avro("bytes", data) + _SYNC
    return run_file(folder, content, "--ignore", "note")


def avro_header(schema: object) -> bytes:
    metadata = {"avro.schema": json.dumps(schema).encode(), "avro.codec": b"deflate"}
    return b"Obj\x01" + avro({"type": "map", "values": "bytes"}, metadata) + _SYNC


def avro(schema: object, value: object) -> bytes:
    fastavro.schemaless_writer(data := BytesIO(), schema, value)
    return data.getvalue()


LIMITS = [
    Limit("Bytes of a line", 16 * MIB, long_line, "over the limit of 16 MiB"),
    Limit("Columns of features", 8192, wide_table, "8,?192"),
    Limit(
        "Length of a column's name",
        1024,
        lambda folder, size: run_file(folder, f"{'n' * size},label\n{_ROWS}"),
        "1,?024",
    ),
    Limit("Values in a sparse row", 7900, sparse_rows, "limit for a sparse row"),
    Limit(
        "Lines above the header",
        100,
        lambda folder, size: run_file(folder, "Title\n" * size + f"x,label\n{_ROWS}"),
        "error: .*header",
    ),
    Limit("Bytes of an ARFF header", 32 * MIB, long_arff_header, "over the limit of 32 MiB"),
    Limit("Bytes of a small workbook, unpacked", 16 * MIB, inflating_workbook, "unpacks to"),
    Limit("Types in an Avro schema", 200_000, many_avro_types, "200,000 parts"),
    Limit("Bytes of an Avro block", 256 * MIB, large_avro_block, "over the limit of 256 MiB"),
]
