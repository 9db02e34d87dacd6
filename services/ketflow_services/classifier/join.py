"""Joins labels to events by id, whichever comes first, and gives default labels at the timeout."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from ketflow.data.values import Label, read_label
from ketflow.errors import InputError
from ketflow_services.classifier.batch import WAITED, EventBatch
from ketflow_services.classifier.chunks import Chunk
from ketflow_services.classifier.clock import EventClock
from ketflow_services.classifier.closed import EXPIRED, OVERDUE, REPEATED, ClosedIds
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.early import EarlyLabels
from ketflow_services.classifier.events import Event, Id, RecordLike, ignored_fields, source_of
from ketflow_services.classifier.results import Counts
from ketflow_services.classifier.seen_names import SeenNames, has_none_of
from ketflow_services.classifier.shaped_rows import EventFeatures
from ketflow_services.classifier.stored_rows import RowPacker, unpack_names, without_fields
from ketflow_services.classifier.stores import RecentFlags
from ketflow_services.classifier.waiting import WaitingEvents, id_of
from ketflow_services.saved.snapshot import SavedClock, SavedFlags, SavedJoin, SavedRules
from ketflow_services.saved.store import SavedRow, SavedWaiting
from ketflow_services.settings import milliseconds
from ketflow_services.store.buffered import Store

_COLUMNS = 6
"""Of an entry: its source, id, label, whether it is an event, its baseline and its row."""


def default_label_of(rules: SavedRules) -> Label | None:
    """0 and false are given as an event would give them, and not as text."""
    label: object = rules.default_label
    with suppress(msgspec.DecodeError):
        label = msgspec.json.decode(rules.default_label or "", type=bool | int | float)
    return read_label(label)


class LabelJoin:
    """With a default label, every event is learned at its timeout, whenever its label came.

    Otherwise the model, and the live scores, would hear of the reported class a whole timeout
    sooner than of the default one.
    """

    def __init__(self, rules: SavedRules, store: Store, saved: SavedJoin | None = None) -> None:
        saved = saved or SavedJoin(
            SavedFlags({}, {}), None, SavedClock(0, 0, 0, {}), [], None, [], 0
        )
        self.n_events = saved.n_events
        self.waiting = WaitingEvents(store, rules, saved.cut_offs)
        self.early = EarlyLabels(store, rules)
        self.latest_label, self.limit_reached = saved.latest_label, saved.limit_reached
        self.default = default_label_of(rules)
        self._timeout = milliseconds(rules.label_timeout or "")
        self._clock = EventClock(saved.clock if self._timeout else SavedClock(0, 0, 0, {}))
        self._closed = ClosedIds(store)
        # These stay in memory, so that a stream whose labels come with it never uses the disk.
        self._labelled = RecentFlags(saved.labelled)
        self._names = SeenNames(saved.feature_names)
        self._time, self._ignored = rules.time, tuple(ignored_fields(rules))
        self._ignored_since = saved.ignored_since
        self._n_left_held = self.waiting.n_held if self.default is None else 0

    def check_rules(self) -> None:
        """Only a table can do without a timeout."""
        if self.default is not None and not self._timeout:
            raise InputError("--default-label needs --label-timeout, to say when an event gets it")

    def match(
        self,
        chunks: Iterable[Chunk],
        record_of: Callable[[int], RecordLike],
        counts: Counts,
        *,
        late_rows: bool = True,
        origins: bool = False,
        features: bool = False,
    ) -> EventBatch:
        """The batch of these events.

        Without `late_rows`, an event that has waited has an entry and no row. With `origins`,
        an event keeps its partition and offset while it waits. `features` fills in the batch's.
        """
        self.check_rules()
        self._batch = batch = EventBatch.empty(record_of)
        self._counts, self._has_origins = counts, origins
        for chunk in chunks:
            *columns, listed = self._take_prompt(chunk) or self._take_each(chunk)
            batch.add_entries(*columns)
            rows = np.asarray(listed, np.int64)
            batch.add_rows(chunk, rows if late_rows else rows[rows != WAITED], features)
        self._place(batch)
        return batch

    def label_table(self, batch: EventBatch) -> None:
        """No label can come apart from its row, so a row without one gets the default at once."""
        if self.default is not None:
            batch.labels = [self.default if each is None else each for each in batch.labels]
        batch.baselines = baselines = []
        latest = self.latest_label
        for label in batch.labels:
            baselines.append(latest)
            latest = latest if label is None else label
        self.latest_label = latest
        self._place(batch)

    def to_record(self) -> SavedJoin:
        return SavedJoin(
            self._labelled.to_record(),
            self.latest_label,
            self._clock.state,
            self.waiting.sample.cut_offs,
            self.limit_reached,
            None if (names := self._names.names) is None else sorted(names),
            self.n_events,
            self._ignored_since,
        )

    def _place(self, batch: EventBatch) -> None:
        batch.first_position = self.n_events
        self.n_events += len(batch.ids) - len(batch.waited)

    def _take_prompt(self, chunk: Chunk) -> list[Any] | None:
        """What `_take_each` does with labelled events, where nothing waits or has waited."""
        waits = self.waiting.table.n_entries or self.early.table.n_entries or self._names.names
        if waits or self._timeout or not chunk.events or chunk.rows.min() < 0:
            return None
        if None in (labels := [event.label for event in chunk.events]):
            return None
        ids, weights = [each.id for each in chunk.events], [each.weight for each in chunk.events]
        if weights.count(1.0) < len(weights):
            self._batch.weights.update(enumerate(weights, len(self._batch.ids)))
        self._labelled.put_all(list(map(str, ids)))
        self._counts["event", "labelled"] += len(ids)
        baselines, self.latest_label = [self.latest_label, *labels[:-1]], labels[-1]
        return [chunk.sources, ids, labels, repeat(True, len(ids)), baselines, chunk.rows]

    def _take_each(self, chunk: Chunk) -> list[Any]:
        """The columns of its entries. A row is one of the chunk's table, or `WAITED`."""
        self._entries: list[Any] = []  # End to end: a tuple for each would keep the collector busy.
        batch, self._packer = self._batch, RowPacker(chunk.table)
        self._n_entries, self._n_unlabelled, self._n_joined = len(batch.ids), 0, 0
        n_before = self._n_entries - len(batch.waited)
        for source, event, row in chunk:
            if event.features is None:
                self._take_label(source, event.id, event.label)
            else:
                self._take_event(source, event, row)
        n_events = self._n_entries - len(batch.waited) - n_before
        self._counts["event", "labelled"] += n_events - self._n_unlabelled
        self._counts["event", "unlabelled"] += self._n_unlabelled
        self._counts["label", "joined"] += self._n_joined
        return [self._entries[column::_COLUMNS] for column in range(_COLUMNS)]

    def _take_event(self, source: int, event: Event, row: int) -> None:
        """Unless the record turns out to be a label, or a dead letter."""
        key, label, batch, waiting = str(event.id).encode(), event.label, self._batch, self.waiting
        earlier = waiting.table.get(key)
        if label is not None and event.has_id and self._is_label(key, event.features, earlier):
            self._take_label(source, event.id, label)
            return
        if event.problem:
            batch.rejected.append(DeadLetter(source, *event.problem, batch.record_of(source)))
            return
        if self._timeout or self._n_left_held:
            self._release(source, event)
            earlier = earlier and waiting.table.get(key)
        if self.early.table.n_entries and (early := self.early.pop(key)) is not None:
            self._counts["truth", "overruled"] += label is not None
            label = early
        self._n_unlabelled += label is None
        if label is None or self.default is not None:
            self._start_waiting(source, event, row, key, label, earlier)
        else:
            if earlier:
                self._counts["waiting", "replaced"] += 1
                self._drop(source, key, earlier)
            self._entries += source, event.id, label, True, self.latest_label, row
            if event.weight != 1:
                batch.weights[self._n_entries] = event.weight
            self._labelled.put(str(event.id), True)
            self.latest_label = label
        self._n_entries += 1

    def _start_waiting(
        self,
        source: int,
        event: Event,
        row: int,
        key: bytes,
        label: Label | None,
        earlier: SavedWaiting | None,
    ) -> None:
        batch, at, baseline = self._batch, self._n_entries, self.latest_label
        stored = self._packer.pack(row, self._names.add(event.features))
        if earlier:
            label = self._displace(source, key, earlier, stored, label)
        self._entries += source, event.id, None, True, baseline, row
        origin = source_of(batch.record_of(source)) if self._has_origins else ""
        # An event that comes out of order waits no less than the others.
        time = max(event.time, self._clock.state.now) if self._timeout else 0
        position = self.n_events + at - len(batch.waited)
        new = self.waiting.add(key, time, stored, baseline, origin, event.weight, label, position)
        batch.started[at] = new
        if self.waiting.is_over_limit():
            self._evict(source, new.n_bytes)

    def _is_label(self, key: bytes, fields: EventFeatures, earlier: SavedWaiting | None) -> bool:
        """Whether a labelled record has none of the features of the event with its id.

        An event that has done waiting is gone, so the features of all events stand in for its own.
        """
        if earlier:
            return has_none_of(set(unpack_names(earlier.row.names).values()), fields, self._time)
        return self._names.are_missing_from(fields, self._time) and bool(self._closed.get(key))

    def _displace(
        self, source: int, key: bytes, earlier: SavedWaiting, row: SavedRow, label: Label | None
    ) -> Label | None:
        """Make way for a new event with this id, which will wait. Returns its label."""
        if self.default is not None and earlier.row != row:
            self.waiting.give_up_id(key, earlier)
            return label
        self._drop(source, key, earlier)
        # Where the same event has been sent twice, its label must not be lost to the default.
        return label if self.default is None or earlier.label is None else earlier.label

    def _drop(self, source: int, key: bytes, event: SavedWaiting) -> None:
        self.waiting.table.remove(key, event)
        self._batch.dropped.append((source, event))

    def _take_label(self, source: int, id: Id, label: Label | None) -> None:
        assert label is not None
        key, table = str(id).encode(), self.waiting.table
        if (event := table.get(key)) is None:
            self._counts["label", self._keep_early(key, label)] += 1
        elif event.label is not None:
            self._counts["label", "repeated"] += 1
        elif self.default is not None:
            self._n_joined += 1
            self.waiting.hold(key, event, label)
        else:
            self._n_joined += 1
            table.remove(key, event)
            self._closed.add(key, REPEATED, table.n_entries)
            self._complete(source, id, event, label)

    def _keep_early(self, key: bytes, label: Label) -> str:
        """Keep a label that has found no event, unless that event has been. Returns its outcome."""
        if key in self.early:
            return "repeated"
        if (had_label := self._labelled.get(key.decode())) is not None:
            return "repeated" if had_label else "expired"
        if outcome := self._closed.get(key):
            return outcome.decode()
        self._counts["early", "evicted"] += self.early.add(key, label)
        # Then the limit is the likelier cause, and raising it is the first thing to try.
        return "expired" if self.limit_reached and self._closed.has_forgotten else "early"

    def _release(self, source: int, event: Event) -> None:
        """End the waits that this event's time ends."""
        if self._n_left_held:
            self._finish(source, self.waiting.release_held())
            self._n_left_held = self.waiting.n_held
        n_waiting = self.waiting.table.n_entries
        if self._timeout and self._clock.observe(event.partition, event.time, n_waiting):
            self._finish(source, self.waiting.release_due(self._clock.state, self._timeout))

    def _finish(self, source: int, released: Iterator[tuple[bytes, SavedWaiting]]) -> None:
        for key, event in released:
            id, label = id_of(key), self.default if event.label is None else event.label
            if id is not None:
                outcome = OVERDUE if event.label is None else REPEATED
                self._closed.add(key, outcome, self.waiting.table.n_entries)
            if label is None:
                self._counts["waiting", "timed_out"] += 1
                self._batch.dropped.append((source, event))
            else:
                self._counts["waiting", "defaulted"] += event.label is None
                self._complete(source, id or "", event, label)

    def _complete(self, source: int, id: Id, event: SavedWaiting, label: Label) -> None:
        batch, at, weight = self._batch, self._n_entries, event.weight
        if event.position < self._ignored_since:
            event.row = without_fields(event.row, self._ignored)
        self._entries += source, id, label, False, event.baseline, WAITED
        batch.waited[at], self.latest_label, self._n_entries = event, label, at + 1
        if self.waiting.sample.cut_offs:
            batch.stand_for[at] = self.waiting.sample.weight(event)
            weight *= batch.stand_for[at]
        if weight != 1:
            batch.weights[at] = weight

    def _evict(self, source: int, newest_bytes: int) -> None:
        fullness = self.waiting.fullness
        self.limit_reached = max(fullness, key=fullness.__getitem__)
        for key, event in self.waiting.evict(newest_bytes):
            self._counts["waiting", "evicted"] += 1
            self._batch.dropped.append((source, event))
            if id_of(key) is not None:
                self._closed.add(key, EXPIRED, self.waiting.table.n_entries)
