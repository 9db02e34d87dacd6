"""Events as columns: the one form in which records, files and frames go through the pipeline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import msgspec

from ketflow.data.rows import TableBuilder, read_rows
from ketflow.data.table import Table, empty_table
from ketflow.data.values import Label, read_label
from ketflow_services.classifier.events import Event, Id, Record, RecordLike, source_of

if TYPE_CHECKING:
    import polars as pl

_encode = msgspec.msgpack.Encoder().encode


@dataclass
class EventBatch:
    """Each column has an entry for every event and every late label, in the input's order."""

    sources: Sequence[int]
    """The index of its record or row in the input."""
    ids: Sequence[Id]
    labels: Sequence[Label | None]
    is_event: list[bool]
    """False for a late label."""
    rows: list[Table]
    """The features of the events."""
    record_of: Callable[[int], RecordLike]
    """The input at a source, for a dead letter."""
    can_wait: bool = False
    """Whether a label may come apart from its event. In a table it cannot."""
    packed: dict[int, bytes] = field(default_factory=dict)
    """By entry, the features of the events that may have to wait, as they came."""

    @classmethod
    def collect(
        cls,
        events: Iterable[tuple[int, Event]],
        record_of: Callable[[int], RecordLike],
        can_wait: bool = True,
    ) -> Self:
        """From events beside their sources. Their features are packed into tables as they come."""
        sources, ids, labels, is_event, packed = [], [], [], [], {}
        rows = TableBuilder()
        for at, (source, event) in enumerate(events):
            features, label = event.features, event.label
            if features is not None:
                rows.append(features)
                if label is None and can_wait:
                    packed[at] = _pack(features)
            sources.append(source)
            ids.append(event.id)
            labels.append(label)
            is_event.append(features is not None)
        return cls(sources, ids, labels, is_event, rows.tables(), record_of, can_wait, packed)

    @classmethod
    def of_events(cls, events: Sequence[Event]) -> Self:
        return cls.collect(enumerate(events), lambda at: _as_record(events[at], at))

    @classmethod
    def of_frame(
        cls, features: "pl.DataFrame", ids: Sequence[Id], labels: Sequence[Any], offset: int = 0
    ) -> Self:
        """`offset` is the position of the first row in its file."""

        def record_of(row: int) -> Record:
            cells = features.row(row, named=True) if features.width else {}
            return _as_record(Event(ids[row], cells, labels[row]), offset + row)

        plain = list(map({each: read_label(each) for each in dict.fromkeys(labels)}.get, labels))
        rows = read_rows(features) if features.width else [empty_table(len(ids))]
        return cls(range(len(ids)), ids, plain, [True] * len(ids), rows, record_of)

    def origin(self, source: int) -> str:
        return source_of(self.record_of(source))


def _as_record(event: Event, offset: int) -> Record:
    return Record(msgspec.json.encode(event, enc_hook=str), offset=offset)


def _pack(features: dict[str, Any]) -> bytes:
    try:
        return _encode(features)
    except OverflowError:  # MessagePack's integers have 64 bits; as text they read the same
        return _encode({name: str(x) if type(x) is int else x for name, x in features.items()})
