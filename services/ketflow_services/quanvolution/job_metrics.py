"""The job's progress and memo hits, as Prometheus metrics."""

from prometheus_client import Metric

from ketflow_services.monitoring.health import Health
from ketflow_services.monitoring.metrics import counter, gauge, registry_of
from ketflow_services.quanvolution.job import JobProgress


class JobMetrics:
    def __init__(self, n_images: int) -> None:
        self.health = Health("active")
        self.registry = registry_of(self)
        self._n_images, self._total = n_images, JobProgress()

    def add(self, step: JobProgress) -> None:
        self._total.add(step)
        self.health.beat()

    def collect(self) -> list[Metric]:
        total, counts = self._total, self._total.counts
        return [
            gauge("quanvolution_job_images", "Images in the job.", self._n_images),
            gauge("quanvolution_done_images", "Images finished, by any run.", total.images),
            counter("quanvolution_unreadable_images", "Images skipped.", len(total.skipped)),
            counter("quanvolution_patches", "Patches filtered.", counts.patches),
            counter("quanvolution_memo_hits", "Patches found in the memo table.", counts.memo_hits),
            counter("quanvolution_circuits", "Circuits run.", counts.circuits),
            counter("quanvolution_shots", "Shots taken. An exact run takes none.", counts.shots),
        ]

    def resource(self, path: str) -> None:
        """The sidecar has no live page."""
