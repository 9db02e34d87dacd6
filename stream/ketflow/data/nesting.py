"""Flattens nested rows: objects into dotted names, and lists into vectors and sets."""

from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.values import read_number
from ketflow.errors import InputError

MAX_DEPTH = 32
MAX_NAME_LENGTH = 1024
LISTS = (list, tuple, set, frozenset, np.ndarray)

PLAIN_NUMBERS = frozenset({float, int, bool, type(None)})
_PLAIN = PLAIN_NUMBERS | {str}
_TEXT = {str}
_MOST_NAMES = 256

Flat = dict[str, Any]


class NestingError(InputError):
    def __init__(
        self,
        reason: Literal["too_deep", "name_clash", "too_many_features", "bad_features"],
        text: str,
    ) -> None:
        super().__init__(text)
        self.reason = reason


def flatten(row: Mapping[Any, Any], skip: Container[str] = ()) -> Flat:
    """A set is a tuple of text. A name in `skip` is left out, with all that is under it.

    >>> flatten({"pay": {"amount": 3}, "tags": ["web", "gift"], "at": [0.5, 2]})
    {'pay.amount': 3, 'tags': ('web', 'gift'), 'at.0': 0.5, 'at.1': 2}
    >>> flatten({"items": [{"sku": "a", "kg": 1.5}, {"sku": "b", "kg": 0.2}]})
    {'items.sku': ('a', 'b'), 'items.kg.0': 1.5, 'items.kg.1': 0.2}
    """
    flat: Flat = {}
    _add_object(flat, row, "", skip, 1)
    return flat


def _add_object(
    flat: Flat, fields: Mapping[Any, Any], prefix: str, skip: Container[str], depth: int
) -> None:
    if depth > MAX_DEPTH or len(prefix) > MAX_NAME_LENGTH:
        raise _past_limit(prefix, depth)
    names = _names_under(prefix)
    for key, value in fields.items():
        name, kind = names[key], type(value)
        if skip and name in skip:
            continue
        if kind not in _PLAIN:
            if kind is dict or (kind is not list and isinstance(value, Mapping)):
                _add_object(flat, value, name + ".", skip, depth + 1)
                continue
            if isinstance(value, LISTS):
                value = _add_list(flat, value, name, skip, depth)
                if not value:
                    continue
        if name in flat:
            raise _clash(name)
        flat[name] = value


class _Names(dict[Any, str]):
    """A name that is used again has its hash already, for every later lookup too."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __missing__(self, key: object) -> str:
        name = f"{self._prefix}{key}"
        if type(key) is str and len(self) < _MOST_NAMES and len(name) < _MOST_NAMES:
            self[key] = name
        return name


_names_under = lru_cache(maxsize=256)(_Names)


def _add_list(
    flat: Flat, items: Any, name: str, skip: Container[str], depth: int
) -> tuple[str, ...]:
    """Add its vector and the fields of its objects, and return its set."""
    kinds = set(map(type, items)) if type(items) is list else None
    if kinds == _TEXT:
        return _bounded(tuple(items), name)
    is_ordered = not isinstance(items, set | frozenset)
    if kinds is None or not kinds <= _PLAIN:
        values: list[Any] = []
        columns: dict[Any, list[Any]] = {}
        deepest = _gather(items, values, columns, name, depth + 1)
        if columns:
            _add_object(flat, columns, name + ".", skip, deepest + 1)
        items, kinds = values, set(map(type, values))
    if is_ordered and kinds <= PLAIN_NUMBERS:
        _add_vector(flat, items, name, skip)
        # Whole numbers may as well be ids, in any order. Training decides which reading matters.
        if bool in kinds or any(each is not None and each % 1 for each in items):
            return ()
    return _bounded(tuple(_member(each) for each in items if each is not None), name)


def _gather(
    items: Any, values: list[Any], columns: dict[Any, list[Any]], name: str, depth: int
) -> int:
    """Join lists within the list, and turn its objects into columns. Returns the depth reached."""
    if depth > MAX_DEPTH:
        raise _past_limit(name, depth)
    deepest = depth
    for item in items.ravel().tolist() if isinstance(items, np.ndarray) else items:
        if type(item) in _PLAIN:
            values.append(item)
        elif isinstance(item, Mapping):
            for key, value in item.items():
                if value is not None:  # A schema writes null where JSON leaves a field out.
                    columns.setdefault(key, []).append(value)
        elif isinstance(item, LISTS):
            deepest = max(deepest, _gather(item, values, columns, name, depth + 1))
        else:
            number = read_number(item)
            values.append(item if number is None or isinstance(item, str) else number)
    return deepest


def _add_vector(flat: Flat, numbers: list[Any], name: str, skip: Container[str]) -> None:
    if len(flat) + len(numbers) > MAX_FEATURES:
        raise NestingError(
            "too_many_features",
            f"the {len(numbers):,} numbers in {name[:80]!r} take the features over the limit of "
            f"{MAX_FEATURES:,}",
        )
    if len(name) > MAX_NAME_LENGTH:
        raise _past_limit(name, 0)
    # Lists of any length share a few tuples of names.
    pairs: Iterable[tuple[str, Any]]
    pairs = zip(_positions(name, 1 << len(numbers).bit_length()), numbers, strict=False)
    vector = {each: number for each, number in pairs if each not in skip} if skip else dict(pairs)
    if not flat.keys().isdisjoint(vector.keys()):
        raise _clash(next(each for each in vector if each in flat))
    flat |= vector


@lru_cache(maxsize=32)
def _positions(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}.{at}" for at in range(count))


def _member(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _bounded(members: tuple[str, ...], name: str) -> tuple[str, ...]:
    if len(members) > MAX_FEATURES:
        detail = f"{name[:80]!r} lists {len(members):,} values, over the limit of {MAX_FEATURES:,}"
        raise NestingError("too_many_features", detail)
    return members


def _past_limit(name: str, depth: int) -> NestingError:
    if depth > MAX_DEPTH:
        detail = f"{name.partition('.')[0][:80]!r} nests deeper than the limit of {MAX_DEPTH}"
        return NestingError("too_deep", detail)
    return NestingError("bad_features", f"a feature's name is over {MAX_NAME_LENGTH} characters")


def _clash(name: str) -> NestingError:
    return NestingError(
        "name_clash",
        f"two fields are both called {name[:80]!r} once nested names are joined by dots; "
        "rename one, or leave both out",
    )
