"""Debezium's changes: a new row is an event, and an update that gives it a label is that label."""

from dataclasses import dataclass
from typing import Any

from ketflow_services.classifier.events import Event, EventRules, RecordLike
from ketflow_services.classifier.keys import id_in_key
from ketflow_services.classifier.paths import get_path, pop_path
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.logical import UNCHANGED
from ketflow_services.formats.mongodb import read_document

# Create, snapshot read, update, delete, truncate and message.
_OPERATIONS = ("c", "r", "u", "d", "t", "m")


def is_change(fields: dict[str, Any]) -> bool:
    if fields.get("op") not in _OPERATIONS:
        return False
    return any(type(fields.get(name)) is dict for name in ("after", "before")) or (
        type(source := fields.get("source")) is dict and "connector" in source
    )


@dataclass
class ChangeRules:
    row_rules: EventRules

    def read(self, change: dict[str, Any], record: RecordLike, is_label: bool) -> Event | None:
        """None for a change that is neither an event nor a label."""
        rules, operation = self.row_rules, change["op"]
        if operation not in "cru":
            return None
        row, before = (self._row(change.pop(name, None)) for name in ("after", "before"))
        if row is None:
            detail = "it is a Debezium change with no row in 'after'; have it send whole rows"
            raise Rejected("empty_event", detail)
        for path in rules.paths:  # Such as source.ts_ms for the time.
            if (value := get_path(change, path)) is not None and get_path(row, path) is None:
                row[path] = value
        if is_label := is_label or operation == "u":
            label = get_path(row, rules.label)
            if label in (None, "", UNCHANGED) or (
                operation == "u" and before and get_path(before, rules.label) == label
            ):
                return None
        key = rules.key_of(record) if record.key else None
        has_id = get_path(row, rules.id) is not None
        if type(key) is dict and (not has_id or (len(key) > 1 and rules.id in key)):
            # The key is the row's primary key. A column called id may be only a part of it.
            if len(key) == 1:
                pop_path(row, next(iter(key)))
            row[rules.id] = id_in_key(key)
        return rules.read(row, record, False, is_label)

    def _row(self, value: Any) -> dict[str, Any] | None:
        is_document = value and type(value) is str
        row = read_document(value) if is_document else value
        if type(row) is not dict:
            return None
        if is_document and "_id" in row:
            row.setdefault(self.row_rules.id, row.pop("_id"))
        self.row_rules.prefer_own_columns(row)
        return row
