"""Dotted paths. A field whose own name has a dot is found too."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

_ENVELOPE = re.compile(r"(payload(\.|$))?(after(\.|$))?")


def get_path(fields: dict[str, Any], path: str) -> Any:
    holder, name = _find(fields, path)
    return holder.get(name)


def pop_path(fields: dict[str, Any], path: str, default: None = None) -> Any:
    holder, name = _find(fields, path)
    return holder.pop(name, default)


def within_row(path: str) -> str:
    """Without the part that leads through a Connect or Debezium envelope to its row.

    >>> within_row("payload.after.status"), within_row("after"), within_row("payloads.a")
    ('status', '', 'payloads.a')
    """
    return _ENVELOPE.sub("", path, 1)


def has_only(fields: dict[str, Any], paths: Container[str], prefix: str = "") -> bool:
    """Whether every value is under one of the paths."""
    for name, value in fields.items():
        if (path := prefix + name) not in paths and (
            type(value) is not dict or len(path) > 256 or not has_only(value, paths, path + ".")
        ):
            return False
    return True


def _find(fields: dict[str, Any], path: str) -> tuple[dict[str, Any], str]:
    """The object that holds the field, and the field's name in it."""
    if path not in fields:
        for head, rest in _splits(path):
            if type(inner := fields.get(head)) is dict:
                holder, name = _find(inner, rest)
                if name in holder:
                    return holder, name
    return fields, path


@lru_cache(maxsize=1024)
def _splits(path: str) -> list[tuple[str, str]]:
    return [(path[:at], path[at + 1 :]) for at, letter in enumerate(path) if letter == "."]
