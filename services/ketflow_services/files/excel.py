"""Excel workbooks. openpyxl streams a sheet's rows, which are then read as a CSV file's are.

calamine, which polars uses, is faster, but builds the whole sheet as one grid.
"""

import datetime
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import openpyxl

from ketflow.errors import InputError
from ketflow_services.classifier.names import listed, matches, quoted
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.cells import NUMBER_END
from ketflow_services.files.chunks import CHUNK_BYTES, MAX_LINE_BYTES, LineChunk
from ketflow_services.files.delimited import read_delimited
from ketflow_services.files.header import MAX_TITLE_LINES
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.sheet_survey import SheetSurvey

T = TypeVar("T")

MAX_ROWS = 2**20
"""Excel's own limit."""
MAX_INFLATION = 100
"""Apache POI's limit. Excel's own files unpack to about ten times their size."""
_ALWAYS_UNPACKED = 16 << 20
_FIRST_ROWS = 1000
_ESCAPES = str.maketrans({'"': '""', "\n": " ", "\r": " ", NUMBER_END: " "})

# It warns of each thing that it would drop if the workbook were saved, and nothing is.
warnings.filterwarnings("ignore", module="openpyxl")


def read_excel(path: Path, options: ReadOptions, notes: Notes) -> Iterator[TableBatch]:
    with path.open("rb") as file:  # given a path, openpyxl goes by its suffix
        _check_archive(_reading(partial(zipfile.ZipFile, file)), path.stat().st_size)
        load = partial(openpyxl.load_workbook, read_only=True, data_only=True, keep_links=False)
        with closing(_reading(partial(load, file))) as book:
            sheet = _choose(book.worksheets, options, notes)
            survey = SheetSurvey()
            # The rows before any damage are read, and then it is raised.
            with suppress(InputError):
                _reading(partial(survey.read, sheet))
            if survey.n_unsaved:
                message = (
                    f"formulas with no saved value count as missing: {survey.n_unsaved:,}, from "
                    f"cell {quoted(survey.first_unsaved)} on; save the workbook with Excel"
                )
                notes.add("formulas", message)

            def rows() -> Iterator[Sequence[object]]:
                return survey.unmerged(_rows(sheet), options.label_name)

            # A sheet leaves out a row's last cells if they are empty, so one row shows too little.
            first_rows = islice(rows(), 0 if options.header else _FIRST_ROWS)
            width = max(map(len, first_rows), default=0)
            yield from read_delimited(
                _chunks(rows(), width),
                options,
                notes,
                lambda: _chunks(rows(), width),
                is_sheet=True,
            )


def _reading(step: Callable[[], T]) -> T:
    """Damage comes out of zipfile, the XML parser and openpyxl as errors of every kind."""
    try:
        return step()
    except MemoryError:
        raise
    except Exception as error:
        reason = quoted(str(error).partition("\n")[0] or type(error).__name__)
        raise InputError(f"the zip archive or Excel workbook is damaged ({reason})") from None


def _check_archive(archive: zipfile.ZipFile, size: int) -> None:
    """zipfile unpacks no part beyond its stated size."""
    names = archive.namelist()
    if not any(name.startswith("xl/") for name in names) or "xl/workbook.bin" in names:
        raise InputError("the file is a zip archive, but not .xlsx; unpack it, or save it as CSV")
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > max(_ALWAYS_UNPACKED, MAX_INFLATION * size):
        raise InputError(
            f"the Excel workbook unpacks to {unpacked >> 20:,} MiB, over the limit of "
            f"{MAX_INFLATION} times its size; save the sheet as CSV"
        )


def _choose(sheets: list[Any], options: ReadOptions, notes: Notes) -> Any:
    if (wanted := options.worksheet) is not None:
        every = [sheet.title for sheet in sheets]
        for at in matches(every, wanted):
            return sheets[at]
        raise InputError(f"--worksheet {quoted(wanted)} is not among the sheets, {listed(every)}")
    filled = [each for each in sheets if each.sheet_state == "visible" and any(_rows(each))]
    if not filled:
        raise InputError("the workbook is empty")
    if len(filled) == 1:
        return filled[0]
    names = listed([sheet.title for sheet in filled])
    labelled = [sheet for sheet in filled if _mentions(sheet, options.label_name)]
    if len(labelled) != 1:
        raise InputError(f"the workbook has the sheets {names}; name one with --worksheet")
    title = quoted(labelled[0].title)
    notes.add("sheet", f"of the sheets {names}, only {title} names the label, and only it is read")
    return labelled[0]


def _mentions(sheet: Any, name: str) -> bool:
    rows = islice(_rows(sheet), MAX_TITLE_LINES + 1)
    return any(matches(list(map(str, row)), name) for row in rows)


def _rows(sheet: Any) -> Iterator[Sequence[object]]:
    """Without their last cells where those are empty, as they are in a formatted row."""
    sheet.reset_dimensions()  # Some programs state too small a range, and rows would be lost.
    rows = sheet.iter_rows(values_only=True)
    for row in islice(iter(partial(_reading, partial(next, rows, None)), None), MAX_ROWS):
        width = len(row)
        while width and row[width - 1] is None:
            width -= 1
        yield row[:width]
    if _reading(partial(next, rows, None)) is not None:
        raise InputError(f"the sheet has over {MAX_ROWS:,} rows, which is Excel's limit")


def _chunks(rows: Iterator[Sequence[object]], width: int) -> Iterator[LineChunk]:
    """A line for each row, so that messages give the sheet's own row numbers."""
    lines: list[str] = []
    first, size = 1, 0
    try:
        for row in rows:
            width = max(width, len(row))
            line = "\t".join(chain(map(_spell, row), [""] * (width - len(row)))) if row else ""
            if len(line) > MAX_LINE_BYTES:
                limit = f"{MAX_LINE_BYTES >> 20} MiB"
                raise InputError(f"line {first + len(lines)} is over the limit of {limit}")
            lines.append(line + "\n")
            if (size := size + len(line) + 1) >= CHUNK_BYTES:
                yield LineChunk("".join(lines).encode(), first)
                first, size, lines = first + len(lines), 0, []
    except InputError:
        yield LineChunk("".join(lines).encode(), first)
        raise
    yield LineChunk("".join(lines).encode(), first)


def _spell(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int | float):
        return f"{cell}{NUMBER_END}"
    if isinstance(cell, datetime.datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return "" if cell is None else f'"{str(cell).translate(_ESCAPES)}"'
