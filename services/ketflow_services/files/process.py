"""Drives the pipeline from a file or a pipe."""

from collections.abc import Iterator, Sequence
from itertools import count, repeat
from pathlib import Path

from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.models import match_fields
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import BatchResult
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches

# A row's output grows with the number of classes, so a chunk of short rows is taken in parts.
_MAX_ROWS = 8192


def process_file(
    path: Path, pipeline: Pipeline, options: ReadOptions
) -> Iterator[tuple[BatchResult, Sequence[int]]]:
    """Yield each batch's result, with the line in the file of each of its inputs."""
    position, notes = 0, Notes(path)
    for chunk in read_batches(path, options):
        if isinstance(chunk, TableBatch) and not position:
            match_fields(pipeline.model, chunk.columns, chunk.types)
        for start in range(0, len(chunk), _MAX_ROWS):
            rows = chunk.slice(start, start + _MAX_ROWS)
            if isinstance(rows, TableBatch):
                events = EventBatch.of_frame(
                    rows.features, rows.ids, rows.labels, position, options.weight
                )
                if rows.weights:
                    events.weights = dict(enumerate(rows.weights))
                batch = pipeline.process_batch(events)
            else:
                records = map(
                    Record, rows.raw, repeat(None), repeat(""), repeat(0), count(position)
                )
                batch = pipeline.process(list(records))
                notes.compare_labels(batch.predictions.classes)  # the reader does so for tables
            notes.add_all(pipeline.field_notes.take())
            yield batch, rows.lines
            position += len(rows)
    notes.add_all(pipeline.field_notes.take(is_last=True))
