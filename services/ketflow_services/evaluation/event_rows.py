"""JSON Lines events as rows, each with the label that the file gives it sooner or later."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.classifier.chunks import in_chunks
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.join import LabelJoin
from ketflow_services.classifier.left_out import left_out
from ketflow_services.classifier.pipeline import rules_of
from ketflow_services.classifier.results import BatchResult, Counts
from ketflow_services.evaluation.protocol import ROUND_ROWS, Features, Rows
from ketflow_services.files.batches import LineBatch
from ketflow_services.files.notes import Notes
from ketflow_services.settings import Settings
from ketflow_services.store.buffered import Store

_ROW, _OUTCOME = b"r", b"o"
_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(tuple[Features, float]).decode
_decode_outcome = msgspec.msgpack.Decoder(tuple[Label | None, int]).decode


class _Row(NamedTuple):
    features: Features
    weight: float
    label: Label | None
    arrival: int


class EventRows:
    """Holds a row back, in the store, until it and those before it have done waiting.

    The learners still get its label no sooner than `run` would learn it.
    """

    def __init__(self, settings: Settings, notes: Notes, declared: Collection[str]) -> None:
        self.n_unusable = 0
        self._notes, self._store, rules = notes, Store(), rules_of(settings)
        self._decoder = RecordDecoder(rules, Topics(), declared)
        self._join = LabelJoin(rules, self._store)
        self.default_label = self._join.default
        self._counts: Counts = Counter()
        self._n_lines = self._n_rows = self._n_given = 0

    def add(self, lines: LineBatch) -> Iterator[Rows]:
        records = [Record(raw, offset=at) for at, raw in enumerate(lines.raw, self._n_lines)]
        self._n_lines += len(records)
        result = BatchResult()
        events = dict(self._decoder.events(records, result))
        chunks = in_chunks(events.items())
        batch = self._join.match(chunks, records.__getitem__, self._counts, late_rows=False)
        for letter in sorted(result.dead_letters + batch.rejected, key=lambda each: each.source):
            self.leave_out(lines.lines[letter.source], letter.detail)

        ready = []
        for at, (source, label) in enumerate(zip(batch.sources, batch.labels, strict=True)):
            position = self._n_rows
            if at in batch.waited:
                self._settle(batch.waited[at].position, label, position - 1)
                continue
            features, weight = events[source].features, events[source].weight
            self._n_rows += 1
            if label is not None and position == self._n_given:
                ready.append(_Row(features, weight, label, position))
                self._n_given += 1
            else:
                self._store.add(_key(_ROW, position), _pack_row(features, weight))
                if label is not None:
                    self._settle(position, label, position)
        for _, event in batch.dropped:
            self._settle(event.position, None, event.position)
        yield from self._in_rounds(ready)
        yield from self._in_rounds(self._held(is_last=False))

    def finish(self) -> Iterator[Rows]:
        if self._n_lines and self.n_unusable and not self._n_rows:
            raise InputError(f"none of the {self.n_unusable:,} lines is a usable event")
        for message in left_out(self._join, self._counts):
            self._notes.add(message, message)
        return self._in_rounds(self._held(is_last=True))

    def leave_out(self, line: int, why: str) -> None:
        self._notes.add("unusable", f"line {line} is left out: {why}")
        self.n_unusable += 1

    def _settle(self, position: int, label: Label | None, arrival: int) -> None:
        self._store.add(_key(_OUTCOME, position), _encode((label, arrival)))

    def _held(self, *, is_last: bool) -> Iterator[_Row]:
        store = self._store
        while (position := self._n_given) < self._n_rows:
            store.spill()
            keys = _key(_ROW, position), _key(_OUTCOME, position)
            if (outcome := store.get(keys[1])) is None and not is_last:
                return
            row = _decode_row(store.get(keys[0]) or b"")
            for key in keys:
                store.delete(key)
            self._n_given += 1
            yield _Row(*row, *(_decode_outcome(outcome) if outcome else (None, position)))

    def _in_rounds(self, rows: Iterable[_Row]) -> Iterator[Rows]:
        rows = iter(rows)
        while part := list(islice(rows, ROUND_ROWS)):
            features, weights, labels, arrivals = map(list, zip(*part, strict=True))
            self._notes.compare_labels(dict.fromkeys(labels))
            yield Rows(features, labels, arrivals, weights if set(weights) != {1} else None)


def _pack_row(features: Features, weight: float) -> bytes:
    try:
        return _encode((features, weight))
    except OverflowError:  # MessagePack's integers have 64 bits; as text they read the same
        return _encode(({k: str(x) if type(x) is int else x for k, x in features.items()}, weight))


def _key(kind: bytes, position: int) -> bytes:
    return kind + position.to_bytes(8)
