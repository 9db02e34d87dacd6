"""Rows for the baselines, from the cells that ketflow itself reads."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ketflow.data.columns import MAX_FEATURES, Kind
from ketflow.data.fields import Fields, check_fields
from ketflow.data.rows import read_row
from ketflow.data.times import DAY
from ketflow.hashing import KIND_MASK
from ketflow_services.evaluation.protocol import Features

MAX_LEVELS = 200
N_BUCKETS = 2**18

# Squares of anything larger overflow in River's running variances.
_LARGEST = 1e100


class BaselineRow(NamedTuple):
    """A missing value is left out, which is how River takes it."""

    numbers: dict[str, float]
    levels: dict[str, int]
    """Each category, numbered in order of first appearance. Past `MAX_LEVELS` they count as one."""
    calendar: dict[str, float]
    """Each time's hour, weekday, day of the month, month and year."""
    words: set[int]
    """The bucket of each word."""
    indicators: set[int]
    """The bucket of each category, word, whole number and part of a time."""


class BaselineEncoder:
    """Hashing into `N_BUCKETS` bounds a learner's weights, however large the vocabulary."""

    def __init__(self, fields: Mapping[str, str] | None = None) -> None:
        self._types = check_fields(fields)
        self._declared = Fields(self._types)
        self._levels: defaultdict[str, dict[float, int]] = defaultdict(dict)
        self._names: set[str] = set()

    def __call__(self, features: Features) -> BaselineRow:
        row, cells = BaselineRow({}, {}, {}, set(), set()), self._declared.apply(read_row(features))
        for key, value in zip(cells.keys.tolist(), cells.values.tolist(), strict=True):
            name, kind = cells.column(key)
            if not self._admit(name):
                continue
            if kind == Kind.NUMBER:
                row.numbers[name] = max(-_LARGEST, min(value, _LARGEST))
                if value.is_integer() and value not in (0, 1) and name not in self._types:
                    row.indicators.add(_bucket(key, value))
            elif kind == Kind.CATEGORY:
                levels = self._levels[name]
                if len(levels) < MAX_LEVELS:
                    levels.setdefault(value, len(levels))
                # The mark keeps it apart from the numbers of a feature that holds both.
                row.levels[f"{name}\0"] = levels.get(value, MAX_LEVELS)
                row.indicators.add(_bucket(key, value))
            elif kind == Kind.WORD:
                row.words.add(_bucket(key, value))
            elif kind in (Kind.TIME, Kind.CLOCK, Kind.DAY_FIRST):
                for part, number in enumerate(_calendar(int(value), kind == Kind.TIME)):
                    row.calendar[f"{name}\0{part}"] = float(number)
                    row.indicators.add(_bucket(key & ~KIND_MASK, part, number))
        row.indicators.update(row.words)
        return row

    def _admit(self, name: str) -> bool:
        if len(self._names) < MAX_FEATURES:
            self._names.add(name)
        return name in self._names


def _calendar(seconds: int, has_date: bool) -> tuple[int, ...]:
    days, hour = seconds // DAY, seconds % DAY // 3600
    if not has_date:
        return (hour,)
    # numpy, because a declared epoch number may lie outside the years of `datetime`.
    month = np.datetime64(days, "D").astype("M8[M]")
    year, month_of_year = divmod(int(month.astype(int)), 12)
    day = days - int(month.astype("M8[D]").astype(int))
    return hour, (days + 3) % 7, day, month_of_year, year


def _bucket(*numbers: float) -> int:
    return hash(numbers) % N_BUCKETS  # of numbers, so the same in every process
