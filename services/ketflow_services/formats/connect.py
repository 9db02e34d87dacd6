"""Kafka Connect's JSON envelope, which carries a schema beside each payload."""

from functools import lru_cache
from typing import Any

import msgspec

from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.logical import (
    MISFITS,
    Convert,
    converter,
    converting,
    converting_each,
)


def is_connect(fields: dict[str, Any]) -> bool:
    if len(fields) != 2 or "payload" not in fields or "schema" not in fields:
        return False
    return (schema := fields["schema"]) is None or (type(schema) is dict and "type" in schema)


def payload_of(envelope: dict[str, Any]) -> Any:
    """With its logical types converted."""
    payload, schema = envelope["payload"], envelope["schema"]
    if payload is None or schema is None:
        return payload
    try:
        convert = _cached_converter(msgspec.json.encode(schema))
    except MISFITS as error:
        raise Rejected("bad_schema", f"its Connect schema is not valid ({error!r})") from None
    try:
        return convert(payload) if convert else payload
    except MISFITS as error:
        detail = f"its payload does not fit its Connect schema ({error})"
        raise Rejected("schema_mismatch", detail) from None


@lru_cache(maxsize=16)
def _cached_converter(schema: bytes) -> Convert | None:
    return _converter(msgspec.json.decode(schema))


def _converter(schema: dict[str, Any]) -> Convert | None:
    if convert := converter(schema.get("name"), schema.get("parameters")):
        return convert
    if inner := schema.get("items") or schema.get("values"):
        is_pairs = "keys" in schema and schema["keys"]["type"] != "string"
        of_each = converting_each(_converter(inner))
        if is_pairs:  # A map whose keys are not text is a list of pairs.
            return lambda pairs: (of_each or dict)({str(key): value for key, value in pairs})
        return of_each
    return converting({each["field"]: _converter(each) for each in schema.get("fields") or ()})
