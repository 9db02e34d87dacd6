"""Settles whether 1,234 and 1.234 are thousands or decimals, from the file's other numbers."""

import numpy as np

from ketflow.errors import InputError
from ketflow_services.files.cells import Cells
from ketflow_services.files.read_options import DecimalMark

MAX_ROWS_IN_DOUBT = 1000

_FIX = "pass --decimal point or --decimal comma"


class DecimalMarkFinder:
    """The first number that can be read only one way settles the mark for the whole file."""

    def __init__(self, chosen: DecimalMark | None, separator: str) -> None:
        self.mark = chosen
        self._is_chosen = chosen is not None
        self._evidence = ""
        # Programs write semicolons where the comma is the decimal mark. Elsewhere 1.234 is plain.
        self._trusts_points = separator != ";"

    def settle(self, cells: Cells, *, is_last: bool) -> tuple[int, InputError | None]:
        """How many rows can be read now, and the error that stops the rest, unless they wait."""
        n_rows = len(cells.lines)
        if self._is_chosen:
            return n_rows, None
        no_point, no_comma = np.isnan(cells.with_point), np.isnan(cells.with_comma)
        comma, point = cells.first(no_point & ~no_comma), None
        if self.mark != "point":
            point = cells.first(no_comma & ~no_point)
        if self.mark is None:
            doubtful = ~no_point & ~no_comma & (cells.with_point != cells.with_comma)
            if self._trusts_points:
                plain = cells.first(doubtful & (abs(cells.with_point) < abs(cells.with_comma)))
                if plain and (not comma or plain[0] < comma[0]):
                    point = min(point or plain, plain)
            shown = min(filter(None, (point, comma)), default=None)
            doubt = cells.first(doubtful)
            if doubt and (not shown or shown[0] > doubt[0] + MAX_ROWS_IN_DOUBT):
                if not is_last and n_rows <= doubt[0] + MAX_ROWS_IN_DOUBT:
                    return doubt[0], None
                return doubt[0], InputError(f"{doubt[1]} may be thousands or decimals; {_FIX}")
            if shown:
                self.mark, self._evidence = "point" if shown is point else "comma", shown[1]
        if against := comma if self.mark == "point" else point:
            return against[0], InputError(
                f"{self._evidence} has a decimal {self.mark}, but {against[1]} cannot have one; "
                f"{_FIX}, or --ignore a column"
            )
        return n_rows, None
