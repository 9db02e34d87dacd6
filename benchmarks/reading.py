"""How fast the file reader is, beside polars' own reader and the csv module.

Goal: about a microsecond for a narrow row, and time and memory that do not grow faster than the
file. Polars alone is the lower bound: it checks nothing that ketflow checks.
"""

import csv
import multiprocessing
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

from benchmarks.common import argument_parser, cpu_seconds, print_table
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches


def make_table(n_rows: int, n_numbers: int, *, with_text: bool = False) -> pl.DataFrame:
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(0, 30, (n_rows, n_numbers)).round(4))
    if with_text:
        table = table.with_columns(
            city=random.choice(["Udine", "New York, NY", "São Paulo", "NA"], n_rows),
            time=pl.from_epoch(pl.int_range(n_rows) * 61).cast(pl.String),
        )
    return table.with_columns(label=random.choice(["up", "down"], n_rows))


def measure(path: Path, n_rows: int, separator: str) -> list[float]:
    def with_ketflow() -> None:
        deque(read_batches(path, ReadOptions()), maxlen=0)

    def with_polars() -> None:
        pl.read_csv(path, separator=separator, decimal_comma=separator == ";")

    def with_csv() -> None:
        with path.open(encoding="utf-8", newline="") as file:
            deque(csv.DictReader(file, delimiter=separator), maxlen=0)

    return [1e6 * cpu_seconds(job, 2) / n_rows for job in (with_ketflow, with_polars, with_csv)]


def results(path: Path, scale: int) -> Iterator[list[object]]:
    for name, table, separator in [
        ("8 numbers", make_table(10 * scale, 8), ","),
        ("8 numbers", make_table(100 * scale, 8), ","),
        ("8 numbers, decimal commas", make_table(10 * scale, 8), ";"),
        ("8 numbers, a quoted city, a time", make_table(10 * scale, 8, with_text=True), ","),
        ("500 numbers", make_table(scale // 2, 500), ","),
        ("5,000 numbers", make_table(scale // 20, 5000), ","),
    ]:
        table.write_csv(path, separator=separator, decimal_comma=separator == ";")
        ours, polars, plain = measure(path, len(table), separator)
        yield [name, f"{len(table):,}", ours, polars, plain, f"{ours / polars:.1f}x"]


def write_formats(
    folder: Path, table: pl.DataFrame, n_copies: int = 1
) -> Iterator[tuple[str, Path]]:
    """The table of numbers and a label, as each kind of file in turn."""
    names, path = table.columns[:-1], folder / "table"
    numbered = [pl.format(f"{at + 1}:{{}}", name) for at, name in enumerate(names)]
    indexed = [pl.format(f"{at} {{}}", name) for at, name in enumerate(table.columns)]
    sign = pl.col("label").replace({"up": "+1", "down": "-1"})
    attributes = "".join(f"@attribute {name} numeric\n" for name in names)
    arff = f"@relation table\n{attributes}@attribute label {{up,down}}\n@data\n"
    for name, head, line in [
        ("CSV", ",".join(table.columns) + "\n", pl.concat_str(pl.all(), separator=",")),
        ("No header, blanks", "", pl.concat_str(pl.all(), separator="  ")),
        ("ARFF", arff, pl.concat_str(pl.all(), separator=",")),
        ("ARFF, sparse", arff, "{" + pl.concat_str(indexed, separator=", ") + "}"),
        ("LIBSVM", "", pl.concat_str(sign, *numbered, separator=" ")),
        ("LIBSVM, 10^6 wide", "", pl.concat_str(sign, *_scattered(names), separator=" ")),
    ]:
        lines = table.select(line).to_series().str.join("\n").item() + "\n"
        with path.open("w") as file:
            file.writelines([head, *[lines] * n_copies])
        yield name, path
    for name, nest in [
        ("Parquet", names),
        ("Parquet, a struct", [pl.struct(names)]),
        ("Parquet, a list", [pl.concat_list(names)]),
    ]:
        pl.concat([table.lazy().select(*nest, "label")] * n_copies).sink_parquet(path)
        yield name, path


def _scattered(names: list[str]) -> Iterator[pl.Expr]:
    for at, name in enumerate(names):
        index = pl.col(name).hash() % (10**6 // len(names)) * len(names) + at + 1
        yield pl.format("{}:{}", index, name)


def write_workbook(path: Path, table: pl.DataFrame) -> tuple[str, Path]:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in chain([table.columns], table.iter_rows()):
        sheet.append(row)
    book.save(path)
    return "Excel", path


def read_all(name: str, path: Path) -> None:
    options = ReadOptions(header=False, label="9") if "No header" in name else ReadOptions()
    deque(read_batches(path, options), maxlen=0)


def formats(folder: Path, scale: int) -> Iterator[list[object]]:
    table = make_table(10 * scale, 8)
    table.write_csv(folder / "peer.csv")

    def timed(name: str, path: Path, n_rows: int) -> list[object]:
        ours = cpu_seconds(partial(read_all, name, path), 2) / n_rows
        peer = cpu_seconds(partial(read_all, "CSV", folder / "peer.csv"), 2) / len(table)
        return [name, 1e6 * ours, f"{ours / peer:.1f}x"]

    for name, path in write_formats(folder, table):
        yield timed(name, path, len(table))
    yield timed(*write_workbook(folder / "table.xlsx", table[:scale]), scale)


def peak_megabytes(name: str, path: Path) -> float:
    """Run in a new process. Linux only: `ru_maxrss` would start from the parent's size."""
    read_all(name, path)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def memory(folder: Path, scale: int) -> Iterator[list[object]]:
    piece = make_table(10 * scale, 8)

    def files(n_pieces: int) -> Iterator[tuple[str, Path]]:
        yield from write_formats(folder, piece, n_pieces)
        pl.concat([piece.lazy()] * n_pieces).sink_ndjson(folder / "table")
        yield "JSON Lines", folder / "table"
        yield write_workbook(folder / "table.xlsx", make_table(n_pieces * scale // 2, 8))

    peaks = defaultdict(list)
    for name, path in chain(files(10), files(40)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peaks[name] += [path.stat().st_size / 2**20, pool.apply(peak_megabytes, [name, path])]
    return ([name, *figures] for name, figures in peaks.items())


def main() -> None:
    scale = 2000 if argument_parser(__doc__).parse_args().quick else 10_000
    header = ["Columns", "Rows", "ketflow, us/row", "polars", "csv.DictReader", "ketflow / polars"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, results(Path(folder, "table.csv"), scale))
        print_table(["Format", "us/row", "Against CSV"], formats(Path(folder), scale))
        header = ["Format", "File, MiB", "Peak, MiB", "4 times the rows: file", "Peak"]
        print_table(header, memory(Path(folder), scale))


if __name__ == "__main__":
    main()
