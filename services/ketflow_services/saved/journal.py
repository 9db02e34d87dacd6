"""A page of the journal, which lists the input consumed since the last snapshot."""

from msgspec import Struct

from ketflow.saved.container import Format


class SavedJournalEntry(Struct):
    """A run of records from one partition. It starts where that partition's last entry ended."""

    partition: tuple[str, int]
    end: int
    records: int
    crc: int
    """Of the records' values, so that a replay knows whether it has read the same ones."""


class SavedJournalPage(Struct, rename={"entries": "spans"}):
    snapshot: int
    """The serial number of the snapshot that it follows. Pages of older ones are ignored."""
    entries: list[SavedJournalEntry]


JOURNAL_PAGE = Format("journal", 1, SavedJournalPage)
