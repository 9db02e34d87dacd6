"""Decodes the JSON events that have their stream's usual fields, with no dict for the features."""

from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from ketflow.data.fixed_rows import Cell, FixedRow, row_type
from ketflow_services.classifier.events import Event

# A field that is out of its usual order is searched for among all the others.
_MOST_FIELDS = 2048
_FEWEST_MISSES = 8

_Shallow = Cell | dict[str, Cell]
decode_shallow = msgspec.json.Decoder(dict[str, _Shallow]).decode
"""It proves that no feature is nested, for less than a look at each would cost."""

_Decode = Callable[[bytes], dict[str, Any]]


class UsualFields:
    """It learns them from the events that were read in full, and saves only time."""

    def __init__(self, id: str, label: str, features: str) -> None:
        self._names = id, label, features
        self._decode: _Decode | None = None
        self._n_misses = 0
        self._previous: tuple[str, ...] = ()

    def decode(self, value: bytes) -> dict[str, Any] | None:
        """The id, the label and the features, under their names. None for any other record."""
        if self._decode is None:
            return None
        try:
            fields = self._decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        if fields[self._names[2]] is not None:
            self._n_misses = 0
        return fields

    def missed(self, value: bytes, event: Event) -> None:
        """After 8, 16, 32 ... such events in a row, the last two are compared."""
        if not event.features or event.problem:
            return
        self._n_misses = n = self._n_misses + 1
        if not n & (n + 1):
            self._previous = tuple(event.features)
        elif not n & (n - 1) and n >= _FEWEST_MISSES:
            self._decode, kept = None, tuple(event.features)
            if kept == self._previous and len(kept) <= _MOST_FIELDS:
                with suppress(ValueError, msgspec.DecodeError):
                    decode = self._decoder_like(decode_shallow(value), kept)
                    decode(value)
                    self._decode = decode

    def _decoder_like(self, example: dict[str, Any], kept: tuple[str, ...]) -> _Decode:
        """`kept` are the features that are left of it."""
        id, label, features = self._names
        others = tuple(name for name in example if name not in self._names)
        if (inner := example.get(features)) is None:
            decode = _struct_decoder([(name, Cell) for name in others], id, label)
            row_of = _projection(others, kept)

            def decode_flat(value: bytes) -> dict[str, Any]:
                found = decode(value)
                return {id: found.id, label: found.label, features: row_of(found)}

            return decode_flat

        # Without features, a record is a late label only if it has no other fields.
        own: Any = row_type(tuple(inner)) if others else row_type(tuple(inner)) | None
        fields = [(features, own) if others else (features, own, None)]
        decode = _struct_decoder([*fields, *((name, _Shallow) for name in others)], id, label)
        row_of, is_whole = _projection(tuple(inner), kept), tuple(inner) == kept

        def decode_nested(value: bytes) -> dict[str, Any]:
            found = decode(value)
            row = found._0 if is_whole or found._0 is None else row_of(found._0)
            return {id: found.id, label: found.label, features: row}

        return decode_nested


def _struct_decoder(fields: list[Any], id: str, label: str) -> Callable[[bytes], Any]:
    """The fields become `_0`, `_1` and so on. The id and the label may be absent."""
    rename = {f"_{at}": each[0] for at, each in enumerate(fields)} | {"id": id, "label": label}
    fields = [(f"_{at}", *each[1:]) for at, each in enumerate(fields)]
    fields += [("id", Cell, None), ("label", Cell, None)]
    kind = msgspec.defstruct("Fields", fields, rename=rename, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(kind).decode


def _projection(names: tuple[str, ...], kept: tuple[str, ...]) -> Callable[[Any], FixedRow]:
    """From a struct whose first fields have these names."""
    kind, places = row_type(kept), [names.index(name) for name in kept]
    pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
    return lambda struct: kind(*pick(astuple(struct)))
