"""What openpyxl's stream of values leaves out of a sheet: merged cells, and unsaved formulas."""

from collections.abc import Iterator, Sequence
from typing import Any
from xml.parsers import expat

from openpyxl.utils.cell import range_boundaries

from ketflow_services.classifier.names import matches


class SheetSurvey:
    """It needs a pass of its own, because a sheet lists its merged cells after its rows."""

    def __init__(self) -> None:
        self.n_unsaved, self.first_unsaved = 0, ""
        self._merged: dict[int, dict[int, int]] = {}
        """The last row of each range, by its first row and its first column."""
        self._cell: dict[str, str] = {}
        self._lacks_value = False

    def read(self, sheet: Any) -> None:
        parser = expat.ParserCreate(namespace_separator=" ")

        def start(tag: str, attributes: dict[str, str]) -> None:
            tag = tag.rpartition(" ")[2]
            if tag == "v" and self._lacks_value:
                parser.CharacterDataHandler = value
            elif tag == "c":
                self._end_cell()
                self._cell, parser.CharacterDataHandler = attributes, None
            elif tag == "f" and self._cell:  # Empty text is a value, and has the type `str`.
                self._lacks_value = self._cell.get("t", "n") == "n"
            elif tag == "mergeCell":
                column, top, _, bottom = range_boundaries(attributes["ref"])
                if bottom > top:
                    self._merged.setdefault(top, {})[column - 1] = bottom
            elif tag == "extLst":  # Its rules have formulas too.
                self._end_cell()

        def value(text: str) -> None:
            self._lacks_value &= text.isspace()

        parser.StartElementHandler = start
        with sheet._get_source() as xml:
            parser.ParseFile(xml)
        self._end_cell()

    def _end_cell(self) -> None:
        if self._lacks_value:
            self.n_unsaved += 1
            self.first_unsaved = self.first_unsaved or self._cell.get("r", "?")
        self._cell, self._lacks_value = {}, False

    def unmerged(self, rows: Iterator[Sequence[object]], label: str) -> Iterator[Sequence[object]]:
        """A cell that is merged down gives its value to each of its rows that holds another.

        The label's name goes only to the last, which is then the header.
        """
        spans: dict[int, tuple[object, int, int]] = {}
        for number, row in enumerate(rows, 1):
            for column, last in self._merged.get(number, {}).items():
                if column < len(row) and (value := row[column]) is not None:
                    spans[column] = value, last if matches([str(value)], label) else number, last
            if row and (spans := {at: span for at, span in spans.items() if span[2] >= number}):
                cells = [*row, *[None] * (max(spans) + 1 - len(row))]
                for column, (value, first, _) in spans.items():
                    cells[column] = value if number >= first else None
                yield cells
            else:
                yield row
