"""Records of rows, and of the blocks that they wait in."""

from msgspec import Struct

from ketflow.arrays import Doubles

ColumnRecord = tuple[str, bool]
"""Its name, and whether it holds categories."""


class TableRecord(Struct):
    columns: list[ColumnRecord]
    values: Doubles


class BufferRecord(Struct):
    capacity: int
    n_rows: int
    table: TableRecord


class ClassesRecord(Struct):
    labels: list[bool | int | float | str]


class BlocksRecord(Struct):
    labelled: BufferRecord
    unlabelled: BufferRecord
    labels: list[int]
    classes: ClassesRecord
