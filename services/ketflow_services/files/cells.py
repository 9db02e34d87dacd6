"""Reads the text of feature cells as numbers, missing values or text, all columns at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.data.values import CODE, MISSING, TRUTHS
from ketflow_services.classifier.names import quoted
from ketflow_services.files.numbers import read_numbers, split_units

NUMBER_END = "\v"
"""Follows each typed number of a sheet that is written as text. It is stripped as any blank is."""


@dataclass
class Cells:
    """Cells in column order, each read with a decimal point and with a comma, or else NaN."""

    names: list[str]
    lines: Sequence[int]
    text: pl.Series
    is_missing: Bools
    with_point: Doubles
    with_comma: Doubles
    units: dict[int, str]
    """By cell, for those that have one."""

    def grid(self, values: Bools) -> Bools:
        """(columns, rows)"""
        return values.reshape(len(self.names), -1)

    def keep_typed_numbers(self, columns: list[pl.Series]) -> None:
        """They are the same under either decimal mark, and so say nothing of the file's."""
        is_typed = pl.concat(columns).str.ends_with(NUMBER_END).fill_null(False).to_numpy()
        self.with_comma[is_typed] = self.with_point[is_typed]

    def keep_as_text(self, columns: list[int]) -> None:
        """These are then read as an event's text is, with no units or thousands."""
        n_rows = len(self.lines)
        for column in columns:
            cells = slice(column * n_rows, (column + 1) * n_rows)
            self.with_point[cells] = self.with_comma[cells] = np.nan
        if columns:
            self.units = {
                at: unit for at, unit in self.units.items() if at // n_rows not in columns
            }

    def first(self, mask: Bools) -> tuple[int, str] | None:
        """The earliest row with such a cell, and the cell's description."""
        if not mask.any():
            return None
        row = int(self.grid(mask).any(axis=0).argmax())
        return row, self.describe(int(self.grid(mask)[:, row].argmax()), row)

    def describe(self, column: int, row: int) -> str:
        text = quoted(self.text[column * len(self.lines) + row])
        return f"{text} (line {self.lines[row]}, column {quoted(self.names[column])})"


def read_cells(columns: list[pl.Series], lines: Sequence[int], *, point_is_decimal: bool) -> Cells:
    """Where the point is known to be the decimal mark, plain numbers need no second reading."""
    text = pl.concat(columns, rechunk=True).fill_null("").str.strip_chars()
    plain = text.cast(pl.Float64, strict=False)
    is_cast = plain.is_not_null().to_numpy()
    is_plain = is_cast.copy()
    is_plain[is_cast] = ~text.filter(is_cast).str.contains(f"^{CODE}$").to_numpy()
    with_point = np.where(is_plain, plain.to_numpy(), np.nan)
    is_missing = is_plain & ~np.isfinite(with_point)
    with_point[is_missing] = np.nan
    names = [column.name for column in columns]
    cells = Cells(names, lines, text, is_missing, with_point, with_point.copy(), {})

    if not point_is_decimal:
        at = np.flatnonzero(is_plain)
        at = at[text.gather(at).str.contains(".", literal=True).to_numpy()]
        cells.with_comma[at] = read_numbers(text.gather(at), ",")
    at = np.flatnonzero(~is_cast)
    for step in (_read_digits, _read_words):
        if len(at):
            at = at[~step(cells, at, text.gather(at))]
    if len(at):
        _read_units(cells, at, text.gather(at))
    return cells


def _read_digits(cells: Cells, at: Ints, text: pl.Series) -> Bools:
    with_point, with_comma = read_numbers(text, "."), read_numbers(text, ",")
    cells.with_point[at], cells.with_comma[at] = with_point, with_comma
    return ~(np.isnan(with_point) & np.isnan(with_comma))


def _read_words(cells: Cells, at: Ints, text: pl.Series) -> Bools:
    folded = text.str.to_lowercase()
    found: Bools = folded.is_in(MISSING).to_numpy()
    cells.is_missing[at[found]] = True
    for word, value in TRUTHS.items():
        is_word = (folded == word).to_numpy()
        cells.with_point[at[is_word]] = cells.with_comma[at[is_word]] = value
        found = found | is_word
    return found


def _read_units(cells: Cells, at: Ints, text: pl.Series) -> None:
    rows, digits, units = split_units(text)
    at = at[rows.to_numpy()]
    _read_digits(cells, at, digits)
    cells.units = {cell: unit for cell, unit in zip(at.tolist(), units, strict=True) if unit}
