"""Rows that list only their values that are not zero, as in LIBSVM and sparse ARFF."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from ketflow.arrays import Ints
from ketflow_services.classifier.events import Features
from ketflow_services.files.lines import refuse

MAX_FILLED = 256
"""Up to this many columns, zeros are written out, so that the rows are those of a dense table.

In a wider file they stay absent, which the classifier takes for 0 in a column that mostly is.
"""
_MAX_LISTED = 7900
"""With the zeros that are filled in, a row then stays under the limit on features."""


def check_indices(rows: Ints, indices: Ints, line_numbers: Ints) -> None:
    """`rows` has the row of each index, in order."""
    sizes = np.bincount(rows)
    limit = f"values; the limit for a sparse row is {_MAX_LISTED}"
    refuse(sizes > _MAX_LISTED, line_numbers, lambda at: f"has {sizes[at]} {limit}")
    if ((np.diff(indices) <= 0) & (np.diff(rows) == 0)).any():
        is_repeated = pl.DataFrame({"row": rows, "index": indices}).is_duplicated().to_numpy()
        refuse(is_repeated, line_numbers[rows], lambda at: f"has index {indices[at]} twice")


def with_cells(
    filled: pl.DataFrame, n_rows: int, rows: Ints, cells: Iterable[tuple[str, Any]]
) -> Features:
    """The filled columns and the other cells. `rows` has the row of each cell, in order."""
    if filled.width and not len(rows):
        return filled
    cells, found = iter(cells), filled.to_dicts() if filled.width else [{} for _ in range(n_rows)]
    for row, size in zip(found, np.bincount(rows).tolist(), strict=False):
        row.update(islice(cells, size))
    return found
