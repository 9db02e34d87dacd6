"""Settles whether 03/04/2026 has its day or its month first, from the file's other dates."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from ketflow.arrays import Bools, Ints
from ketflow.data.times import read_time
from ketflow.errors import InputError
from ketflow_services.files.cells import Cells
from ketflow_services.files.decimal_mark import MAX_ROWS_IN_DOUBT

_Order = Literal["day", "month"]

_DECLARED_ORDERS: dict[str, _Order] = {"time:dmy": "day", "time:mdy": "month"}
_DATE = r"^(?:[A-Za-z]+\.?,? +)?([0-9]{1,2})[/-]([0-9]{1,2})[/-][0-9]{2}"
# More often a code, such as a bank's, than a date.
_THREE_PAIRS = r"^[0-9]{2}-[0-9]{2}-[0-9]{2}$"


class _Date(NamedTuple):
    row: int
    column: int
    order: _Order | None
    """None if it could be either."""


class DateOrderFinder:
    """The first date that can be read only one way settles the order for the whole file.

    `whole_file` reads the file again, to search it. A pipe has none, so its rows wait instead.
    Dates that stay in doubt are left as they are written.
    """

    def __init__(
        self, types: Mapping[int, str], whole_file: Callable[[], Iterator[Cells]] | None
    ) -> None:
        """`types` has the declared types, by column."""
        self._declared = {at: kind for at, kind in types.items() if kind != "time"}
        self._whole_file = whole_file
        self._order: _Order | None = None
        self._evidence = ""
        self._stays_in_doubt = False

    def settle(self, cells: Cells, *, is_last: bool) -> tuple[int, InputError | None]:
        """How many rows can be read now, and the error that stops the rest, unless they wait.

        Ambiguous dates whose order is known are rewritten with the year first.
        """
        n_rows, dates = len(cells.lines), _Dates(cells, self._declared)
        if not self._order and not self._stays_in_doubt:
            doubt, shown = dates.first(None), dates.first("day", "month")
            last_chance = doubt.row + MAX_ROWS_IN_DOUBT if doubt else n_rows
            if shown and shown.row <= last_chance:
                self._adopt(cells, shown)
            elif doubt and self._whole_file:
                self._search(self._whole_file())
            elif doubt and not is_last and n_rows <= last_chance:
                n_rows = doubt.row
            elif doubt:
                self._stays_in_doubt = True
        dates.rewrite(self._order)
        if self._order and (other := dates.first("month" if self._order == "day" else "day")):
            return other.row, InputError(
                f"{self._evidence} has the {self._order} first, but "
                f"{cells.describe(other.column, other.row)} has the {other.order} first; "
                "pass --field NAME=time:dmy, time:mdy or category for each such column"
            )
        return n_rows, None

    def _search(self, parts: Iterator[Cells]) -> None:
        with suppress(InputError):  # the rows before a fault are still read, and then it is raised
            for cells in parts:
                if shown := _Dates(cells, self._declared).first("day", "month"):
                    self._adopt(cells, shown)
                    return
        self._stays_in_doubt = True

    def _adopt(self, cells: Cells, date: _Date) -> None:
        self._order, self._evidence = date.order, cells.describe(date.column, date.row)


class _Dates:
    """The cells that start as a date with a day and a month in digits does."""

    def __init__(self, cells: Cells, declared: Mapping[int, str]) -> None:
        self._cells, self._declared = cells, declared
        at = np.flatnonzero(np.isnan(cells.with_point) & ~cells.is_missing)
        first = second = at
        if len(at):
            first = second = at = at[cells.text.gather(at).str.contains(_DATE).to_numpy()]
        self._at, self._is_inferred = at, np.zeros(len(at), bool)
        self._columns, self._rows = np.divmod(at, len(cells.lines))
        if len(at):
            text = cells.text.gather(at)
            pairs = text.str.extract_groups(_DATE).struct.unnest().cast(pl.Int64)
            first, second = pairs.to_numpy().T
            is_code = text.str.contains(_THREE_PAIRS).to_numpy()
            self._is_inferred = ~is_code & ~np.isin(self._columns, list(declared))
        self._has_order: dict[_Order | None, Bools] = {
            "day": first > 12,
            "month": second > 12,
            None: (first <= 12) & (second <= 12) & (first != second),
        }

    def first(self, *orders: _Order | None) -> _Date | None:
        """The earliest real date in one of these orders, outside the declared columns."""
        return min(filter(None, map(self._first, orders)), default=None)

    def rewrite(self, inferred: _Order | None) -> None:
        if inferred:
            self._rewrite(self._at[self._is_inferred & self._has_order[None]], inferred)
        for column, kind in self._declared.items():
            if order := _DECLARED_ORDERS.get(kind):
                self._rewrite(self._at[(self._columns == column) & self._has_order[None]], order)

    def _first(self, order: _Order | None) -> _Date | None:
        found = np.flatnonzero(self._has_order[order] & self._is_inferred)
        for each in found[np.argsort(self._rows[found], kind="stable")]:
            if read_time(self._cells.text[int(self._at[each])]):
                return _Date(int(self._rows[each]), int(self._columns[each]), order)
        return None

    def _rewrite(self, at: Ints, order: _Order) -> None:
        if len(at):
            text = self._cells.text.gather(at)
            written = text.unique()
            meant = pl.Series(map(partial(_year_first, order), written))
            self._cells.text = self._cells.text.scatter(at, text.replace_strict(written, meant))


def _year_first(order: _Order, text: str) -> str:
    readings = read_time(text)
    return readings[order == "month"].isoformat() if len(readings) == 2 else text
