"""Instruments and spreadsheets put each column's unit on a line under the header."""

import re
from collections.abc import Iterator

from ketflow.data.values import MISSING_SPELLINGS
from ketflow.errors import InputError
from ketflow_services.files.notes import Notes
from ketflow_services.files.splitter import SplitRows

# Loggers add a second line, which says how each value was sampled.
_MAX_LINES = 2
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%‰°µμΩ²³$€£¥].*|[^/]{1,6}/[^/]{1,6}|EUR|USD|GBP|CHF"
    r"|[nucmkhMG]?(?:[mgslLtVAWJNKCF]|Pa|Hz|Wh|Ah|bar|mol)[23]?"
    r"|(?i:deg ?\w*|pct|percent|pp[mb]|rpm|psi|db|lu?x"
    r"|sec|min|h|days?|years?|ft|lbs?|mph|pcs|units?|count)"
)
_NUMBER = re.compile(r"[(+\-\u2212$€£¥ ]*[.,]?\d")


def without_units(runs: Iterator[SplitRows], notes: Notes) -> Iterator[SplitRows]:
    """Skip first rows that hold a unit and no number, if a number then comes under that unit.

    Only such a first row waits for the next, so other pipes are still answered at once.
    """
    head = next(runs, None)
    if head is None:
        return
    first = _cells(head, 0)
    is_dashes = not "".join(first).strip("-")  # no column has a unit
    under_units = [at for at, cell in enumerate(first) if is_dashes or _is_unit(cell)]
    for row in range(_MAX_LINES + 1 if under_units else 0):
        if row == len(head):
            try:
                head += next(runs)
            except StopIteration:
                break
            except InputError:
                yield head
                raise
        has_number = [bool(_NUMBER.match(cell)) for cell in _cells(head, row)]
        if row and any(has_number[at] for at in under_units):
            lines = " and ".join(f"line {line}" for line in head.lines[:row])
            notes.add("units", f"skipped the units under the header, on {lines}")
            head = head[row:]
        if any(has_number):
            break
    yield head
    yield from runs


def _cells(records: SplitRows, row: int) -> list[str]:
    return [(cell or "").strip() for cell in records.cells.row(row)]


def _is_unit(cell: str) -> bool:
    return cell.lower() not in MISSING_SPELLINGS and bool(_UNIT.fullmatch(cell))
