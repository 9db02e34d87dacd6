"""Records of rows, and of the blocks that they wait in."""

from msgspec import Struct

from ketflow.arrays import Doubles, Ints, ShortInts

SavedColumn = tuple[str, int]
"""Its name and its kind."""


SavedField = tuple[str, str, bool, str]
"""Its name, its type, whether it is used, and a note."""


class SavedTable(Struct):
    columns: list[SavedColumn]
    widths: Ints
    """The number of cells in each row."""
    positions: ShortInts
    """Each cell's place in `columns`."""
    values: Doubles


class SavedBuffer(Struct):
    capacity: int
    table: SavedTable


class SavedClasses(Struct):
    labels: list[bool | int | float | str]


class SavedBlocks(Struct):
    labelled: SavedBuffer
    unlabelled: SavedBuffer
    labels: list[int]
    weights: list[float]
    classes: SavedClasses
