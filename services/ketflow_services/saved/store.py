"""Records of the store of waiting events, and of its changelog in Kafka."""

from msgspec import Struct

from ketflow.saved.container import Format

_Label = bool | int | float | str


class SavedEntry(Struct, array_like=True, gc=False):
    """A value in a table. Each queue is ordered by time, then by number."""

    queue: int
    time: int
    number: int
    n_bytes: int
    """What it counts for against a limit."""


class SavedEarlyLabel(SavedEntry, gc=False):
    label: _Label


class SavedRow(Struct, array_like=True, gc=False):
    names: bytes
    """Of all its features, also those that have no cell: a sorted list, in MessagePack."""
    keys: bytes
    values: bytes
    """Of its cells, as 64-bit integers and doubles."""


class SavedWaiting(SavedEntry, gc=False):
    """An event that has had its prediction, and has not been learned."""

    row: SavedRow
    baseline: _Label | None
    """The latest label when it came, which is the no-change baseline's prediction for it."""
    origin: str
    """On a learner, its partition and offset, which a scorer's prediction names too."""
    weight: float
    label: _Label | None
    """A label that is held until the event's timeout."""
    position: int
    """How many events came before it."""
    prediction: bytes = b""
    """As it was emitted, unless a scorer made it."""


class SavedTotals(Struct):
    """What one table of the store holds."""

    counts: dict[int, int]
    """Entries, by queue."""
    n_bytes: int
    n_added: int


class SavedChanges(Struct):
    """One write to the store: first the deletes, then the puts, then the deleted prefixes."""

    number: int
    deletes: list[bytes]
    puts: dict[bytes, bytes]
    prefixes: list[bytes]
    totals: dict[bytes, SavedTotals]
    """As they stand after this write."""


class SavedSweep(Struct):
    """A pass over the store that copies older entries into new segments."""

    record: int
    write: int
    """The record and the write at which it began."""
    next_key: bytes
    topic_id: str


class SavedLogHead(Struct):
    """Where the changelog stands after a segment."""

    token: bytes
    """Random, so that it names this segment in this history."""
    first_needed: int
    """The records from this number on hold every entry."""
    first_kept: int
    """Those before this number have been deleted."""
    topic_id: str
    """Of the topic that has all the needed records."""
    sweep: SavedSweep


class SavedSegment(Struct):
    """A write in the changelog. It is cut into records with consecutive numbers."""

    previous: bytes
    """The token of the segment before it. The first has none."""
    head: SavedLogHead
    changes: SavedChanges


class SavedLocalCopy(Struct):
    """How far a local store has followed the changelog. It is a value in that store."""

    head: SavedLogHead
    first_record: int
    next_record: int
    topic_id: str
    offset: int
    """The next segment is at this offset of that topic, or later."""
    n_writes: int
    totals: dict[bytes, SavedTotals]


class SavedReads(Struct):
    """What a transaction read from the store. With these, a replay needs no store."""

    snapshot: int
    """The serial number of the snapshot that it follows."""
    values: dict[bytes, bytes]
    """Only those that are older than the snapshot. A replay writes the others itself."""
    token: bytes
    """Of the changelog's last segment."""
    first_needed: int
    entries: int
    """How many entries of the journal that segment covers."""


SEGMENT = Format("store segment", 1, SavedSegment)
LOCAL_COPY = Format("local copy", 1, SavedLocalCopy)
READS = Format("store reads", 1, SavedReads)
