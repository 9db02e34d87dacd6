"""Joins labels to events by id, whichever comes first, and gives default labels at the timeout."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.fixed_rows import FixedRow
from ketflow.data.values import Label, read_label
from ketflow.errors import InputError
from ketflow_services.classifier.batch import EventBatch, Waited
from ketflow_services.classifier.clock import EventClock
from ketflow_services.classifier.closed import EXPIRED, OVERDUE, REPEATED, ClosedIds
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.early import EarlyLabels
from ketflow_services.classifier.events import Event, Id, RecordLike
from ketflow_services.classifier.results import Counts
from ketflow_services.classifier.stores import RecentFlags
from ketflow_services.classifier.waiting import (
    WaitingEvents,
    decode_features,
    decode_waiting,
    holds_label,
    id_of,
    is_same_row,
    pack_features,
)
from ketflow_services.saved.snapshot import SavedClock, SavedFlags, SavedJoin, SavedRules
from ketflow_services.saved.store import SavedWaiting
from ketflow_services.settings import milliseconds
from ketflow_services.store.buffered import Store
from ketflow_services.store.table import Entry

Features = dict[str, Any]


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
        self._names = None if saved.feature_names is None else set(saved.feature_names)
        self._time, self._ignore = rules.time, [*rules.ignore, *filter(None, [rules.weight])]
        self._n_left_held = self.waiting.n_held if self.default is None else 0
        self._usual_type: type = dict
        self._decode_usual: Callable[[msgspec.Raw], Any] | None = None

    def check_rules(self) -> None:
        """Only a table can do without a timeout."""
        if self.default is not None and not self._timeout:
            raise InputError("--default-label needs --label-timeout, to say when an event gets it")

    def match(
        self,
        events: Iterable[tuple[int, Event]],
        record_of: Callable[[int], RecordLike],
        counts: Counts,
        add_row: Callable[[Features], None],
        add_late_row: Callable[[Features], None] | None,
        origin_of: Callable[[int], str] | None = None,
    ) -> EventBatch:
        """The batch of these events, each beside its source, but for its rows.

        Each entry's features go to `add_row` or `add_late_row`, as the event is new or has waited.
        `origin_of` names the event at a source, for as long as it waits.
        """
        self.check_rules()
        self._batch = batch = EventBatch((), (), (), (), [], record_of)
        self._entries: list[tuple[int, Id, Label | None, bool, Label | None]] = []
        self._counts, self._add_late_row, self._origin_of = counts, add_late_row, origin_of
        self.waiting.unpredicted.clear()
        table, early, entries = self.waiting.table, self.early.table, self._entries
        is_plain, note_labelled, n_labelled = not self._timeout, self._labelled.put, 0
        for source, event in events:
            features, label = event.features, event.label
            if features is None:
                self._take_label(source, event.id, label)
            elif (
                label is not None
                and is_plain
                and not (table.n_entries or early.n_entries or event.problem)
                and not (self._names and self._has_none_of(self._names, features))
            ):
                # What `_take_event` does with a labelled event while nothing waits.
                if event.weight != 1:
                    batch.weights[len(entries)] = event.weight
                entries.append((source, event.id, label, True, self.latest_label))
                add_row(features)
                note_labelled(str(event.id), True)
                self.latest_label = label
                n_labelled += 1
            elif self._take_event(source, event, features):
                add_row(features)
        counts["event", "labelled"] += n_labelled
        if entries:
            columns = zip(*entries, strict=True)
            batch.sources, batch.ids, batch.labels, batch.is_event, batch.baselines = columns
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
            None if self._names is None else sorted(self._names),
            self.n_events,
        )

    def _place(self, batch: EventBatch) -> None:
        batch.first_position = self.n_events
        self.n_events += len(batch.ids) - len(batch.waited)

    def _take_event(self, source: int, event: Event, features: Features) -> bool:
        """False if the record turns out to be a label, or a dead letter."""
        key, label, counts = str(event.id).encode(), event.label, self._counts
        earlier = self.waiting.table.get(key)
        if label is not None and event.has_id and self._is_label(key, features, earlier):
            self._take_label(source, event.id, label)
            return False
        if event.problem:
            record = self._batch.record_of(source)
            self._batch.rejected.append(DeadLetter(source, *event.problem, record))
            return False
        if self._timeout or self._n_left_held:
            self._release(source, event)
            earlier = earlier and self.waiting.table.get(key)
        if self.early.table.n_entries and (early := self.early.pop(key)) is not None:
            counts["truth", "overruled"] += label is not None
            label = early
        counts["event", "unlabelled" if label is None else "labelled"] += 1
        if earlier:
            label = self._displace(source, key, earlier, features, label)
        at, baseline = len(self._entries), self.latest_label
        if label is None or self.default is not None:
            self._entries.append((source, event.id, None, True, baseline))
            origin = self._origin_of(source) if self._origin_of else ""
            packed, position = pack_features(features), self.n_events + at - len(self._batch.waited)
            waiting = SavedWaiting(packed, baseline, origin, event.weight, label, position)
            # An event that comes out of order waits no less than the others.
            time = max(event.time, self._clock.state.now)
            self._batch.started[self.waiting.add(key, time, waiting)] = at
            if type(features) is dict or type(features) is not self._usual_type:
                self._note_names(features)
            if self.waiting.is_over_limit():
                self._evict(source, len(waiting.features) + 2 * len(key))
        else:
            self._entries.append((source, event.id, label, True, baseline))
            if event.weight != 1:
                self._batch.weights[at] = event.weight
            self._labelled.put(str(event.id), True)
            self.latest_label = label
        return True

    def _is_label(self, key: bytes, fields: Features, earlier: Entry | None) -> bool:
        """Whether a labelled record has none of the features of the event with its id.

        An event that has done waiting is gone, so the features of all events stand in for its own.
        """
        if earlier:
            features = decode_features(decode_waiting(earlier.payload).features)
            return self._has_none_of(features, fields)
        names = self._names
        return bool(names and self._has_none_of(names, fields) and self._closed.get(key))

    def _has_none_of(self, names: Container[str], fields: Features) -> bool:
        for name, value in fields.items():
            if name in names and value is not None and name != self._time:
                return False
        return True

    def _note_names(self, features: Features | FixedRow) -> None:
        if isinstance(features, FixedRow) and set(self._ignore).isdisjoint(features):
            self._usual_type = type(features)
            self._decode_usual = msgspec.msgpack.Decoder(self._usual_type).decode
        if self._names is not None:
            self._names.update(features)
            if len(self._names) > MAX_FEATURES:
                self._names = None

    def _displace(
        self, source: int, key: bytes, earlier: Entry, features: Features, label: Label | None
    ) -> Label | None:
        """Make way for a new event with this id. Returns the new event's label."""
        if self.default is not None:
            event = decode_waiting(earlier.payload)
            if not is_same_row(event.features, pack_features(features)):
                self.waiting.give_up_id(key, earlier)
                return label
            # The same event has been sent twice, and its label must not be lost to the default.
            label = label if event.label is None else event.label
        else:
            self._counts["waiting", "replaced"] += label is not None
        self.waiting.remove(key, earlier)
        self._note_dropped(source, earlier)
        return label

    def _take_label(self, source: int, id: Id, label: Label | None) -> None:
        assert label is not None
        key, counts = str(id).encode(), self._counts
        if (entry := self.waiting.table.get(key)) is None:
            counts["label", self._keep_early(key, label)] += 1
        elif holds_label(entry):
            counts["label", "repeated"] += 1
        elif self.default is not None:
            counts["label", "joined"] += 1
            self.waiting.hold(key, entry, label)
        else:
            counts["label", "joined"] += 1
            self.waiting.remove(key, entry)
            self._closed.add(key, REPEATED, self.waiting.table.n_entries)
            self._complete(source, id, entry, decode_waiting(entry.payload), label)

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

    def _finish(self, source: int, released: Iterator[tuple[bytes, Entry]]) -> None:
        for key, entry in released:
            event, id = decode_waiting(entry.payload), id_of(key)
            label = self.default if event.label is None else event.label
            if id is not None:
                outcome = OVERDUE if event.label is None else REPEATED
                self._closed.add(key, outcome, self.waiting.table.n_entries)
            if label is None:
                self._counts["waiting", "timed_out"] += 1
                self._note_dropped(source, entry)
            else:
                self._counts["waiting", "defaulted"] += event.label is None
                self._complete(source, id or "", entry, event, label)

    def _complete(
        self, source: int, id: Id, entry: Entry, event: SavedWaiting, label: Label
    ) -> None:
        at, sample = len(self._entries), self.waiting.sample
        stands_for = sample.weight(entry) if sample.cut_offs else 1
        self._entries.append((source, id, label, False, event.baseline))
        self._batch.waited[at] = Waited(
            entry.number, event.origin, entry.attachment, stands_for, event.position
        )
        if (weight := stands_for * event.weight) != 1:
            self._batch.weights[at] = weight
        self.latest_label = label
        if self._add_late_row:
            self._add_late_row(self._unpack(event.features))

    def _unpack(self, packed: msgspec.Raw) -> Any:
        if self._decode_usual:
            try:
                return self._decode_usual(packed)
            except msgspec.ValidationError:
                pass
        features = decode_features(packed)
        for name in self._ignore:  # the rules may have changed while it waited
            features.pop(name, None)
        return features

    def _evict(self, source: int, newest_bytes: int) -> None:
        fullness = self.waiting.fullness
        self.limit_reached = max(fullness, key=fullness.__getitem__)
        for key, entry in self.waiting.evict(newest_bytes):
            self._counts["waiting", "evicted"] += 1
            self._note_dropped(source, entry)
            if id_of(key) is not None:
                self._closed.add(key, EXPIRED, self.waiting.table.n_entries)

    def _note_dropped(self, source: int, entry: Entry) -> None:
        if origin := decode_waiting(entry.payload).origin:
            self._batch.dropped.append((source, origin))
