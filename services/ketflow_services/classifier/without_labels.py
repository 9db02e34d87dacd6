"""What a scorer has in place of the join: it keeps no events, and skips late labels."""

from collections.abc import Callable, Iterable

import numpy as np

from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.chunks import Chunk
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import Event, RecordLike
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.seen_names import SeenNames
from ketflow_services.classifier.stores import RecentFlags
from ketflow_services.saved.snapshot import SavedFlags


class AwaitedIds:
    """The latest events that came without a label, by which a label with other fields is known.

    A record with any other id might be a new kind of event, which must not go unanswered.
    """

    def __init__(self, time: str | None) -> None:
        self._time, self._names = time, SeenNames()
        self._is_awaited = RecentFlags(SavedFlags({}, {}))

    def add(self, event: Event) -> None:
        if event.label is None:
            self._names.add(event.features)
        self._is_awaited.put(str(event.id), event.label is None)

    def is_label(self, event: Event) -> bool:
        if event.label is None or not event.has_id or not self._is_awaited.get(str(event.id)):
            return False
        return self._names.are_missing_from(event.features, self._time)


def without_labels(
    chunks: Iterable[Chunk],
    record_of: Callable[[int], RecordLike],
    result: BatchResult,
    awaited: AwaitedIds | None = None,
    *,
    features: bool,
) -> EventBatch:
    """`features` fills in the batch's."""
    batch = EventBatch.empty(record_of)
    for chunk in chunks:
        sources, ids, labels, rows = [], [], [], []
        for source, event, row in chunk:
            if event.features is None or (awaited and awaited.is_label(event)):
                result.counts["label", "skipped"] += 1
            elif event.problem:
                result.reject(DeadLetter(source, *event.problem, record_of(source)))
            else:
                sources.append(source)
                ids.append(event.id)
                labels.append(event.label)
                rows.append(row)
                if awaited:
                    awaited.add(event)
        batch.add_entries(sources, ids, labels, [True] * len(ids), ())
        batch.add_rows(chunk, np.array(rows, np.int64), features)
    result.count_events(batch.labels)
    return batch
