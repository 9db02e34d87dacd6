"""Looks for the field that may hold the label, for as long as no label has come."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.decode import RecordDecoder
from ketflow_services.classifier.events import Event, RecordLike
from ketflow_services.classifier.results import BatchResult
from ketflow_services.saved.snapshot import SavedRules

_FIRST_RECORDS, _LATER_RECORDS = 200, 2
_MAX_FIELDS = 1000
_MAX_CLASSES = 20
_LABEL_NAMES = ("label", "labels", "target", "class", "outcome", "truth", "y")


def search_rules(rules: SavedRules) -> SavedRules:
    """With no field for features, so that what lies beside those shows."""
    return msgspec.structs.replace(rules, features="\0", ignore=())


class LabelSearch:
    """It sees a sample, which depends on the batches, so it is only good for a hint."""

    def __init__(self) -> None:
        self.n_records = 0
        self.has_ids = False
        """Whether a late label could name its event."""
        self._values: dict[str, set[object]] = {}
        self._alone: set[str] = set()
        self._widest = 0

    def look_at_records(self, records: Sequence[RecordLike], decoder: RecordDecoder) -> None:
        """A few are read again, by a decoder that has the `search_rules`."""
        events = decoder.events([records[at] for at in self._sample(len(records))], BatchResult())
        self._look((event.features or {}, event.has_id) for _, event in events)

    def look_at_table(self, batch: EventBatch) -> None:
        rows = (batch.record_of(batch.sources[at]) for at in self._sample(len(batch.sources)))
        events = (msgspec.json.decode(row.value or b"", type=Event) for row in rows)
        self._look((event.features or {}, False) for event in events)

    def _sample(self, n_records: int) -> range:
        return range(n_records)[-max(_FIRST_RECORDS - self.n_records, _LATER_RECORDS) :]

    def _look(self, records: Iterable[tuple[Mapping[str, Any], bool]]) -> None:
        """Each record's fields but its id, and whether it has one."""
        for fields, has_id in records:
            self.n_records += 1
            self.has_ids |= has_id
            self._widest = max(self._widest, len(fields))
            for name, value in fields.items():
                if name not in self._values and len(self._values) == _MAX_FIELDS:
                    continue
                values = self._values.setdefault(name, set())
                if value is not None and len(values) <= _MAX_CLASSES:
                    values.add(hash(str(value)))
                if len(fields) == 1 < self._widest and has_id:
                    self._alone.add(name)

    @property
    def candidates(self) -> list[str]:
        """Fields whose values are few and recur, the last first."""
        most = min(_MAX_CLASSES, self.n_records // 2)
        return [name for name, each in list(self._values.items()) if 2 <= len(each) <= most][::-1]

    @property
    def likely(self) -> str | None:
        """A candidate that is named like a label, or that comes alone with an id as one does."""
        for name in self.candidates:
            word = name.rpartition(".")[2].lower()
            if word in _LABEL_NAMES or word.endswith("_label") or name in self._alone:
                return name
        return None
