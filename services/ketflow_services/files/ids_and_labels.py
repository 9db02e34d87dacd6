"""Ids and labels of a table's rows."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from ketflow.data.values import (
    CODE,
    MISSING_OR_CLASS,
    NO_LABEL,
    TRUTHS,
    Label,
    class_key,
    read_label,
)
from ketflow.errors import InputError
from ketflow_services.classifier.events import MAX_ID_LENGTH, Features
from ketflow_services.classifier.names import quoted, tidy
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions

_CHOOSE = "pass --na-label class or --na-label missing"


class IdLabelReader:
    """Reads the id and label columns, batch after batch. Parquet's are typed, and CSV's are not."""

    def __init__(
        self, options: ReadOptions, notes: Notes, *, is_typed: bool, has_nulls: bool = False
    ) -> None:
        """`has_nulls` says that text such as `null` is a class, although the cells are untyped."""
        self._notes, self._is_typed = notes, is_typed
        self._has_nulls = is_typed or has_nulls
        self._na_label = options.na_label or ("class" if self._has_nulls else None)
        self._n_read = 0
        # The first label like NA and the first class in text, each with its line.
        self._na = self._text = ""
        self._has_number = False

    def batch(
        self,
        features: Features,
        ids: pl.Series | None,
        labels: pl.Series | None,
        lines: Sequence[int],
        **more: Any,
    ) -> Iterator[TableBatch]:
        """Yield the rows before the first bad one, and then raise what is wrong with that."""
        row_ids, row_labels, error = self.read(ids, labels, lines)
        if row_ids:
            yield TableBatch(features, row_ids, row_labels, lines, **more).slice(0, len(row_ids))
        if error:
            raise error

    def read(
        self, ids: pl.Series | None, labels: pl.Series | None, lines: Sequence[int]
    ) -> tuple[list[str | int], list[Label | None], InputError | None]:
        """The ids and labels of the rows before the first bad one, and what is wrong with that."""
        faults: list[tuple[int, str]] = []
        row_ids = self._read_ids(ids, len(lines), faults)
        row_labels: list[Label | None] = (
            [None] * len(lines) if labels is None else self._read_labels(labels, lines, faults)
        )
        self._n_read += len(lines)
        if not faults:
            return row_ids, row_labels, None
        row, reason = min(faults)
        error = InputError(f"{'row' if self._is_typed else 'line'} {lines[row]}: {reason}")
        return row_ids[:row], row_labels[:row], error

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

    def _read_labels(
        self, column: pl.Series, lines: Sequence[int], faults: list[tuple[int, str]]
    ) -> list[Label | None]:
        cells = column.to_list()
        meanings: dict[object, Label | None] = {}
        for row in column.arg_unique().sort():
            try:
                meanings[cells[row]] = self._read_label(cells[row], lines[row])
            except InputError as reason:
                faults.append((row, str(reason)))
                break
        self._notes.compare_labels(meanings.values())
        return list(map(meanings.get, cells))

    def _read_label(self, cell: object, line: int) -> Label | None:
        """NA is missing among numbers and booleans. Beside a class in text, the user must say."""
        label = read_label(cell if self._is_typed or cell is None else _typed(str(cell)))
        folded, where = str(label).strip().lower(), f"{quoted(str(label))} (line {line})"
        has_no_null = not self._has_nulls or self._na_label == "missing"
        if label is None or (folded in NO_LABEL and has_no_null):
            return None
        if folded in MISSING_OR_CLASS and self._na_label != "class":
            label, self._na = None, self._na or where
        elif isinstance(label, str):
            self._text = self._text or where
        else:
            self._has_number = True
        if self._na and not self._na_label:
            if self._text:
                doubt = f"the label {self._na} may be missing, or a class like {self._text}"
                raise InputError(f"{doubt}; {_CHOOSE}")
            if not self._has_number:
                message = f"the label {self._na} is read as missing; --na-label class keeps it"
                self._notes.add("na", message)
        if self._text and self._has_number:
            self._notes.add("label", f"the label {self._text} is text among numbers, and a class")
        return label


def _typed(cell: str) -> Label:
    """Text has no JSON type, so 1, 1.0 and 1. are the number 1, and TRUE is true."""
    text = tidy(cell)
    if text.lower() in TRUTHS:
        return bool(TRUTHS[text.lower()])
    key = class_key(text)
    if isinstance(key, str) or abs(key) > 2**53 or re.match(CODE, text):
        return text
    return int(key) if key == int(key) else key
