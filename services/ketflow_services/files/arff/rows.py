"""Finds the values and the weight of each row under @data, whether it is dense or sparse."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Ints
from ketflow.data.weights import MAX_WEIGHT
from ketflow_services.classifier.names import quoted
from ketflow_services.files.arff.tokens import tokenize, values_of
from ketflow_services.files.lines import Lines, refuse
from ketflow_services.files.sparse import check_indices


class Values(NamedTuple):
    """Every value that some rows spell out, in order."""

    text: pl.Series
    """Null where it is missing."""
    rows: Ints
    attributes: Ints
    lines: Ints
    """By row, as the weights are."""
    weights: list[float] | None


def split_rows(lines: Lines, width: int) -> Values:
    lists, numbers = tokenize(lines), lines.numbers
    sizes = lists.list.len().to_numpy().astype(np.int64)
    refuse(sizes == 0, numbers, lambda _: "has only commas; write a missing value as ?")
    tokens, ends = lists.explode(), sizes.cumsum()
    opens, closes = (tokens == "{").to_numpy(), (tokens == "}").to_numpy()
    starts = ends - sizes
    has_weight = (sizes > 3) & opens[np.maximum(ends - 3, 0)] & closes[ends - 1]
    weights = _weights(tokens.gather(ends[has_weight] - 2), has_weight, numbers)
    ends, is_sparse = ends - 3 * has_weight, opens[starts]
    sizes = ends - starts - 2 * is_sparse
    refuse(
        is_sparse & (~closes[ends - 1] | (sizes % 2 == 1)),
        numbers,
        lambda _: "is not a sparse row such as {0 1.5, 3 yes}",
    )
    refuse(
        ~is_sparse & (sizes != width),
        numbers,
        lambda at: (
            f"has {sizes[at]} value{'s' * int(sizes[at] > 1)} for {width} attributes; write a "
            "missing value as ?, and put quotes around one that holds a blank or a comma"
        ),
    )

    counts = sizes >> is_sparse
    rows = np.repeat(np.arange(len(lines)), counts)
    attributes = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    is_listed = is_sparse[rows]
    at = starts[rows] + attributes + is_listed * (attributes + 2)
    if is_listed.any():
        written, listing = tokens.gather(at[is_listed] - 1), rows[is_listed]
        indices = written.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
        refuse(
            (indices < 0) | (indices >= width),
            numbers[listing],
            lambda at: f"has the index {quoted(written[at])}; the attributes are 0 to {width - 1}",
        )
        check_indices(listing, indices, numbers)
        attributes[is_listed] = indices
    refuse((opens | closes)[at], numbers[rows], lambda _: "has a brace in place of a value")
    return Values(values_of(tokens.gather(at)), rows, attributes, numbers, weights)


def _weights(written: pl.Series, has_weight: Bools, numbers: Ints) -> list[float] | None:
    if written.is_empty():
        return None
    found = written.cast(pl.Float64, strict=False).to_numpy()
    refuse(
        ~((found >= 0) & (found <= MAX_WEIGHT)),
        numbers[has_weight],
        lambda at: f"has the weight {quoted(written[at])}, not a number from 0 to {MAX_WEIGHT:g}",
    )
    weights = np.ones(len(numbers))
    weights[has_weight] = found
    return list(weights.tolist())
