"""Which records were consumed since the last snapshot, and in which order."""

import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count, groupby
from operator import attrgetter

from ketflow.saved.container import Format
from ketflow_services.kafka.compacted import WaitHook, read_until
from ketflow_services.kafka.port import Cluster, ConsumerRecord, Message, Partition, Positions
from ketflow_services.serve.batcher import report_gap

_PAGE_SPANS = 32


@dataclass
class Span:
    """A run of records from one partition. It starts where that partition's last span ended."""

    partition: Partition
    end: int
    records: int = 0
    crc: int = 0
    """Of the records' values, so that a replay knows whether it has read the same ones."""


@dataclass(frozen=True)
class _Page:
    snapshot: int
    """The serial number of the snapshot that it follows. Pages of older ones are ignored."""
    spans: list[Span]


_PAGE = Format("journal", 1, _Page)


class Journal:
    """Pages are written again as they fill, under keys that the next snapshot's journal reuses."""

    def __init__(self, snapshot: int) -> None:
        self.spans: list[Span] = []
        self.records = 0
        self.bytes = 0
        self._snapshot = snapshot

    def append(self, records: Sequence[ConsumerRecord], moved: Positions) -> list[Message]:
        """Note a batch, and return the pages that have changed."""
        first_page = max(0, len(self.spans) - 1) // _PAGE_SPANS
        ends: Positions = {}
        for place, group in groupby(records, attrgetter("topic", "partition")):
            run = list(group)
            values = b"".join([record.value or b"" for record in run])
            span = self._extend(Partition(*place), run[-1].offset + 1)
            span.records += len(run)
            span.crc = zlib.crc32(values, span.crc)
            ends[span.partition] = span.end
            self.bytes += len(values)
        for partition, offset in moved.items():
            if ends.get(partition) != offset:
                self._extend(partition, offset)
        self.records += len(records)
        return [
            (_key(at // _PAGE_SPANS), self._page(at), ())
            for at in range(first_page * _PAGE_SPANS, len(self.spans), _PAGE_SPANS)
        ]

    def _extend(self, partition: Partition, end: int) -> Span:
        if not self.spans or self.spans[-1].partition != partition:
            self.spans.append(Span(partition, end))
        self.spans[-1].end = end
        return self.spans[-1]

    def _page(self, at: int) -> bytes:
        return _PAGE.dumps(_Page(self._snapshot, self.spans[at : at + _PAGE_SPANS]))


def read_spans(values: Mapping[bytes, bytes], snapshot: int) -> list[Span]:
    """The journal that follows a snapshot, from the contents of the state topic."""
    spans: list[Span] = []
    for number in count():
        stored = values.get(_key(number))
        page = _PAGE.loads(stored, _Page, "the stored journal") if stored else None
        if page is None or page.snapshot != snapshot:
            break
        spans += page.spans
    return spans


def replay(
    cluster: Cluster,
    group: str,
    starts: Positions,
    spans: Sequence[Span],
    accept_gaps: bool,
    on_wait: WaitHook,
) -> Iterator[ConsumerRecord]:
    """The journal's records again, in the order in which they were first consumed."""
    ends = {span.partition: span.end for span in spans}
    firsts, lasts = cluster.first_offsets(ends), cluster.end_offsets(ends)
    queues: dict[tuple[str, int], deque[ConsumerRecord]] = defaultdict(deque)
    positions, warned = dict(starts), set()
    with closing(cluster.consumer(group)) as consumer:
        consumer.assign({each: min(max(starts[each], firsts[each]), lasts[each]) for each in ends})
        readable = {each: min(ends[each], lasts[each]) for each in ends}
        incoming = read_until(cluster, consumer, readable, on_wait)
        for span in spans:
            found = Span(span.partition, span.end)
            queue = queues[span.partition]
            while found.records < span.records:
                while not queue and (record := next(incoming, None)):
                    place = Partition(record.topic, record.partition)
                    if record.offset < ends[place]:
                        queues[place].append(record)
                if not queue or queue[0].offset >= span.end:
                    break
                found.records += 1
                found.crc = zlib.crc32(queue[0].value or b"", found.crc)
                yield queue.popleft()
            while queue and queue[0].offset < span.end:
                queue.popleft()
            if found != span and span.partition not in warned:
                warned.add(span.partition)
                problem = (
                    f"the model was last saved before offsets {positions[span.partition]} to "
                    f"{span.end - 1} of {span.partition}, and records there have since been "
                    "deleted or changed, so they cannot be learned again"
                )
                report_gap(problem, accept_gaps)
            positions[span.partition] = span.end


def _key(page: int) -> bytes:
    return f"journal/{page}".encode()
