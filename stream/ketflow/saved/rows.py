"""Records of rows, and of the blocks that they wait in."""

from msgspec import Struct

from ketflow.arrays import Doubles

SavedColumn = tuple[str, bool]
"""Its name, and whether it holds categories."""


class SavedTable(Struct):
    columns: list[SavedColumn]
    values: Doubles


class SavedBuffer(Struct):
    capacity: int
    n_rows: int
    table: SavedTable


class SavedClasses(Struct):
    labels: list[bool | int | float | str]


class SavedBlocks(Struct):
    labelled: SavedBuffer
    unlabelled: SavedBuffer
    labels: list[int]
    classes: SavedClasses
