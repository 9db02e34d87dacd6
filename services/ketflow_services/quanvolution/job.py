"""The job's loop: chunks go to workers, and their results to a sink, in order."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ketflow.quanvolution.extractor import PatchCounts, output_shape
from ketflow.saved.container import MAX_FILE_BYTES
from ketflow_services.quanvolution.images import ImageSource, RawImage, SkippedImage
from ketflow_services.quanvolution.task import ChunkResult, Task
from ketflow_services.quanvolution.workers import Pending, Workers

_CHUNK_BYTES = 12 << 20
_CHUNK_IMAGES = 512
# In amplitude updates, of which the native engine does some ten billion a second.
_CHUNK_WORK = 50_000_000_000
_QISKIT_CIRCUIT_WORK = 400_000


class Sink(Protocol):
    def unfinished(self, number: int, items: list[RawImage]) -> list[RawImage]:
        """Those of chunk `number` that no earlier run has finished. Chunks come in order."""

    def write(self, number: int, result: ChunkResult) -> None:
        """Once this returns, a kill does not lose the chunk."""

    def finish(self, skipped: list[SkippedImage]) -> None: ...


@dataclass
class NoOutput:
    """For a rehearsal. It leaves out what `real` has finished, and writes nothing."""

    real: Sink | None

    def unfinished(self, number: int, items: list[RawImage]) -> list[RawImage]:
        return self.real.unfinished(number, items) if self.real else items

    def write(self, number: int, result: ChunkResult) -> None:
        """The features are not the backend's."""

    def finish(self, skipped: list[SkippedImage]) -> None:
        """There is nothing to put together."""


@dataclass
class JobProgress:
    """Images done by this run and by earlier ones, those left out, and this run's work."""

    made: int = 0
    resumed: int = 0
    skipped: list[SkippedImage] = field(default_factory=list)
    counts: PatchCounts = field(default_factory=PatchCounts)

    @property
    def images(self) -> int:
        return self.made + self.resumed + len(self.skipped)

    def add(self, other: "JobProgress") -> None:
        self.made += other.made
        self.resumed += other.resumed
        self.skipped += other.skipped
        self.counts.add(other.counts)


def chunk_size(task: Task, source: ImageSource, wanted: int | None) -> int:
    """Images per chunk: few enough to hold in memory, and to lose only seconds to a kill.

    No clock is read, so every run cuts the same chunks.
    """
    if wanted:  # A chunk's features, with their ids, must fit in one saved file.
        return max(1, min(wanted, MAX_FILE_BYTES // 2 // (4 * math.prod(task.shape))))
    bank = task.bank
    n_features = math.prod(output_shape(bank, *task.preparation.shape))
    sample = [source.read(index) for index in range(0, len(source), len(source) // 8 + 1)]
    by_memory = _CHUNK_BYTES // max(4 * n_features, *(item.n_bytes for item in sample))
    overhead = 0 if task.backend == "native" else len(bank.filters) * _QISKIT_CIRCUIT_WORK
    by_time = _CHUNK_WORK // (n_features // bank.n_outputs * (bank.work + overhead))
    return max(1, min(_CHUNK_IMAGES, by_memory, by_time))


def run_job(
    source: ImageSource,
    order: Sequence[int],
    size: int,
    workers: Workers,
    sink: Sink,
    report: Callable[[JobProgress], None],
) -> JobProgress:
    """`report` is given each chunk's share of the progress, once that is safe."""
    total = JobProgress()
    under_way: deque[tuple[int, JobProgress, Pending | None]] = deque()

    def finish_oldest() -> None:
        number, step, pending = under_way.popleft()
        if pending is not None:
            result = pending()
            sink.write(number, result)
            step.add(JobProgress(len(result.ids), 0, result.skipped, result.counts))
        total.add(step)
        report(step)

    for number, start in enumerate(range(0, len(order), size)):
        items = [source.read(index) for index in order[start : start + size]]
        todo = sink.unfinished(number, items)
        pending = workers.submit(todo) if todo else None
        under_way.append((number, JobProgress(resumed=len(items) - len(todo)), pending))
        while len(under_way) >= workers.window:
            finish_oldest()
    while under_way:
        finish_oldest()
    sink.finish(total.skipped)
    return total
