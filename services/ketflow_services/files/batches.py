"""What the reader yields, and the one way in which rows become events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ketflow.data.values import Label
from ketflow_services.classifier.events import Features

WEIGHT_FIELD = "weight"


@dataclass(frozen=True)
class TableBatch:
    """Rows of a table, in any format."""

    features: Features
    """Float64 columns, and String ones where these rows hold some text. Rows that are sparse, or
    that held lists, are flat dictionaries instead."""
    ids: list[str | int]
    """As written. A row without one has its position in the file, from 0."""
    labels: list[Label | None]
    lines: Sequence[int]
    """Where each row is in the file, from 1."""
    done: float | None = None
    """The share of the file read so far. A pipe has none."""
    weights: list[float] | None = None
    """Where the format has weights apart from its columns, and one of these rows has one."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Types that the file declares and the values do not show, under any from --field."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> list[str]:
        """Of dictionaries, only those with a declared type."""
        return list(self.types) if isinstance(self.features, list) else self.features.columns

    def slice(self, start: int, stop: int) -> "TableBatch":
        rows = slice(start, stop)
        return replace(
            self,
            features=self.features[rows],
            ids=self.ids[rows],
            labels=self.labels[rows],
            lines=self.lines[rows],
            weights=self.weights and self.weights[rows],
        )

    def objects(self) -> Sequence[object]:
        """Each row's features, for msgspec to write as JSON."""
        if isinstance(self.features, list):
            return self.features
        return list(map(msgspec.Raw, self.features.write_ndjson().encode().splitlines()))

    def events(self) -> list[bytes]:
        """One JSON event a row, which the classifier reads exactly as it reads the row."""
        events = [
            {"id": row_id, "features": features, "label": label}
            for row_id, features, label in zip(self.ids, self.objects(), self.labels, strict=True)
        ]
        for event, weight in zip(events, self.weights or (), strict=False):
            if weight != 1:
                event[WEIGHT_FIELD] = weight
        return list(map(msgspec.json.Encoder().encode, events))


@dataclass(frozen=True)
class LineBatch:
    """Lines of a JSON Lines file, which the event decoder will check."""

    raw: list[bytes]
    lines: Sequence[int]
    done: float | None = None

    def __len__(self) -> int:
        return len(self.raw)

    def slice(self, start: int, stop: int) -> "LineBatch":
        return LineBatch(self.raw[start:stop], self.lines[start:stop], self.done)

    def events(self) -> list[bytes]:
        """The lines as they are, under whatever field names they have."""
        return self.raw


FileBatch = TableBatch | LineBatch
