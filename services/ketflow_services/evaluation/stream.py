"""A file as rows with their true labels."""

from collections.abc import Iterator
from pathlib import Path

from ketflow_services.classifier.batch import split_weights
from ketflow_services.evaluation.event_rows import EventRows
from ketflow_services.evaluation.protocol import ROUND_ROWS, Rows
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from ketflow_services.settings import Settings


class FileStream:
    """Iterate once. `done` is the share of the file that has been handed out, None on a pipe."""

    def __init__(self, path: Path, options: ReadOptions, settings: Settings) -> None:
        self.done: float | None = None
        self.table: TableBatch | None = None
        """The latest rows, if the file is a table."""
        self._path, self._options = path, options
        self.notes = Notes(path)
        self._events = EventRows(settings, self.notes, [*settings.field, *options.known_features])

    @property
    def n_unusable(self) -> int:
        return self._events.n_unusable

    def __iter__(self) -> Iterator[Rows]:
        before = 0.0
        for batch in read_batches(self._path, self._options):
            for start in range(0, len(batch), ROUND_ROWS):
                part = batch.slice(start, start + ROUND_ROWS)
                if batch.done is not None:
                    self.done = before + (batch.done - before) * (start + len(part)) / len(batch)
                if isinstance(part, TableBatch):
                    self.table = part
                    yield self._rows_of(part)
                else:
                    yield from self._events.add(part)
            before = batch.done or 0.0
        yield from self._events.finish()

    def _rows_of(self, table: TableBatch) -> Rows:
        labels, default = table.labels, self._events.default_label
        if default is not None:
            labels = [default if each is None else each for each in labels]
        if self._options.weight is None:
            return Rows(table.features, labels, weights=table.weights)
        features, weights, problems = split_weights(table.features, self._options.weight)
        for row, problem in problems.items():
            self._events.leave_out(table.lines[row], problem)
        return Rows(features, [labels[row] for row in weights], weights=list(weights.values()))
