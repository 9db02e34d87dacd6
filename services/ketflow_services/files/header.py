"""Finds the header of a delimited file, and its separator, under any title rows."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from ketflow.errors import InputError
from ketflow_services.files.columns import DEFAULT_LABEL, fold
from ketflow_services.files.notes import quoted
from ketflow_services.files.read_options import ReadOptions

MAX_TITLE_LINES = 100
# A comma is the likeliest of these to be part of a name, so it loses a tie.
SEPARATORS = "\t;|,"

_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+")
_WHOLE = re.compile(r"[+-]?\d{1,30}")
_NUMBER = re.compile(r"[+-]?[\d.,]+")
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)
_LINES_THAT_CONFIRM = 4


@dataclass(frozen=True)
class HeaderLine:
    names: list[str]
    separator: str
    first_line: int
    last_line: int

    @property
    def n_named(self) -> int:
        return sum(bool(name.strip()) for name in self.names)

    def has(self, folded_name: str) -> bool:
        return len(self.names) > 1 and folded_name in map(fold, self.names)


def find_header(lines: Iterator[str], options: ReadOptions) -> HeaderLine:
    """The first line that names the label or, failing that, the first that looks like a header.

    This takes no more lines than it needs, so that a live pipe gets its first answer at once.
    """
    label = fold(options.label or DEFAULT_LABEL)
    seen: list[HeaderLine] = []
    for line in _split_lines(lines, label):
        if line.has(label) and not _is_row(line, seen):
            return line
        seen.append(line)
        if options.label is None and _shows_a_table(seen, options):
            break
    if not seen:
        raise InputError("the file is empty")
    header = _likeliest(seen)
    names = [name.strip() for name in header.names]
    if set(options.known_features).isdisjoint(names) and (value := _data_among(names)):
        raise InputError(
            f"line {header.first_line} holds data such as {quoted(value)}, not column names; "
            "add a header line"
        )
    return header


def _data_among(names: list[str]) -> str | None:
    """Whole numbers are names only where they count up, as 0, 1, 2 or years do."""
    if all(map(_WHOLE.fullmatch, names)) and any(int(b) - int(a) != 1 for a, b in pairwise(names)):
        return names[0]
    return next(filter(_DECIMAL.fullmatch, names), None)


def _split_lines(lines: Iterator[str], label: str) -> Iterator[HeaderLine]:
    """Each line that is not blank, read as if it were the header."""
    number = 0
    while number <= MAX_TITLE_LINES and (text := next(lines, None)) is not None:
        first = number = number + 1
        # A spreadsheet keeps the line breaks of a wrapped column name, inside quotes.
        while _is_in_quotes(text) and number <= MAX_TITLE_LINES and (more := next(lines, None)):
            text, number = text + more, number + 1
        splits = [HeaderLine(_split(text, mark), mark, first, number) for mark in SEPARATORS]
        line = max(splits, key=lambda split: (split.has(label), len(split.names)))
        if len(line.names) == 1:
            line = splits[-1]
        if line.n_named and not _EXCEL_HINT.fullmatch(text):
            yield line


def _is_in_quotes(text: str) -> bool:
    return text.count('"') % 2 == 1 and bool(re.search(f'(^|[{SEPARATORS}]) *"[^"]*$', text))


def _split(text: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [text]


def _is_row(line: HeaderLine, above: list[HeaderLine]) -> bool:
    """Whether a header came already. A wrong --label may well be the name of a class."""
    width = len(line.names)
    if width == 2 and not any(_NUMBER.fullmatch(name.strip()) for name in line.names):
        return False  # the lines above may be details of an export, in pairs
    return any(len(each.names) == width and each.n_named >= max(2, width - 1) for each in above)


def _shows_a_table(seen: list[HeaderLine], options: ReadOptions) -> bool:
    """Whether the newest line is a row under a header, rather than one more detail of an export."""
    if len(seen) < 2:
        return False
    above, line = seen[-2:]
    is_full = above.n_named >= max(3, len(above.names) - 1)
    is_known = not set(map(fold, options.known_features)).isdisjoint(map(fold, above.names))
    run = seen[-_LINES_THAT_CONFIRM - 1 :]
    is_long = len(run) > _LINES_THAT_CONFIRM and len({len(each.names) for each in run}) == 1
    return is_known or (is_long and above.n_named > 2) or (is_full and line.n_named > 1)


def _likeliest(seen: list[HeaderLine]) -> HeaderLine:
    """The first line that is as wide as the table, and fills more than half of it."""
    widths = sorted(line.n_named for line in seen[len(seen) // 2 :])
    width = widths[len(widths) // 2]
    wide = next(line for line in seen if len(line.names) >= width and 2 * line.n_named > width)
    # Numbers there more likely make a row that is too long than a header under a title.
    return seen[0] if any(_NUMBER.fullmatch(name.strip()) for name in wide.names) else wide
