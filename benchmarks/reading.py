"""How fast the file reader is, beside polars' own reader and the csv module.

Goal: about a microsecond for a narrow row, and time and memory that do not grow faster than the
file. Polars alone is the lower bound: it checks nothing that ketflow checks.
"""

import csv
import multiprocessing
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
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


def peak_megabytes(path: Path) -> float:
    """Run in a new process. Linux only: `ru_maxrss` would start from the parent's size."""
    deque(read_batches(path, ReadOptions()), maxlen=0)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def memory(folder: Path, scale: int) -> Iterator[list[object]]:
    piece = make_table(10 * scale, 8)
    for kind in ("csv", "ndjson", "parquet"):
        for n_pieces in (10, 100):
            path = folder / f"table.{kind}"
            getattr(pl.concat([piece.lazy()] * n_pieces), f"sink_{kind}")(path)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak = pool.apply(peak_megabytes, [path])
            yield [kind, f"{len(piece) * n_pieces:,}", path.stat().st_size / 2**20, peak]
            path.unlink()


def main() -> None:
    scale = 2000 if argument_parser(__doc__).parse_args().quick else 10_000
    header = ["Columns", "Rows", "ketflow, us/row", "polars", "csv.DictReader", "ketflow / polars"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, results(Path(folder, "table.csv"), scale))
        print_table(
            ["Format", "Rows", "File, MiB", "Peak memory, MiB"], memory(Path(folder), scale)
        )


if __name__ == "__main__":
    main()
