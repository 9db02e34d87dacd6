"""Which records were consumed since the last snapshot, and what the store read for them."""

import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count, groupby, takewhile
from operator import attrgetter

import msgspec

from ketflow_services.kafka.compacted import Blob, read_blob
from ketflow_services.kafka.consuming import WaitHook, read_until
from ketflow_services.kafka.port import Cluster, ConsumerRecord, Message, Partition, Positions
from ketflow_services.saved.journal import JOURNAL_PAGE, SavedJournalEntry, SavedJournalPage
from ketflow_services.saved.store import READS, SavedLogHead, SavedReads
from ketflow_services.serve.positions import report_gap

_PAGE_ENTRIES = 32
_READS = "reads/"


class Journal:
    """Pages are written again as they fill, under keys that the next snapshot's journal reuses."""

    def __init__(self, snapshot: int) -> None:
        self.entries: list[SavedJournalEntry] = []
        self.records = 0
        self.n_bytes = 0
        self.read_keys: list[bytes] = []
        """Those of the store's reads, which the next snapshot deletes."""
        self._snapshot = snapshot
        self._n_stored = self._n_reads = 0

    def cut(self) -> None:
        """Note that the changelog covers the entries so far."""
        self._n_stored = len(self.entries)

    def add_reads(self, values: dict[bytes, bytes], head: SavedLogHead) -> list[Message]:
        reads = SavedReads(self._snapshot, values, head.token, head.first_needed, self._n_stored)
        data = READS.dumps(reads)
        messages = [*Blob(f"{_READS}{self._n_reads}", {}).replace(data)]
        self.read_keys += [key for key, _, _ in messages if key]
        self._n_reads += 1
        self.n_bytes += len(data)
        return messages

    def append(self, records: Sequence[ConsumerRecord], moved: Positions) -> list[Message]:
        """Add a batch, and return the pages that have changed."""
        first_page = max(0, len(self.entries) - 1) // _PAGE_ENTRIES
        ends: Positions = {}
        for place, group in groupby(records, attrgetter("topic", "partition")):
            run = list(group)
            values = b"".join([record.value or b"" for record in run])
            entry = self._extend(Partition(*place), run[-1].offset + 1)
            entry.records += len(run)
            entry.crc = zlib.crc32(values, entry.crc)
            ends[Partition(*place)] = entry.end
            self.n_bytes += len(values)
        for partition, offset in moved.items():
            if ends.get(partition) != offset:
                self._extend(partition, offset)
        self.records += len(records)
        return [
            (_key(at // _PAGE_ENTRIES), self._page(at), ())
            for at in range(first_page * _PAGE_ENTRIES, len(self.entries), _PAGE_ENTRIES)
        ]

    def _extend(self, partition: Partition, end: int) -> SavedJournalEntry:
        if len(self.entries) == self._n_stored or self.entries[-1].partition != partition:
            self.entries.append(SavedJournalEntry(partition, end, 0, 0))
        self.entries[-1].end = end
        return self.entries[-1]

    def _page(self, at: int) -> bytes:
        entries = self.entries[at : at + _PAGE_ENTRIES]
        return JOURNAL_PAGE.dumps(SavedJournalPage(self._snapshot, entries))


def read_journal(values: Mapping[bytes, bytes], snapshot: int) -> list[SavedJournalEntry]:
    """The journal that follows a snapshot, from the contents of the state topic."""
    entries: list[SavedJournalEntry] = []
    for stored in takewhile(bool, (values.get(_key(number), b"") for number in count())):
        page = JOURNAL_PAGE.loads(stored, SavedJournalPage, "the stored journal")
        if page.snapshot != snapshot:
            break
        entries += page.entries
    return entries


def read_reads(values: Mapping[bytes, bytes], snapshot: int, topic: str) -> SavedReads:
    """All that the store has read since a snapshot, and where its changelog stands."""
    found: dict[bytes, bytes] = {}
    last = SavedReads(snapshot, found, b"", 0, 0)
    for stored in takewhile(bool, (read_blob(f"{_READS}{n}", values, topic) for n in count())):
        reads = READS.loads(stored or b"", SavedReads, "the stored journal")
        if reads.snapshot != snapshot:
            break
        found |= reads.values
        last = msgspec.structs.replace(reads, values=found)
    return last


def keys_of_reads(values: Mapping[bytes, bytes]) -> list[bytes]:
    return [key for key in values if key.startswith(_READS.encode())]


def replay(
    cluster: Cluster,
    starts: Positions,
    entries: Sequence[SavedJournalEntry],
    accept_gaps: bool,
    on_wait: WaitHook,
) -> Iterator[ConsumerRecord]:
    """The journal's records again, in the order in which they were first consumed."""
    ends = {Partition(*entry.partition): entry.end for entry in entries}
    firsts, lasts = cluster.first_offsets(ends), cluster.end_offsets(ends)
    queues: dict[Partition, deque[ConsumerRecord]] = defaultdict(deque)
    positions, reported = dict(starts), set()
    with closing(cluster.consumer()) as consumer:
        consumer.assign({each: min(max(starts[each], firsts[each]), lasts[each]) for each in ends})
        readable = {each: min(ends[each], lasts[each]) for each in ends}
        incoming = read_until(cluster, consumer, readable, on_wait)
        for entry in entries:
            partition, found, crc = Partition(*entry.partition), 0, 0
            queue = queues[partition]
            while found < entry.records:
                while not queue and (record := next(incoming, None)):
                    place = Partition(record.topic, record.partition)
                    if record.offset < ends[place]:
                        queues[place].append(record)
                if not queue or queue[0].offset >= entry.end:
                    break
                found, crc = found + 1, zlib.crc32(queue[0].value or b"", crc)
                yield queue.popleft()
            while queue and queue[0].offset < entry.end:
                queue.popleft()
            if (found, crc) != (entry.records, entry.crc) and partition not in reported:
                reported.add(partition)
                problem = (
                    f"the model was last saved before offsets {positions[partition]} to "
                    f"{entry.end - 1} of {partition}, and records there have since been "
                    "deleted or changed, so they cannot be learned again"
                )
                report_gap(problem, accept_gaps)
            positions[partition] = entry.end


def _key(page: int) -> bytes:
    return f"journal/{page}".encode()
