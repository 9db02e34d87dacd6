"""What a record's key holds, and the id that it gives an event."""

from contextlib import suppress
from typing import Any

import msgspec

from ketflow_services.classifier.paths import get_path, within_row
from ketflow_services.formats.connect import is_connect, payload_of
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.framing import Headers, split_key
from ketflow_services.formats.json import read_json
from ketflow_services.formats.schemas import SchemaReaders


def read_key(key: bytes, headers: Headers, readers: SchemaReaders | None) -> Any:
    """A struct or a value. A key may be any bytes, so one that cannot be read is its own text."""
    framed = readers and (key[0] == 0 or headers) and split_key(key, headers)
    if framed or key[0] in b'{"':
        with suppress(Rejected):
            value = readers.read(*framed) if readers and framed else read_json(key)
            value = payload_of(value) if type(value) is dict and is_connect(value) else value
            if value or value == 0:
                return value
    return key.decode(errors="backslashreplace")


def id_in_key(key: Any, id_path: str | None = None) -> Any:
    """Of a struct: the field at the path, or its one field, or else all of it as JSON.

    >>> id_in_key({"order": 7}), id_in_key({"shop": "a", "order": 7})
    (7, '{"order":7,"shop":"a"}')
    """
    if type(key) is dict and id_path and (id := get_path(key, within_row(id_path))) is not None:
        key = id
    while type(key) is dict and len(key) == 1:
        [key] = key.values()
    if type(key) in (str, int, float):
        return key
    try:
        return msgspec.json.encode(key, order="sorted").decode()
    except RecursionError:
        return None
