"""Turns cells into feature columns, and notes text that may have been meant as a number."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Doubles
from ketflow.data.values import CODE
from ketflow_services.files.cells import Cells
from ketflow_services.files.notes import NEARLY_A_NUMBER, Notes, quoted


class FeatureBuilder:
    """Remembers what each column has held, so that the result is the same however rows arrive."""

    def __init__(self, n_columns: int, types: Mapping[int, str], notes: Notes) -> None:
        self._notes, self._types = notes, types
        self._has_value = np.zeros(n_columns, bool)
        self._has_number = np.zeros(n_columns, bool)
        self._is_noted = np.zeros(n_columns, bool)
        self._is_noted[[at for at, kind in types.items() if kind != "number"]] = True
        self._units: dict[int, str] = {}
        self._first_text: dict[int, str] = {}

    def keep_one_unit(self, cells: Cells) -> None:
        """A column's unit is that of its first value. With any other, a number stays text."""
        present, n_rows = cells.grid(~cells.is_missing), len(cells.lines)
        has_value = present.any(axis=1)
        if cells.units:
            for column in np.flatnonzero(has_value & ~self._has_value).tolist():
                first = column * n_rows + int(present[column].argmax())
                self._units[column] = cells.units.get(first, "")
            others = [
                at for at, unit in cells.units.items() if unit != self._units.get(at // n_rows)
            ]
            cells.with_point[others] = cells.with_comma[others] = np.nan
        self._has_value |= has_value

    def build(self, cells: Cells, values: Doubles, n_rows: int) -> pl.DataFrame:
        """The first `n_rows` rows, given each cell's value under the file's decimal mark."""
        is_text = cells.grid(np.isnan(values) & ~cells.is_missing)[:, :n_rows]
        numbers = values.reshape(len(cells.names), -1)[:, :n_rows]
        self._has_number |= ~np.isnan(numbers).all(axis=1)
        columns = [pl.Series(name, row) for name, row in zip(cells.names, numbers, strict=True)]
        for at in np.flatnonzero(is_text.any(axis=1)).tolist():
            text = cells.text.slice(at * len(cells.lines), n_rows).str.normalize("NFC")
            spelled_out = columns[at].fill_nan(None).cast(pl.String)
            columns[at] = text.zip_with(pl.Series(is_text[at]), spelled_out).alias(cells.names[at])
            if not self._is_noted[at]:
                self._look_at_text(cells, at, text, is_text[at])
        for at, where in self._first_text.items():
            if self._has_number[at] and not self._is_noted[at]:
                self._note(at, f"{where} is text among numbers, and {self._fate(at)}")
        return pl.DataFrame(columns)

    def _look_at_text(self, cells: Cells, column: int, text: pl.Series, is_text: Bools) -> None:
        if column in self._types:  # declared a number, so 007 is 7
            is_text = is_text & ~text.str.contains(f"^{CODE}$").to_numpy()
            if not is_text.any():
                return
        self._first_text.setdefault(column, cells.describe(column, int(is_text.argmax())))
        suspects = text.str.contains(NEARLY_A_NUMBER).to_numpy() & is_text
        if suspects.any():
            row = int(suspects.argmax())
            if re.fullmatch(CODE, text[row]):
                reason = "has a leading zero, so it is read as a code"
            elif unit := self._units.get(column):
                reason = f"is not in the column's unit, {quoted(unit)}, so it {self._fate(column)}"
            else:
                reason = f"is not a plain number, so it {self._fate(column)}"
            self._note(column, f"{cells.describe(column, row)} {reason}")

    def _fate(self, column: int) -> str:
        return "counts as missing" if column in self._types else "is read as a category"

    def _note(self, column: int, message: str) -> None:
        self._is_noted[column] = True
        self._notes.add(column, message)
