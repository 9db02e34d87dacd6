"""How fast the file reader is, beside polars' own reader and the csv module.

Goal: about a microsecond for a narrow row, and time and memory that do not grow faster than the
file. Polars alone is the floor: it trusts the file, and checks nothing that ketflow checks.
"""

import csv
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import argument_parser, cpu_seconds, print_table
from ketflow_services.classifier.files.options import ReadOptions
from ketflow_services.classifier.files.reader import read_batches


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


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    header = ["Columns", "Rows", "ketflow, us/row", "polars", "csv.DictReader", "ketflow / polars"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, results(Path(folder, "table.csv"), 2000 if arguments.quick else 10_000))


if __name__ == "__main__":
    main()
