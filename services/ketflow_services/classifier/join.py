"""Joins labels to events by id, whichever comes first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from ketflow.data.rows import TableBuilder
from ketflow.data.table import Table
from ketflow.data.values import Label
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.results import Counts
from ketflow_services.classifier.stores import BoundedStore, RecentFlags
from ketflow_services.saved.snapshot import SavedJoin, SavedRules, SavedWaiting

_encode = msgspec.msgpack.Encoder().encode
_decode_waiting = msgspec.msgpack.Decoder(SavedWaiting).decode
_decode_features = msgspec.msgpack.Decoder(dict[str, Any]).decode
_decode_label = msgspec.msgpack.Decoder(Label).decode


@dataclass
class Matches:
    """What the join adds to a batch, entry by entry."""

    labels: list[Label | None]
    """The label that stands. None for an unlabelled event, and for a label that found no event."""
    baselines: list[Label | None]
    """The latest label when the event came."""
    origins: dict[int, str]
    """For each late label that found its event, what `origin_of` said of that event."""
    rows: list[Table]
    """The features of those events."""


class LabelJoin:
    def __init__(self, rules: SavedRules, saved: SavedJoin | None = None) -> None:
        self._ignore = rules.ignore
        self._latest = saved.latest_label if saved else None
        self._waiting = BoundedStore(rules, saved.waiting if saved else None)
        self._early = BoundedStore(rules, saved.early if saved else None)
        # Ids that take no label any more: True if they had one, False if they were evicted.
        # Without this, such a label would count as early, and join the next event with its id.
        self._closed = RecentFlags(rules.max_pending, saved.closed if saved else None)

    @property
    def n_waiting(self) -> int:
        """Events without a label yet."""
        return len(self._waiting)

    @property
    def n_early(self) -> int:
        """Labels without an event yet."""
        return len(self._early)

    def match(
        self, batch: EventBatch, counts: Counts, origin_of: Callable[[int], str] | None = None
    ) -> Matches:
        """`origin_of` names the event at a source, for as long as it waits."""
        labels, baselines, origins, rows = list(batch.labels), [], {}, TableBuilder()
        latest, can_wait, has_early = self._latest, batch.can_wait, bool(self._early)
        for at, (id, label, is_event) in enumerate(
            zip(batch.ids, labels, batch.is_event, strict=True)
        ):
            baselines.append(latest)
            if is_event and can_wait:
                key = str(id)
                if has_early and (early := self._early.pop(key)) is not None:
                    counts["truth", "overruled"] += label is not None
                    labels[at] = label = _decode_label(early)
                if label is None:
                    origin = origin_of(batch.sources[at]) if origin_of else ""
                    self._wait(
                        key, SavedWaiting(msgspec.Raw(batch.packed[at]), latest, origin), counts
                    )
                else:
                    self._close(key, counts)
            elif not is_event:
                if event := self._take_event(str(id), label, counts):
                    baselines[at], origins[at] = event.baseline, event.origin
                    rows.append(self._features_of(event))
                else:
                    labels[at], label, has_early = None, None, True
            if label is not None:
                latest = label
        self._latest = latest
        return Matches(labels, baselines, origins, rows.tables())

    def left_out(self, counts: Counts) -> Iterator[str]:
        """At the end of a file, a line for each way in which its labels went unused."""
        totals = {
            "second labels for one event": counts["label", "repeated"]
            + counts["truth", "overruled"],
            "labels without an event": self.n_early + counts["early", "evicted"],
            "labels later than --max-pending allows": counts["label", "expired"],
        }
        yield from (f"left out {what}: {count:,}" for what, count in totals.items() if count)
        if count := counts["waiting", "replaced"]:
            yield (
                f"labelled events that replaced an unlabelled one with their id: {count:,}; "
                "if they are late labels, --ignore their other fields"
            )

    def to_record(self) -> SavedJoin:
        stores = self._waiting.to_record(), self._early.to_record()
        return SavedJoin(*stores, self._closed.to_record(), self._latest)

    def _wait(self, key: str, event: SavedWaiting, counts: Counts) -> None:
        for evicted in self._waiting.put(key, _encode(event)):
            self._closed.put(evicted, False)
            counts["waiting", "evicted"] += 1

    def _close(self, key: str, counts: Counts) -> None:
        if self._waiting.pop(key) is not None:
            counts["waiting", "replaced"] += 1
        self._closed.put(key, True)

    def _take_event(self, key: str, label: Label | None, counts: Counts) -> SavedWaiting | None:
        """The event that this label completes. Without one, the label may wait for it."""
        if (stored := self._waiting.pop(key)) is not None:
            self._closed.put(key, True)
            counts["label", "joined"] += 1
            return _decode_waiting(stored)
        had_label = key in self._early or self._closed.get(key)
        if had_label is None:
            counts["label", "early"] += 1
            counts["early", "evicted"] += len(self._early.put(key, _encode(label)))
        else:
            counts["label", "repeated" if had_label else "expired"] += 1
        return None

    def _features_of(self, event: SavedWaiting) -> dict[str, Any]:
        features = _decode_features(event.features)
        for name in self._ignore:  # the rules may have changed while it waited
            features.pop(name, None)
        return features
