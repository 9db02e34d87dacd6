"""Labels and ids of a table's rows."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from ketflow.data.values import MISSING_SPELLINGS, Label, class_key, read_label
from ketflow.errors import InputError
from ketflow_services.classifier.files.cells import SPREADSHEET_ERRORS
from ketflow_services.classifier.files.columns import tidy
from ketflow_services.classifier.files.notes import Notes, quoted

# "none" and "-" name real classes: no fault, or the negative one.
_NO_LABEL = (MISSING_SPELLINGS | SPREADSHEET_ERRORS) - {"none", "-"}
_WHOLE_WITH_COMMA = re.compile(r"[+-]?\d+,0{1,2}")
_MAX_REMEMBERED = 4096


def read_ids(column: pl.Series | None, first: int, n_rows: int) -> list[str | int]:
    """Whole numbers stay numbers only where the file gives them that type."""
    if column is None:
        return list(range(first, first + n_rows))
    if not column.dtype.is_integer():
        column = column.cast(pl.String).str.strip_chars().replace("", None)
    ids = column.to_list()
    if column.has_nulls():
        return [at if row_id is None else row_id for at, row_id in enumerate(ids, first)]
    return ids


class LabelReader:
    """Reads a label column, and notes spellings that are probably meant as one class."""

    def __init__(self, notes: Notes, *, is_typed: bool) -> None:
        self._notes, self._is_typed = notes, is_typed
        self._spellings: dict[str, str] = {}

    def read(
        self, column: pl.Series | None, lines: Sequence[int]
    ) -> tuple[list[Label | None], InputError | None]:
        """The labels up to the first bad one, and what is wrong with that."""
        if column is None:
            return [None] * len(lines), None
        cells = column.to_list()
        meanings: dict[object, Label | None] = {}
        for cell in dict.fromkeys(cells):
            try:
                meanings[cell] = label = read_label(self._meaning(cell))
            except InputError as reason:
                row = cells.index(cell)
                error = InputError(f"{'row' if self._is_typed else 'line'} {lines[row]}: {reason}")
                return [meanings[cell] for cell in cells[:row]], error
            if isinstance(label, str):
                self._compare(label)
        return list(map(meanings.__getitem__, cells)), None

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

    def _compare(self, label: str) -> None:
        loose = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        # Single letters are classes of their own in either case.
        if len(loose) > 1 and len(self._spellings) < _MAX_REMEMBERED:
            other = self._spellings.setdefault(loose, label)
            if other != label:
                self._notes.add(
                    ("label", loose),
                    f"labels {quoted(other)} and {quoted(label)} are read as two classes; "
                    "spell them alike if they are one",
                )
