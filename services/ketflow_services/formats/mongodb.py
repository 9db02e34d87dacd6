"""MongoDB's Extended JSON, in which Debezium sends a document as text."""

from typing import Any

from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json
from ketflow_services.formats.logical import MISFITS, Convert, timestamp

_TYPES: dict[str, Convert] = {
    "$oid": str,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": float,
    "$date": lambda value: value if isinstance(value, str) else timestamp(value, 1000),
}


def read_document(text: str) -> Any:
    document = read_json(text.encode())
    try:
        return _plain(document)
    except MISFITS as error:
        raise Rejected("invalid_json", f"it is not valid Extended JSON ({error})") from None


def _plain(value: Any) -> Any:
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is not dict:
        return value
    fields = {name: _plain(each) for name, each in value.items()}
    if len(fields) == 1 and (name := next(iter(fields))) in _TYPES:
        return _TYPES[name](fields[name])
    return fields
