"""Fills `Settings` from flags, then KETFLOW_* variables, then a TOML file."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin

from ketflow.errors import InputError
from ketflow_services.settings import Settings, flag_of

_PREFIX = "KETFLOW_"
_FIELDS = {each.name: each for each in fields(Settings) if each.metadata}
# Kubernetes sets these in every pod, for each Service whose name starts with "ketflow".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT.*|PORT_\d+_(TCP|UDP).*)")

_Entries = Iterator[tuple[str, object, str]]
"""A setting's name, its value as written, and where that was."""


def load_settings(
    flags: Mapping[str, object], environ: Mapping[str, str], config: Path | None = None
) -> Settings:
    """`flags` holds only what was typed. Unknown names and bad values are refused."""
    config = config or (Path(name) if (name := environ.get(_PREFIX + "CONFIG")) else None)
    entries = [
        *(_from_file(config) if config else ()),
        *_from_environment(environ),
        *((name, value, flag_of(name)) for name, value in flags.items()),
    ]
    values: dict[str, Any] = {}
    origins = {}
    for name, value, origin in entries:
        if get_origin(_FIELDS[name].type) is dict:
            # A column's name may hold "=", and so may a client option's value.
            value = _as_pairs(value, origin, str.rpartition if name == "field" else str.partition)
        values[name] = value
        origins[name] = origin
    return Settings(**values, given=frozenset(values), origins=origins)


def _from_file(path: Path) -> _Entries:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _FIELDS:
            raise _unknown(f"{key!r} in {path}", name, _FIELDS)
        yield name, value, f"{path}: {key}"


def _from_environment(environ: Mapping[str, str]) -> _Entries:
    known = {_PREFIX + name.upper(): name for name in _FIELDS}
    for variable, text in environ.items():
        if not variable.startswith(_PREFIX) or variable == _PREFIX + "CONFIG" or not text:
            continue
        if text.startswith(("tcp://", "udp://")) and variable.endswith("_PORT"):
            continue  # another of Kubernetes' service links
        if variable in known:
            is_list = get_origin(_FIELDS[known[variable]].type) in (tuple, dict)
            yield known[variable], text.split(",") if is_list else text, variable
        elif not _SERVICE_LINK.fullmatch(variable):
            raise _unknown(variable, variable, known)


def _unknown(origin: str, name: str, known: Iterable[str]) -> InputError:
    close = get_close_matches(name, list(known), n=1, cutoff=0.75)
    return InputError(
        f"{origin} is not a setting" + (f"; did you mean {close[0]}?" if close else "")
    )


def _as_pairs(
    written: object, origin: str, split: Callable[[str, str], tuple[str, str, str]]
) -> dict[str, str]:
    """A TOML table, or a list of NAME=VALUE."""
    if isinstance(written, dict):
        return dict(_flatten(written))
    if not isinstance(written, list | tuple) or not all("=" in str(pair) for pair in written):
        raise InputError(f"{origin} takes NAME=VALUE pairs")
    return {name.strip(): value for name, _, value in (split(str(p), "=") for p in written)}


def _flatten(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads `linger.ms = 5` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)
