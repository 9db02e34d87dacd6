"""What the reader yields, and the one way in which rows become events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from ketflow.data.values import Label

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class TableBatch:
    """Rows of a CSV or Parquet file."""

    features: "pl.DataFrame"
    """Float64 columns, and String ones where these rows hold some text."""
    ids: list[str | int]
    """As written. A row without one has its position in the file, from 0."""
    labels: list[Label | None]
    lines: Sequence[int]
    """Where each row is in the file, from 1."""
    done: float | None = None
    """The share of the file read so far. A pipe has none."""

    def __len__(self) -> int:
        return len(self.ids)

    def slice(self, start: int, stop: int) -> "TableBatch":
        rows = slice(start, stop)
        return TableBatch(
            self.features[rows], self.ids[rows], self.labels[rows], self.lines[rows], self.done
        )

    def events(self) -> list[bytes]:
        """One JSON event a row, which the classifier reads exactly as it reads the row."""
        encode = msgspec.json.Encoder().encode
        objects = self.features.write_ndjson().encode().splitlines()
        return [
            encode({"id": row_id, "features": msgspec.Raw(features), "label": label})
            for row_id, features, label in zip(self.ids, objects, self.labels, strict=True)
        ]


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
