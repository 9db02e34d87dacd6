"""What a reader raises. Whatever the bytes and the schema, it raises nothing else."""

from typing import Literal

from ketflow.errors import InputError

Reason = Literal[
    "too_large",
    "unreadable",
    "invalid_utf8",
    "invalid_json",
    "no_registry",
    "unknown_schema",
    "bad_schema",
    "schema_mismatch",
    "not_an_object",
    "too_deep",
    "name_clash",
    "bad_features",
    "too_many_features",
    "bad_id",
    "bad_label",
    "bad_time",
    "bad_weight",
    "empty_event",
    "too_many_classes",
]


class Rejected(InputError):
    """A record that is not an event."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
