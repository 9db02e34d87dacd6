"""Splits delimited text into cells.

Polars splits the runs of lines that are plainly regular. Anything else, such as an empty row or
a stray quote, goes to the `csv` module, which is slower but can say which line is at fault.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ketflow.errors import InputError
from ketflow_services.files.chunks import MAX_LINE_BYTES
from ketflow_services.files.header import HeaderLine, with_bare_quotes
from ketflow_services.files.notes import Notes

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class SplitRows:
    """Cells as text, under the columns of the header, and the line on which each row starts."""

    cells: pl.DataFrame
    lines: Sequence[int]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "SplitRows":
        return SplitRows(self.cells[rows], self.lines[rows])

    def __add__(self, more: "SplitRows") -> "SplitRows":
        return SplitRows(self.cells.vstack(more.cells).rechunk(), [*self.lines, *more.lines])


class Splitter:
    """Splits the text below the header, run by run."""

    def __init__(self, header: HeaderLine, notes: Notes, *, is_sheet: bool) -> None:
        self._has_blanks = header.separator == " "
        self._is_bare_tsv = header.is_data and header.separator == "\t" and not is_sheet
        header = replace(header, separator="\t") if self._has_blanks else header
        self._header, self._notes = header, notes
        self._names = header.names
        self._schema = pl.Schema({str(at): pl.String for at in range(len(self._names))})
        self._line = header.last_line + 1
        self._open_record = ""

        mark = re.escape(header.separator)
        cell = f'(?:"(?:[^"\\n]|"")*"|[^"\\n{mark}]*)'
        self._well_quoted = f"\\A(?:{cell}[{mark}\\n])*\\z"
        first_name = re.escape(self._names[0]) or mark + "?"
        repeated_header = f'[ "]*{first_name}[ "{mark}]*{re.escape("".join(self._names[1:2]))}'
        others = "\ufeff" if header.is_data else f"\ufeff|{repeated_header}"
        self._not_a_row = f'(?m)^(?:[\\s"{mark}]*\\n|{others})'

    def split(self, texts: Iterable[str]) -> Iterator[SplitRows]:
        """The rows that end in each text. A bad row raises after the rows before it."""
        for text in filter(None, texts):
            text = _with_tabs(text) if self._has_blanks else text
            text = with_bare_quotes(text) if self._is_bare_tsv else text
            text, self._open_record = self._open_record + text, ""
            if (cells := self._split_with_polars(text)) is None:
                yield from self._split_with_csv(text)
            else:
                self._line += len(cells)
                yield SplitRows(cells, range(self._line - len(cells), self._line))
        if self._open_record:
            raise self._unclosed_quote()

    def _split_with_polars(self, text: str) -> pl.DataFrame | None:
        whole, separator, has_quotes = pl.Series([text]), self._header.separator, '"' in text
        if whole.str.contains(self._not_a_row).item():
            return None
        if has_quotes and not whole.str.contains(self._well_quoted).item():
            return None
        # The added line keeps polars from taking the first row for a compressed file's start.
        data = (separator.join(self._schema) + "\n" + text).encode()
        try:
            cells = pl.read_csv(data, separator=separator, schema=self._schema)
        except pl.exceptions.PolarsError:
            return None
        # Polars refuses a long row but pads a short one, so count.
        n_separators = text.count(separator)
        if has_quotes:
            inside = pl.concat(cells.get_columns()).str.count_matches(separator, literal=True)
            n_separators -= int(inside.sum())
        return cells if n_separators == len(cells) * (cells.width - 1) else None

    def _split_with_csv(self, text: str) -> Iterator[SplitRows]:
        lines = io.StringIO(text).readlines()
        reader = csv.reader(
            (line.removeprefix("\ufeff") for line in lines),
            delimiter=self._header.separator,
            skipinitialspace=True,
            strict=True,
        )
        rows, starts, error, first_line = [], [], None, self._line
        try:
            for row in reader:
                if self._is_data(row):
                    rows.append(self._fit(row))
                    starts.append(self._line)
                self._line = first_line + reader.line_num
        except InputError as ragged:
            error = ragged
        except csv.Error as reason:
            self._open_record = "".join(lines[self._line - first_line :])
            if "end of data" not in str(reason) or len(self._open_record) > MAX_LINE_BYTES:
                error = self._unclosed_quote()
        if rows:
            columns = dict(zip(self._schema, zip(*rows, strict=True), strict=True))
            yield SplitRows(pl.DataFrame(columns, self._schema), starts)
        if error:
            raise error

    def _is_data(self, row: list[str]) -> bool:
        may_repeat = row and not self._header.is_data and row[0].strip() == self._names[0]
        if may_repeat and list(map(str.strip, row)) == self._names:
            self._notes.add("header", f"line {self._line} repeats the header and was skipped")
            return False
        return bool("".join(row).strip())

    def _fit(self, row: list[str]) -> list[str]:
        width = len(self._names)
        if len(row) == width:
            return row
        filled = list(filter(str.strip, row))
        if self._is_bare_tsv and len(filled) == width and not self._header.ends_in_separator:
            return filled  # Tabs were doubled to line the columns up.
        if len(row) < self._header.width or "".join(row[width:]).strip():
            raise InputError(
                f"line {self._line} has {len(row)} cell{'s' * (len(row) > 1)}, but "
                f"{self._header.noun} on line {self._header.first_line} has {width}; "
                f"{self._advice(row)}"
            )
        return (row + [""] * width)[:width]

    def _advice(self, row: list[str]) -> str:
        header, is_short = self._header, len(row) < len(self._names)
        if self._is_bare_tsv and "\t\t" in (header.text if is_short else "\t".join(row)):
            return "put one tab between cells, since two in a row make an empty cell"
        if is_short:
            one_line = ", and keep each row on one line" * self._is_bare_tsv
            return f"give every column a cell, even an empty one{one_line}"
        if header.is_data and header.ends_in_separator:
            return "if the last column is only empty in the first rows, name the label with --label"
        fix = (
            f"put quotes around a cell that holds {' ' if self._has_blanks else header.separator!r}"
        )
        return fix if header.is_data else f"{fix}, or name every column"

    def _unclosed_quote(self) -> InputError:
        return InputError(
            f"line {self._line} opens a quote that does not close at the end of its cell; "
            'inside quotes, write a quote as ""'
        )


def _with_tabs(text: str) -> str:
    """One tab for each run of blanks between cells."""
    cells = pl.Series(text.split("\n")).str.extract_all(r'(?:"[^"]*"?|[^\s"])+')
    return str(cells.list.join("\t").str.join("\n").item())
