"""Rows whose names are those of their type. Wide ones decode several times as fast as dicts."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec.structs import astuple

Cell = bool | int | float | str | None


class FixedRow(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """It is encoded and decoded as the dictionary that it stands for."""

    __struct_encode_fields__: ClassVar[tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.__struct_encode_fields__)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__struct_encode_fields__)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.__struct_encode_fields__, astuple(self), strict=True)


@lru_cache(maxsize=16)
def row_type(names: tuple[str, ...]) -> type[FixedRow]:
    """Raises `ValueError` for a name that JSON would have to escape.

    >>> dict(msgspec.json.decode('{"b": 2, "a": "x"}', type=row_type(("a", "b"))).items())
    {'a': 'x', 'b': 2}
    """
    rename = {f"_{at}": name for at, name in enumerate(names)}
    fields: list[Any] = [(attribute, Cell) for attribute in rename]
    made: Any = msgspec.defstruct("Row", fields, bases=(FixedRow,), rename=rename)
    return made  # type: ignore[no-any-return]
