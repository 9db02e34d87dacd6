"""Events as columns: the one form in which records, files and frames reach the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from ketflow.arrays import Ints
from ketflow.data.rows import read_rows
from ketflow.data.table import Table, empty_table
from ketflow.data.values import Label, read_label
from ketflow_services.classifier.chunks import Chunk
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import (
    Event,
    Features,
    Id,
    Record,
    RecordLike,
    read_weight,
)
from ketflow_services.classifier.names import spelling_in
from ketflow_services.classifier.stored_rows import append_rows
from ketflow_services.formats.errors import Rejected
from ketflow_services.saved.store import SavedWaiting

if TYPE_CHECKING:
    import polars as pl

WAITED = -1


@dataclass
class EventBatch:
    """An entry for every new event, and one for every event that has done waiting, in order."""

    sources: Sequence[int]
    """The index in the input of the record or row that has caused it."""
    ids: Sequence[Id]
    labels: Sequence[Label | None]
    """The label to learn now."""
    is_event: Sequence[bool]
    """False for an event that has waited."""
    rows: list[Table]
    record_of: Callable[[int], RecordLike]
    """The input at a source, for a dead letter."""
    baselines: Sequence[Label | None] = ()
    """The latest label when the event came."""
    weights: dict[int, float] = field(default_factory=dict)
    """By entry, those that are not 1."""
    waited: dict[int, SavedWaiting] = field(default_factory=dict)
    started: dict[int, SavedWaiting] = field(default_factory=dict)
    """By entry, the events that have done waiting, and those that have begun to."""
    stand_for: dict[int, int] = field(default_factory=dict)
    """By entry, how many events one stands for, where only a sample could wait."""
    dropped: list[tuple[int, SavedWaiting]] = field(default_factory=list)
    """Each event that has left the store unlearned, after the source of that."""
    rejected: list[DeadLetter] = field(default_factory=list)
    features: "Sequence[Any] | pl.DataFrame" = ()
    """What `rows` were read from, where reasons need their words."""
    first_position: int = 0
    """How many events the stream had before these."""

    @classmethod
    def empty(cls, record_of: Callable[[int], RecordLike]) -> Self:
        """To be added to."""
        return cls([], [], [], [], [], record_of, [], features=[])

    @classmethod
    def of_frame(
        cls,
        features: Features,
        ids: Sequence[Id],
        labels: Sequence[Any],
        offset: int = 0,
        weight: str | None = None,
    ) -> Self:
        """`offset` is the position of the first row in its file. `weight` names a column."""

        def record_of(row: int) -> Record:
            if isinstance(features, list):
                cells = features[row]
            else:
                cells = features.row(row, named=True) if features.width else {}
            return as_record(Event(ids[row], cells, labels[row]), offset + row)

        plain = list(map({each: read_label(each) for each in dict.fromkeys(labels)}.get, labels))
        batch, frame = cls(range(len(ids)), ids, plain, (), [], record_of), features
        if weight is not None:
            frame, weights, problems = split_weights(features, weight)
            batch.sources, batch.weights = list(weights), dict(enumerate(weights.values()))
            batch.ids, batch.labels = [ids[row] for row in weights], [plain[row] for row in weights]
            batch.rejected = [
                DeadLetter(row, "bad_weight", why, record_of(row)) for row, why in problems.items()
            ]
        batch.is_event, batch.features = [True] * len(batch.ids), frame
        has_cells = isinstance(frame, list) or frame.width
        batch.rows = read_rows(frame) if has_cells else [empty_table(len(batch.ids))]
        return batch

    def add_entries(self, *columns: Iterable[Any]) -> None:
        """Their sources, ids and labels, whether each is an event, and their baselines."""
        own: Any = self.sources, self.ids, self.labels, self.is_event, self.baselines
        for column, more in zip(own, columns, strict=True):
            column += more

    def add_rows(self, chunk: Chunk, rows: Ints, features: bool) -> None:
        """For the last entries, each one's row in the chunk, or `WAITED`."""
        table = chunk.table
        if features:
            by_row = {row: event.features for _, event, row in chunk if row >= 0}
            self.features += list(map(by_row.get, rows.tolist()))  # type: ignore[operator]
        if self.waited and len(places := (rows == WAITED).nonzero()[0]):
            late = [self.waited[at].row for at in (places + len(self.ids) - len(rows)).tolist()]
            rows[places] = np.arange(len(table), len(table) + len(late))
            table = append_rows(table, late)
        if len(rows):
            self.rows.append(table.take(rows))


def split_weights(rows: Features, name: str) -> tuple[Features, dict[int, float], dict[int, str]]:
    """The features and the weights of the rows whose weight is good, and why the others' is not."""
    weights, problems = {}, {}
    if isinstance(rows, list):
        rows = list(map(dict, rows))
        cells = [row.pop(name if name in row else spelling_in([*row], name), None) for row in rows]
    else:
        column = spelling_in(rows.columns, name)
        cells = rows[column].to_list()
    for row, cell in enumerate(cells):
        try:
            weights[row] = read_weight(cell)
        except Rejected as error:
            problems[row] = str(error)
    if isinstance(rows, list):
        return [rows[row] for row in weights], weights, problems
    return (rows[list(weights)] if problems else rows).drop(column), weights, problems


def as_record(event: Event, offset: int) -> Record:
    return Record(msgspec.json.encode(event, enc_hook=str), offset=offset)
