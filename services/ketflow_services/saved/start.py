"""Where an application began to read, if it was not at the first record."""

from msgspec import Struct

from ketflow.saved.container import Format


class SavedStart(Struct):
    start_from: str
    """The setting, as it was given."""
    positions: list[tuple[tuple[str, int], int]]
    topic_ids: dict[str, str]


START = Format("start", 1, SavedStart)
