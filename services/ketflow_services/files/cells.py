"""Reads the text of feature cells as numbers, missing values or text, all columns at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from ketflow.arrays import Doubles
from ketflow.data.values import MISSING_SPELLINGS
from ketflow_services.files.notes import quoted
from ketflow_services.files.numbers import COULD_BE_A_NUMBER, read_number

Mask = npt.NDArray[np.bool_]

SPREADSHEET_ERRORS = frozenset({"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "\\n"})
CODE = r"^[+-]?0[0-9]+$"
"""A leading zero marks a code, such as a postcode, here as in an event."""

_MISSING = sorted(MISSING_SPELLINGS | SPREADSHEET_ERRORS | {".", "--", "\u2013", "\u2014"})
_DATE = r"^\d+(?:[-/]\d+[-/]\d+|\.\d\d?\.\d+|[- ]\p{L}{3,}[- ]\d+)"
_COULD_BE_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass
class Cells:
    """One column after another. A reading is NaN where the cell is no number under that mark."""

    names: list[str]
    lines: Sequence[int]
    text: pl.Series
    is_missing: Mask
    with_point: Doubles
    with_comma: Doubles
    units: dict[int, str]
    """By cell, for those that have one."""

    def grid(self, values: Mask) -> Mask:
        """(columns, rows)"""
        return values.reshape(len(self.names), -1)

    def first(self, mask: Mask) -> tuple[int, str] | None:
        """The earliest row with such a cell, and words that lead the user to it."""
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
    is_code = text.str.contains(CODE).to_numpy()
    is_plain = plain.is_not_null().to_numpy() & ~is_code
    with_point = np.where(is_plain, plain.to_numpy(), np.nan)
    is_missing = is_plain & ~np.isfinite(with_point)
    with_point[is_missing] = np.nan
    names = [column.name for column in columns]
    cells = Cells(names, lines, text, is_missing, with_point, with_point.copy(), {})

    if not point_is_decimal:
        at = np.flatnonzero(is_plain & text.str.contains(".", literal=True).to_numpy())
        cells.with_comma[at] = _as_thousands(text.gather(at), ".")
    at = np.flatnonzero(~(is_plain | is_code))
    for step in (_read_decimal_commas, _read_words, _read_decorated_numbers):
        if len(at):
            at = at[~step(cells, at, text.gather(at))]
    return cells


def _read_decimal_commas(cells: Cells, at: npt.NDArray[np.intp], text: pl.Series) -> Mask:
    found = text.str.contains(r"^[+-]?[0-9]+,[0-9]+$").to_numpy()
    at, text = at[found], text.filter(found)
    cells.with_comma[at] = text.str.replace(",", ".", literal=True).cast(pl.Float64).to_numpy()
    cells.with_point[at] = _as_thousands(text, ",")
    return found


def _read_words(cells: Cells, at: npt.NDArray[np.intp], text: pl.Series) -> Mask:
    folded = text.str.to_lowercase()
    missing = folded.is_in(_MISSING).to_numpy()
    true, false = (folded == "true").to_numpy(), (folded == "false").to_numpy()
    cells.is_missing[at[missing]] = True
    for reading in (cells.with_point, cells.with_comma):
        reading[at[true]], reading[at[false]] = 1.0, 0.0
    found: Mask = missing | true | false
    return found


def _read_decorated_numbers(cells: Cells, at: npt.NDArray[np.intp], text: pl.Series) -> Mask:
    found = (text.str.contains(COULD_BE_A_NUMBER) & ~text.str.contains(_DATE)).to_numpy()
    if found.any():
        at = at[found]
        with_point, with_comma, units = zip(*map(read_number, text.filter(found)), strict=True)
        cells.with_point[at], cells.with_comma[at] = with_point, with_comma
        cells.units = {cell: unit for cell, unit in zip(at.tolist(), units, strict=True) if unit}
    return found


def _as_thousands(text: pl.Series, mark: str) -> Doubles:
    """The other reading of a number with one mark in it: 1,234 as 1234, but 12,5 as NaN."""
    fits = text.str.contains(_COULD_BE_THOUSANDS).to_numpy()
    values = np.full(len(text), np.nan)
    values[fits] = text.filter(fits).str.replace(mark, "", literal=True).cast(pl.Float64).to_numpy()
    return values
