"""Reads the JSON records of one shape as columns, to the effect that `EventRules` has on each."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, repeat
from typing import Any

import numpy as np

from ketflow.arrays import Bools
from ketflow.data.weights import MAX_WEIGHT
from ketflow_services.classifier.chunks import Chunk
from ketflow_services.classifier.events import (
    ID_TYPES,
    MAX_ID_LENGTH,
    TIME_ZERO,
    Event,
    EventRules,
    Record,
    RecordLike,
    may_be_envelope,
)
from ketflow_services.classifier.shaped_rows import Layout, ShapedRow, ShapedRows
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json
from ketflow_services.formats.json_shape import JsonShape, Matches

_ABSENT = -1


class ShapeReader:
    """The rules read a probe whose values are 0.5, 1.5 and so on, which shows where each goes.

    A record whose own values could take another way through the rules is left to them.
    """

    def __init__(self, example: bytes, rules: EventRules, is_label: bool) -> None:
        """Raises `Rejected` where the example's shape is not that of a plain event or label."""
        read_json(example)
        self.shape, self.is_label, self._rules = JsonShape(example), is_label, rules
        probe = self._probe(count(0.5))
        marks = probe.id, probe.label, probe.weight, (probe.time - TIME_ZERO) / 1000
        self._id, self._label, self._weight, self._time = map(_column_of, marks)
        self._is_event, self._needs_time = probe.features is not None, bool(probe.time)
        features = probe.features or {}
        self._layout = Layout({name: _column_of(mark) for name, mark in features.items()})
        self._time_feature = self._layout.column_of.get(rules.time_feature, _ABSENT)
        self._sets = _lists_in(features)
        # A list of whole numbers is a set too, which shows where the vectors are.
        lists = _lists_in(self._probe(count()).features or {})
        firsts = {each[0] for each in self._sets}
        self._vectors = [each for each in lists if each[0] not in firsts]

    def read(self, found: Matches, sources: list[int], records: Sequence[RecordLike]) -> Chunk:
        """Of the matches, each at its source. Raises `Rejected` if a value is no JSON."""
        n_rows, rules, values = len(sources), self._rules, self._values(found)
        is_good, ids, labels = np.ones(n_rows, bool), values[self._id], values[self._label]
        has_ids: Iterable[bool] = repeat(True)
        if not ID_TYPES.issuperset(map(type, ids)) or found.longest(self._id) > MAX_ID_LENGTH:
            own = list(map(records.__getitem__, sources))
            has_ids = [id is not None or bool(each.key) for id, each in zip(ids, own, strict=True)]
            ids = _unless_rejected(map(rules.read_id, ids, own), is_good)
            is_good &= self._is_event or has_ids
        if not rules.known_labels.issuperset(labels):
            labels = _unless_rejected(map(rules.read_label, labels), is_good)

        if not self._is_event:
            _require_values(labels, is_good)
            events = list(map(Event, ids, repeat(None), labels))
            return _only(Chunk(sources, events, np.full(n_rows, -1)), is_good)

        for columns in self._vectors:
            numbers = found.numbers[:, columns]
            is_good &= np.isfinite(numbers).all(axis=1) & (np.floor(numbers) != numbers).any(axis=1)
        for columns in self._sets:
            values[columns[0]] = _as_sets([values[each] for each in columns], is_good)
        if self._time_feature != _ABSENT:  # The rules leave out a time that is null.
            _require_values(values[self._time_feature], is_good)
        extras = [self._weights(found, is_good)]
        if self._needs_time:
            own = list(map(records.__getitem__, sources))
            extras.append(_unless_rejected(map(rules.read_time, values[self._time], own), is_good))
            extras.append([each.partition for each in own])
        rows = ShapedRows(self._layout, found, values)
        features = map(ShapedRow, repeat(rows), range(n_rows))
        events = list(map(Event, ids, features, labels, has_ids, *extras))
        return _only(Chunk(sources, events, np.arange(n_rows), rows.table()), is_good)

    def _probe(self, numbers: Iterable[float]) -> Event:
        fields = read_json(value := self.shape.filled(numbers))
        if type(fields) is not dict or may_be_envelope(fields):
            raise Rejected("not_an_object", "it is no object, or its values say what it is")
        event = self._rules.read(fields, Record(value, b"key", timestamp=0), False, self.is_label)
        if event.problem:
            raise Rejected(*event.problem)
        return event

    def _values(self, found: Matches) -> dict[int, list[Any]]:
        """By column. Text that is no feature is decoded too, since it may be invalid."""
        wanted = {self._id, self._label, self._time, self._time_feature} - {_ABSENT}
        columns = sorted(wanted.union(*self._sets, (~found.is_read).nonzero()[0].tolist()))
        values = dict(zip(columns, found.values(columns), strict=True))
        return values | {_ABSENT: [None] * len(found.records)}

    def _weights(self, found: Matches, is_good: Bools) -> Iterable[Any]:
        if self._weight == _ABSENT:
            return repeat(1.0)
        weights = found.numbers[:, self._weight]
        is_good &= found.are_numbers(self._weight) & (weights >= 0) & (weights <= MAX_WEIGHT)
        return list(weights.tolist())


def _column_of(mark: Any) -> int:
    """Of the probe's value that this was, or of the first in a set."""
    mark = mark[0] if type(mark) is tuple else mark
    return int(float(mark)) if str(mark).endswith(".5") else _ABSENT


def _lists_in(features: dict[str, Any]) -> list[list[int]]:
    sets = (each for each in features.values() if type(each) is tuple)
    return [[int(float(member)) for member in each] for each in sets]


def _as_sets(columns: list[list[Any]], is_good: Bools) -> list[tuple[Any, ...]]:
    """Only where all the members are text."""
    sets = list(zip(*columns, strict=True))
    if set(map(type, chain(*columns))) != {str}:
        sets = [each if set(map(type, each)) == {str} else () for each in sets]
        is_good &= list(map(bool, sets))
    return sets


def _unless_rejected(results: Iterator[Any], is_good: Bools) -> list[Any]:
    """A `map` goes on after an error. The row that had it is not good."""
    found: list[Any] = []
    while len(found) < len(is_good):
        try:
            found.extend(results)
        except Rejected:
            is_good[len(found)] = False
            found.append(None)
    return found


def _require_values(column: list[Any], is_good: Bools) -> None:
    if None in column:
        is_good &= [each is not None for each in column]


def _only(chunk: Chunk, is_good: Bools) -> Chunk:
    if is_good.all():
        return chunk
    kept = is_good.tolist()
    sources, events = list(compress(chunk.sources, kept)), list(compress(chunk.events, kept))
    return Chunk(sources, events, chunk.rows[is_good], chunk.table)
