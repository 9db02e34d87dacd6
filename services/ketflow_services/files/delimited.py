"""CSV and its relatives: chunks of lines in, batches of rows out."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from operator import itemgetter

from ketflow.errors import InputError
from ketflow_services.classifier.names import quoted
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.cells import Cells, read_cells
from ketflow_services.files.chunks import LineChunk
from ketflow_services.files.columns import ColumnRoles, assign_roles
from ketflow_services.files.date_order import DateOrderFinder
from ketflow_services.files.decimal_mark import DecimalMarkFinder
from ketflow_services.files.feature_columns import FeatureBuilder
from ketflow_services.files.header import HeaderLine, find_header
from ketflow_services.files.ids_and_labels import IdLabelReader
from ketflow_services.files.lines import decode
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.splitter import SplitRows, Splitter

_TOTALS = r"(?i)^\s*(?:grand |sub)?totals?:?\s*$"


def read_delimited(
    chunks: Iterator[LineChunk],
    options: ReadOptions,
    notes: Notes,
    read_again: Callable[[], Iterator[LineChunk]] | None,
    *,
    is_sheet: bool = False,
) -> Iterator[TableBatch]:
    """`read_again` gives the same content from its start, where the source allows that."""
    split = partial(_split, options=options, notes=notes, is_sheet=is_sheet)
    header, parts = split(chunks)
    whole_file = (lambda: split(read_again())[1]) if read_again else None
    reader = _RowReader(header, options, notes, whole_file, is_sheet=is_sheet)
    for rows in parts:
        yield from reader.read(rows)
    yield from reader.finish()


def _split(
    chunks: Iterator[LineChunk], options: ReadOptions, notes: Notes, *, is_sheet: bool
) -> tuple[HeaderLine, Iterator[SplitRows]]:
    texts = decode(chunks, ', which Excel calls "CSV UTF-8"')
    head: list[str] = []

    def head_lines() -> Iterator[str]:
        for text in texts:
            lines = io.StringIO(text).readlines()
            head.extend(lines)
            yield from lines

    header = find_header(head_lines(), options, is_sheet=is_sheet)
    if title := "".join(head[: header.first_line - 1]).strip():
        where = f"{header.noun} is on line {header.first_line}"
        notes.add("title", f"{where}; skipped {quoted(title)} above it")
    below = chain(["".join(head[header.last_line :])], texts)
    return header, Splitter(header, notes, is_sheet=is_sheet).split(below)


def _roles(header: HeaderLine, options: ReadOptions, notes: Notes) -> ColumnRoles:
    try:
        last = len(header.names) - 1 if header.is_data else None
        return assign_roles(header.names, options, notes, default_label=last)
    except InputError as error:
        names, by_position = header.names, (options.label or "").isdigit()
        if options.header and (header.has_number or by_position or len(set(names)) < len(names)):
            hint = f"if line {header.first_line} is data, pass --no-header"
            raise InputError(f"{error}; {hint}") from None
        raise


class _RowReader:
    """Makes batches of split rows. Rows wait while a decimal mark or a date is in doubt."""

    def __init__(
        self,
        header: HeaderLine,
        options: ReadOptions,
        notes: Notes,
        whole_file: Callable[[], Iterator[SplitRows]] | None,
        *,
        is_sheet: bool,
    ) -> None:
        self._notes, self._is_sheet = notes, is_sheet
        self._roles = _roles(header, options, notes)
        self._marks = DecimalMarkFinder(options.decimal, header.separator)
        all_cells = (lambda: map(self._cells, whole_file())) if whole_file else None
        self._dates = DateOrderFinder(self._roles.types, all_cells)
        self._features = FeatureBuilder(len(self._roles.features), self._roles.types, notes)
        self._ids_and_labels = IdLabelReader(options, notes, is_typed=False)
        self._waiting: SplitRows | None = None

    def read(self, rows: SplitRows, *, is_last: bool = False) -> Iterator[TableBatch]:
        if self._waiting:
            rows = self._waiting + rows
        roles, columns, cells = self._roles, rows.cells.get_columns(), self._cells(rows)
        self._features.keep_one_unit(cells)
        stops = [each.settle(cells, is_last=is_last) for each in (self._marks, self._dates)]
        n_rows, error = min(stops, key=itemgetter(0))
        ids, labels = (
            None if at is None else columns[at][:n_rows] for at in (roles.id, roles.label)
        )
        row_ids, row_labels, bad_row = self._ids_and_labels.read(ids, labels, rows.lines[:n_rows])
        n_rows, error = len(row_ids), bad_row or error
        self._waiting = rows[n_rows:] if n_rows < len(rows) else None
        if n_rows:
            self._note_totals(rows)
            values = cells.with_comma if self._marks.mark == "comma" else cells.with_point
            features = self._features.build(cells, values, n_rows)
            yield TableBatch(features, row_ids, row_labels, rows.lines[:n_rows])
        if error:
            raise error

    def finish(self) -> Iterator[TableBatch]:
        if waiting := self._waiting:
            self._waiting = None
            yield from self.read(waiting, is_last=True)

    def _cells(self, rows: SplitRows) -> Cells:
        roles, columns = self._roles, rows.cells.get_columns()
        features = [columns[at].alias(name) for at, name in roles.features.items()]
        cells = read_cells(features, rows.lines, point_is_decimal=self._marks.mark == "point")
        if self._is_sheet:
            cells.keep_typed_numbers(features)
        cells.keep_as_text([at for at, kind in roles.types.items() if kind in ("category", "text")])
        return cells

    def _note_totals(self, rows: SplitRows) -> None:
        found = rows.cells.to_series().str.contains(_TOTALS).arg_true()
        if len(found):
            line = rows.lines[found[0]]
            self._notes.add(
                "totals", f"line {line} looks like a row of totals, but is read as data"
            )
