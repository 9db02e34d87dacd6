"""Bounds on what a schema may make of a record."""

from ketflow.data.nesting import MAX_DEPTH
from ketflow_services.formats.errors import Rejected

MAX_SCHEMA_BYTES = 2 << 20
"""With all that it refers to."""
MAX_SCHEMA_PARTS = 200_000
"""Its types, each counted once for every depth at which it is used."""
MAX_VALUES = 4 << 20
"""In one decoded record."""


def too_deep() -> Rejected:
    return Rejected("too_deep", f"it nests deeper than the limit of {MAX_DEPTH}")


def too_many_values() -> Rejected:
    return Rejected("too_large", f"it may decode to over the limit of {MAX_VALUES:,} values")


def too_many_parts() -> Rejected:
    return Rejected("bad_schema", f"it has over the limit of {MAX_SCHEMA_PARTS:,} parts")
