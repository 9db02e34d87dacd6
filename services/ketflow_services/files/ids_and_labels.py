"""Labels and ids of a table's rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ketflow.data.values import MISSING_SPELLINGS, Label, class_key, read_label
from ketflow.errors import InputError
from ketflow_services.classifier.events import MAX_ID_LENGTH
from ketflow_services.files.cells import SPREADSHEET_ERRORS
from ketflow_services.files.columns import tidy
from ketflow_services.files.notes import Notes

# "none" and "-" name real classes: no fault, or the negative one.
_NO_LABEL = (MISSING_SPELLINGS | SPREADSHEET_ERRORS) - {"none", "-"}
_WHOLE_WITH_COMMA = re.compile(r"[+-]?\d+,0{1,2}")


class Keys(NamedTuple):
    """Of the rows before the first bad id or label, and what is wrong with that."""

    ids: list[str | int]
    labels: list[Label | None]
    error: InputError | None


class KeyReader:
    """Reads the id and label columns, batch after batch."""

    def __init__(self, notes: Notes, *, is_typed: bool) -> None:
        self._notes, self._is_typed = notes, is_typed
        self._n_read = 0

    def read(self, ids: pl.Series | None, labels: pl.Series | None, lines: Sequence[int]) -> Keys:
        faults: list[tuple[int, str]] = []
        row_ids = self._read_ids(ids, len(lines), faults)
        row_labels: list[Label | None] = (
            [None] * len(lines) if labels is None else self._read_labels(labels, faults)
        )
        self._n_read += len(lines)
        if not faults:
            return Keys(row_ids, row_labels, None)
        row, reason = min(faults)
        error = InputError(f"{'row' if self._is_typed else 'line'} {lines[row]}: {reason}")
        return Keys(row_ids[:row], row_labels[:row], error)

    def _read_ids(
        self, column: pl.Series | None, n_rows: int, faults: list[tuple[int, str]]
    ) -> list[str | int]:
        """Whole numbers stay numbers only where the file gives them that type."""
        if column is None:
            return list(range(self._n_read, self._n_read + n_rows))
        if not column.dtype.is_integer():
            column = column.cast(pl.String).str.strip_chars().replace("", None)
            for row in (column.str.len_chars() > MAX_ID_LENGTH).arg_true().head(1):
                faults.append((row, f"an id is over the limit of {MAX_ID_LENGTH} characters"))
        ids = column.to_list()
        if column.has_nulls():
            return [at if each is None else each for at, each in enumerate(ids, self._n_read)]
        return ids

    def _read_labels(self, column: pl.Series, faults: list[tuple[int, str]]) -> list[Label | None]:
        cells = column.to_list()
        meanings: dict[object, Label | None] = {}
        for cell in dict.fromkeys(cells):
            try:
                meanings[cell] = read_label(self._meaning(cell))
            except InputError as reason:
                faults.append((cells.index(cell), str(reason)))
                break
        self._notes.compare_labels(meanings.values())
        return list(map(meanings.get, cells))

    def _meaning(self, cell: object) -> object:
        """Text has no JSON type, so 1, 1.0 and 1. are the number 1, and TRUE is true."""
        if self._is_typed or not isinstance(cell, str):
            return cell
        text = tidy(cell)
        if text.lower() in _NO_LABEL:
            return None
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        key = class_key(text.replace(",", ".") if _WHOLE_WITH_COMMA.fullmatch(text) else text)
        if isinstance(key, str) or abs(key) > 2**53:
            return text
        return int(key) if key == int(key) else key
