"""Finds the header of a delimited file, and its separator, under any title rows."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise, tee

from ketflow.data.values import MISSING
from ketflow.errors import InputError
from ketflow_services.classifier.names import fold, quoted
from ketflow_services.files.read_options import ReadOptions

MAX_TITLE_LINES = 100
# A comma is the likeliest of these to be part of a name, so it loses a tie.
SEPARATORS = "\t;|,"

_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+")
_WHOLE = re.compile(r"[+-]?\d{1,30}")
_YEAR = re.compile(r"(?:19|20)\d\d")
_OPENING_QUOTE = re.compile(r'(?<![^\t\n]) *+(?:"(?:[^"\n]|"")*+"(?![^\t\n])|("[^\t\n]*))')
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)
_NUMBER = r"[+-]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][+-]?\d++)?"
_BLANK_SEPARATED = re.compile(rf" *(?:(?:{_NUMBER}|\?) +){{2}}{_NUMBER}\s")


@dataclass(frozen=True)
class HeaderLine:
    """A line that is not blank, split as if it were the header."""

    text: str
    names: list[str]
    separator: str
    first_line: int
    last_line: int
    is_data: bool = False
    """Then the names are made up, and `last_line` is the line before."""

    @property
    def noun(self) -> str:
        return "the first row" if self.is_data else "the header"

    @property
    def ends_in_separator(self) -> bool:
        return self.text.rstrip(" \n").endswith(self.separator)

    @property
    def width(self) -> int:
        """Counts up to the last cell that is not empty."""
        return max((at + 1 for at, name in enumerate(self.names) if name), default=0)

    @property
    def has_number(self) -> bool:
        return self.n_numbers > 0

    @property
    def n_numbers(self) -> int:
        return sum(bool(_WHOLE.fullmatch(name) or _DECIMAL.fullmatch(name)) for name in self.names)

    def has_any(self, folded_names: set[str]) -> bool:
        return not folded_names.isdisjoint(map(fold, self.names))

    def could_head(self, row: "HeaderLine") -> bool:
        """Whether it names each cell that the row fills. Row numbers, which come first, aside."""
        cells = _split(row.text, self.separator)
        named = {0} | {at for at, name in enumerate(self.names) if name}
        filled = {at for at, cell in enumerate(cells) if cell}
        return 1 < self.width <= len(cells) and filled <= named


def find_header(lines: Iterator[str], options: ReadOptions, *, is_sheet: bool) -> HeaderLine:
    """Lines are skipped only above one that is plainly the header, so that no row is lost.

    This takes no more lines than it needs, so that a live pipe gets its first answer at once.
    """
    label, known = {fold(options.label_name)}, set(map(fold, options.known_features))
    if not options.header:
        return _first_row(lines, keeps_empty_end=is_sheet or options.label is not None)
    seen: list[HeaderLine] = []
    for line in _candidates(lines, label):
        # A wrong --label may be the name of a class, so a row of a table does not count.
        if line.width > 1 and line.has_any(label) and not any(e.could_head(line) for e in seen):
            return line
        seen.append(line)
        if len(seen) > 2 and seen[-2].has_any(label) and _is_second_header(*seen[-3:]):
            return seen[-2]
        if options.required_label is None and len(seen) > 1:
            above = seen[-2]
            if above.has_any(known):
                return above
            # Details of an export come in pairs.
            if above.width > 2 and above.could_head(line) and not line.has_any(label):
                break
    if not seen:
        raise InputError("the file is empty")
    tables = [(above, row) for above, row in pairwise(seen) if above.could_head(row)]
    above, row = max(tables, key=lambda pair: pair[0].width, default=(seen[0], seen[0]))
    header = above if row.has_number and not above.has_number else seen[0]
    names_id = header.has_any({fold(options.id_name)})
    if not (header.has_any(known) or names_id) and (value := _data_among(header.names)):
        raise InputError(
            f"line {header.first_line} holds data such as {quoted(value)}, not column names; "
            "pass --no-header, or add a header line"
        )
    return header


def with_bare_quotes(text: str) -> str:
    """Tab-separated lines as CSV. A quote that does not enclose its cell within the line is text.

    Collections of messages are written so, and one may well start with a quote.
    """
    if '"' not in text:
        return text
    return _OPENING_QUOTE.sub(lambda m: '"' + m[1].replace('"', '""') + '"' if m[1] else m[0], text)


def _is_second_header(above: HeaderLine, line: HeaderLine, row: HeaderLine) -> bool:
    """Whether two lines of words stand over a row with numbers. One number may be chance."""
    is_words = not (above.has_number or line.has_number or line.has_any(set(MISSING)))
    return is_words and line.could_head(row) and row.n_numbers > 1


def _data_among(names: list[str]) -> str | None:
    """Whole numbers are names only where they count up, as 0, 1, 2 or years do.

    Among words they only need to be years, or in order, as wavelengths are.
    """
    if len(names) == 1 and _BLANK_SEPARATED.match(names[0] + " "):
        return names[0].split()[0]
    if len(names) == 1 and _DECIMAL.fullmatch(first := names[0].partition(" ")[0]):
        return first
    wholes = list(filter(_WHOLE.fullmatch, names))
    steps = [int(b) - int(a) for a, b in pairwise(wholes)]
    is_mixed = steps and min(steps) < 0 < max(steps) and not all(map(_YEAR.fullmatch, wholes))
    if is_mixed or (wholes == names and set(steps) - {1}):
        return wholes[0]
    return next(filter(_DECIMAL.fullmatch, names), None)


def _first_row(lines: Iterator[str], *, keeps_empty_end: bool) -> HeaderLine:
    """The first line of a file that has no header. A blank as its separator means any run."""
    rows = _candidates(lines, set(), tabs_end_quotes=True)
    if (line := next(rows, None)) is None:
        raise InputError("the file is empty")
    if line.text.startswith("|"):  # In C4.5's files, such as UCI's adult.test, it is a comment.
        rows, ahead = tee(rows)
        below = next((row for row in ahead if not row.text.startswith("|")), line)
        if "|" not in below.text:
            line, rows = below, ahead
    bare = re.sub(r'"[^"]*"', '""', line.text)
    if _BLANK_SEPARATED.match(bare) or set(SEPARATORS).isdisjoint(bare):
        separator, width = " ", len(bare.split())
    else:
        # Here commas are in text or are decimal marks, however many there are.
        has_decimals = ";" in bare and all(
            _DECIMAL.fullmatch(cell) for cell in _split(bare, ";") if "," in cell
        )
        separator = "\t" if "\t" in bare else ";" if has_decimals else line.separator
        width = len(_cells(line, separator))
        if not keeps_empty_end:
            width = _filled_width(chain([line], rows), separator, width)
    names = [str(at + 1) for at in range(width)]
    return replace(
        line, names=names, separator=separator, last_line=line.first_line - 1, is_data=True
    )


def _cells(row: HeaderLine, separator: str) -> list[str]:
    return _split(with_bare_quotes(row.text) if separator == "\t" else row.text, separator)


def _filled_width(rows: Iterator[HeaderLine], separator: str, most: int) -> int:
    """A separator that ends every row starts no column. This stops at a row that fills the last."""
    width = 1
    for row in rows:
        width = max(width, replace(row, names=_cells(row, separator)).width)
        if width >= most:
            return most
    return width


def _candidates(
    lines: Iterator[str], label: set[str], *, tabs_end_quotes: bool = False
) -> Iterator[HeaderLine]:
    number = 0
    while number <= MAX_TITLE_LINES and (text := next(lines, None)) is not None:
        first = number = number + 1
        # A spreadsheet keeps the line breaks of a wrapped column name, inside quotes.
        last = number if tabs_end_quotes and "\t" in text else MAX_TITLE_LINES + 1
        while _is_in_quotes(text) and number < last and (more := next(lines, None)):
            text, number = text + more, number + 1
        splits = [HeaderLine(text, _split(text, mark), mark, first, number) for mark in SEPARATORS]
        line = max(
            (split for split in splits if len(split.names) > 1),
            key=lambda split: (split.has_any(label), len(split.names)),
            default=splits[-1],
        )
        if line.width and not _EXCEL_HINT.fullmatch(text):
            yield line


def _is_in_quotes(text: str) -> bool:
    return text.count('"') % 2 == 1 and bool(re.search(f'(^|[{SEPARATORS}]) *"[^"]*$', text))


def _split(text: str, separator: str) -> list[str]:
    cells = [text]
    with suppress(csv.Error):
        cells = next(csv.reader(cells, delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]
