"""JSON Lines events as rows, each with the label that the file gives it sooner or later."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.classifier.events import Event, Record, Rejected
from ketflow_services.classifier.join import Waiting
from ketflow_services.classifier.left_out import labels_left_out
from ketflow_services.classifier.state import Rules, State
from ketflow_services.evaluation.protocol import ROUND_ROWS, Features, Rows
from ketflow_services.files.batches import LineBatch
from ketflow_services.files.notes import Notes
from ketflow_services.settings import Settings


@dataclass
class _Row:
    features: Features
    label: Label | None
    arrival: int
    size: int


class EventRows:
    """Holds a row back until its label has been read, within the limits on pending events.

    The learners still get that label no sooner than the file gave it.
    """

    def __init__(self, settings: Settings, notes: Notes) -> None:
        self.n_unusable = 0
        self._notes = notes
        self._rules = rules = Rules.of(settings)
        self._decoder = rules.decoder()
        self._join = State.empty(rules).join
        self._counts: Counter[tuple[str, str]] = Counter()
        self._held: dict[int, _Row] = {}
        self._n_lines = self._n_rows = self._held_bytes = 0

    def add(self, batch: LineBatch) -> Iterator[Rows]:
        ready: list[_Row] = []
        for raw, line in zip(batch.raw, batch.lines, strict=True):
            try:
                self._add(self._decoder.decode(raw, Record(raw, offset=self._n_lines)), len(raw))
            except Rejected as reason:
                self._notes.add("unusable", f"line {line} is left out: {reason}")
                self.n_unusable += 1
            self._n_lines += 1
            while self._held and self._oldest_is_ready():
                ready.append(self._held.pop(self._n_rows - len(self._held)))
                self._held_bytes -= ready[-1].size
        self._notes.compare_labels(dict.fromkeys(row.label for row in ready))
        return _as_rows(ready)

    def finish(self) -> Iterator[Rows]:
        if self.n_unusable and not self._n_rows:
            raise InputError(f"none of the {self.n_unusable:,} lines is a usable event")
        for message in labels_left_out(self._counts, len(self._join.early.entries)):
            self._notes.add(message, message)
        return _as_rows(list(self._held.values()))

    def _add(self, event: Event, size: int) -> None:
        key, label = str(event.id), event.label
        if event.features is not None:
            if (early := self._join.take_early(key)) is not None:
                self._counts["truth", "overruled"] += label is not None
                label = early
            if label is None:
                self._join.add_unlabelled(key, Waiting({}, None, str(self._n_rows)), self._counts)
            else:
                self._join.add_labelled(key, self._counts)
            self._held[self._n_rows] = _Row(event.features, label, self._n_rows, size)
            self._n_rows += 1
            self._held_bytes += size
        elif label is not None and (waiting := self._join.add_label(key, label, self._counts)):
            if row := self._held.get(int(waiting.ticket)):
                row.label, row.arrival = label, self._n_rows - 1
            else:
                self._counts["label", "expired"] += 1

    def _oldest_is_ready(self) -> bool:
        return (
            self._held[self._n_rows - len(self._held)].label is not None
            or len(self._held) >= self._rules.max_pending
            or self._held_bytes > self._rules.max_pending_bytes
        )


def _as_rows(ready: list[_Row]) -> Iterator[Rows]:
    for start in range(0, len(ready), ROUND_ROWS):
        rows = ready[start : start + ROUND_ROWS]
        features, labels = [row.features for row in rows], [row.label for row in rows]
        yield Rows(features, labels, [row.arrival for row in rows])
