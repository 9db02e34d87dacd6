"""Joins labels to events by id, whichever comes first."""

from dataclasses import dataclass
from typing import Any

import msgspec

from ketflow.data.values import Label
from ketflow_services.classifier.results import Counts
from ketflow_services.classifier.stores import BoundedStore, RecentFlags


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """An event that has had its prediction and not its label."""

    features: dict[str, Any]
    baseline: Label | None
    """The latest label when it came, which is the no-change baseline's prediction for it."""
    ticket: str
    """What its emitted prediction is kept under."""


_encode = msgspec.msgpack.Encoder().encode
_decode_waiting = msgspec.msgpack.Decoder(Waiting).decode
_decode_label = msgspec.msgpack.Decoder(Label).decode


@dataclass
class LabelJoin:
    waiting: BoundedStore
    """Events without a label yet."""
    early: BoundedStore
    """Labels without an event yet."""
    closed: RecentFlags
    """Ids that take no label any more: True if they had one, False if they were evicted.

    Without this, such a label would pass for early and join the next event to use the id.
    """

    def add_labelled(self, key: str, counts: Counts) -> None:
        if key in self.waiting.entries:
            self.waiting.pop(key)
            counts["waiting", "replaced"] += 1
        self.closed.put(key, True)

    def add_unlabelled(self, key: str, event: Waiting, counts: Counts) -> None:
        try:
            packed = _encode(event)
        except OverflowError:  # MessagePack's integers have 64 bits; as text they read the same
            cells = event.features.items()
            event.features = {name: str(x) if type(x) is int else x for name, x in cells}
            packed = _encode(event)
        for evicted in self.waiting.put(key, packed):
            self.closed.put(evicted, False)
            counts["waiting", "evicted"] += 1

    def take_early(self, key: str) -> Label | None:
        stored = self.early.pop(key)
        return None if stored is None else _decode_label(stored)

    def add_label(self, key: str, label: Label, counts: Counts) -> Waiting | None:
        """Return the event that this label completes, if there is one."""
        if (stored := self.waiting.pop(key)) is not None:
            self.closed.put(key, True)
            counts["label", "joined"] += 1
            return _decode_waiting(stored)
        had_label = key in self.early.entries or self.closed.get(key)
        if had_label is None:
            counts["label", "early"] += 1
            if evicted := self.early.put(key, _encode(label)):
                counts["early", "evicted"] += len(evicted)
        else:
            counts["label", "repeated" if had_label else "expired"] += 1
        return None
