"""Turns cells into feature columns, and notes text that may have been meant as a number."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Doubles
from ketflow.data.times import read_time
from ketflow.data.values import CODE
from ketflow_services.classifier.names import quoted
from ketflow_services.files.cells import Cells
from ketflow_services.files.notes import NEARLY_A_NUMBER, Notes
from ketflow_services.files.numbers import count_wordy


class FeatureBuilder:
    """Remembers what each column has held, so that the result is the same however rows arrive."""

    def __init__(self, n_columns: int, types: Mapping[int, str], notes: Notes) -> None:
        self._notes, self._types = notes, types
        self._has_value = np.zeros(n_columns, bool)
        self._n_numbers, self._n_texts, self._n_wordy = np.zeros((3, n_columns), int)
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
        self._n_numbers += (~np.isnan(numbers)).sum(axis=1)
        self._n_texts += (n_texts := is_text.sum(axis=1))
        columns = [pl.Series(name, row) for name, row in zip(cells.names, numbers, strict=True)]
        for at in np.flatnonzero(n_texts).tolist():
            text = cells.text.slice(at * len(cells.lines), n_rows).str.normalize("NFC")
            spelled_out = columns[at].fill_nan(None).cast(pl.String)
            columns[at] = text.zip_with(pl.Series(is_text[at]), spelled_out).alias(cells.names[at])
            if not self._is_noted[at]:
                self._look_at_text(cells, at, text, is_text[at])
        for at, message in self._first_text.items():
            if self._n_numbers[at]:
                self._note(at, message)
        return pl.DataFrame(columns)

    def _look_at_text(self, cells: Cells, column: int, text: pl.Series, is_text: Bools) -> None:
        if column in self._types:  # declared a number, so 007 is 7
            is_text = is_text & ~text.str.contains(f"^{CODE}$").to_numpy()
        else:
            self._n_wordy[column] += count_wordy(text.filter(is_text))
        if column not in self._first_text and is_text.any():
            row = int(is_text.argmax())
            fate = self._fate(column, text[row])
            self._first_text[column] = (
                f"{cells.describe(column, row)} is text among numbers, and {fate}"
            )
        suspects = text.str.contains(NEARLY_A_NUMBER).to_numpy() & is_text
        if suspects.any():
            row = int(suspects.argmax())
            fate = self._fate(column, text[row])
            if re.fullmatch(CODE, text[row]):
                reason = "has a leading zero, so it is read as a code"
            elif unit := self._units.get(column):
                reason = f"is not in the column's unit, {quoted(unit)}, so it {fate}"
            else:
                reason = f"is not a plain number, so it {fate}"
            self._note(column, f"{cells.describe(column, row)} {reason}")

    def _fate(self, column: int, text: str) -> str:
        if column in self._types:
            return "counts as missing"
        return "is read as a time" if read_time(text) else "is read as a category"

    def _note(self, column: int, message: str) -> None:
        is_mostly_words = (
            2 * self._n_wordy[column] > self._n_numbers[column] + self._n_texts[column]
        )
        if not (self._is_noted[column] or is_mostly_words):
            self._is_noted[column] = True
            self._notes.add(column, message)
