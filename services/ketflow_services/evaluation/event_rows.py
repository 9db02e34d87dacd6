"""JSON Lines events as rows, each with the label that the file gives it sooner or later."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Event, Record
from ketflow_services.classifier.join import LabelJoin
from ketflow_services.classifier.pipeline import rules_of
from ketflow_services.classifier.results import BatchResult, Counts
from ketflow_services.evaluation.protocol import ROUND_ROWS, Features, Rows
from ketflow_services.files.batches import LineBatch
from ketflow_services.files.notes import Notes
from ketflow_services.settings import Settings


@dataclass
class _HeldRow:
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
        self._rules = rules = rules_of(settings)
        self._decoder, self._join = RecordDecoder(rules, Topics()), LabelJoin(rules)
        self._counts: Counts = Counter()
        self._held: dict[int, _HeldRow] = {}
        """By position among the file's rows."""
        self._n_lines = self._n_rows = self._held_bytes = 0

    def add(self, lines: LineBatch) -> Iterator[Rows]:
        records = [Record(raw, offset=at) for at, raw in enumerate(lines.raw, self._n_lines)]
        self._n_lines += len(records)
        result = BatchResult()
        events = dict(self._decoder.events(records, result))
        for letter in result.dead_letters:
            self._notes.add(
                "unusable", f"line {lines.lines[letter.source]} is left out: {letter.detail}"
            )
        self.n_unusable += len(result.dead_letters)

        # The features stay here, as the baselines need them, so the join gets events without any.
        new = [source for source, event in events.items() if event.features is not None]
        positions = {source: str(row) for row, source in enumerate(new, self._n_rows)}
        bare = (
            (at, Event(e.id, {} if at in positions else None, e.label)) for at, e in events.items()
        )
        batch = EventBatch.collect(bare, records.__getitem__)
        matches = self._join.match(batch, self._counts, positions.__getitem__)

        ready: list[_HeldRow] = []
        for at, (source, label) in enumerate(zip(events, matches.labels, strict=True)):
            if (features := events[source].features) is not None:
                size = len(lines.raw[source])
                self._held[self._n_rows] = _HeldRow(features, label, self._n_rows, size)
                self._n_rows += 1
                self._held_bytes += size
            elif label is not None and (row := self._held.get(int(matches.origins[at]))):
                row.label, row.arrival = label, self._n_rows - 1
            elif label is not None:
                self._counts["label", "expired"] += 1
            while self._held and self._oldest_is_ready():
                ready.append(self._held.pop(self._n_rows - len(self._held)))
                self._held_bytes -= ready[-1].size
        self._notes.compare_labels(dict.fromkeys(row.label for row in ready))
        return _as_rows(ready)

    def finish(self) -> Iterator[Rows]:
        if self.n_unusable and not self._n_rows:
            raise InputError(f"none of the {self.n_unusable:,} lines is a usable event")
        for message in self._join.left_out(self._counts):
            self._notes.add(message, message)
        return _as_rows(list(self._held.values()))

    def _oldest_is_ready(self) -> bool:
        return (
            self._held[self._n_rows - len(self._held)].label is not None
            or len(self._held) >= self._rules.max_pending
            or self._held_bytes > self._rules.max_pending_bytes
        )


def _as_rows(ready: list[_HeldRow]) -> Iterator[Rows]:
    for start in range(0, len(ready), ROUND_ROWS):
        rows = ready[start : start + ROUND_ROWS]
        features, labels = [row.features for row in rows], [row.label for row in rows]
        yield Rows(features, labels, [row.arrival for row in rows])
