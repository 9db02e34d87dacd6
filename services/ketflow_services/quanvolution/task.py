"""What a worker is told, what it does with a chunk of images, and what it sends back."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ketflow.arrays import Floats
from ketflow.backends.registry import make_backend
from ketflow.data.values import Label
from ketflow.quanvolution.bank import FilterBank
from ketflow.quanvolution.extractor import Extractor, PatchCounts, output_shape
from ketflow.quanvolution.pooling import feature_names
from ketflow_services.quanvolution.images import RawImage, SkippedImage
from ketflow_services.quanvolution.preparation import Preparation

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class ChunkResult:
    """The features of a chunk's readable images, the others, and the work that it took."""

    ids: list[str]
    labels: list[Label | None]
    digests: list[bytes]
    features: Floats
    skipped: list[SkippedImage]
    counts: PatchCounts


@dataclass(frozen=True)
class Task:
    bank: FilterBank
    preparation: Preparation
    backend: str
    memo_mb: float | None
    timeout: float

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's features."""
        return self.bank.spec.pooled_shape(output_shape(self.bank, *self.preparation.shape))

    @property
    def identity(self) -> str:
        """Features with one identity may be mixed."""
        height, width, channels = self.preparation.shape
        return (
            f"bank {self.bank.fingerprint} on {self.backend}, for {width}x{height}x{channels} "
            f"images on background {self.preparation.background:g}"
        )

    def extractor(self, budget: int | None = None) -> Extractor:
        shots, seed = self.bank.spec.shots, self.bank.spec.seed
        backend = make_backend(
            self.backend, shots=shots, seed=seed, budget=budget, timeout=self.timeout
        )
        return Extractor(self.bank, backend, self.memo_mb)

    def feature_frame(self, features: Floats) -> "pl.DataFrame":
        """Pooled features as the classifier takes them: one row of named columns per image."""
        import polars as pl

        names = feature_names(self.bank.fingerprint, self.shape)
        return pl.from_numpy(features.reshape(-1, len(names)), names, orient="row")


def process(task: Task, extractor: Extractor, items: list[RawImage]) -> ChunkResult:
    kept, images, skipped = task.preparation.prepare(items)
    extractor.tally = PatchCounts()
    features = extractor.transform(images, scaled=True)
    ids, labels = [item.id for item in kept], [item.label for item in kept]
    return ChunkResult(
        ids, labels, [item.digest for item in kept], features, skipped, extractor.tally
    )


_this_thread = threading.local()


def process_in_worker(task: Task, items: list[RawImage]) -> ChunkResult:
    """Each worker thread keeps its compiled filters and its memo table from chunk to chunk."""
    key = (task.identity, task.preparation, task.memo_mb, task.timeout)
    if getattr(_this_thread, "key", None) != key:
        _this_thread.extractor, _this_thread.key = task.extractor(), key
    return process(task, _this_thread.extractor, items)
