"""The quanvolution job's progress and memo hits, as metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from ketflow_services.monitoring.health import Health


class JobMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.health = Health()
        ProcessCollector(registry=self.registry)
        self._images = self._gauge("job_images", "Images in the job.")
        self._done = self._gauge("done_images", "Images finished, also those before a resume.")
        self._unreadable = self._counter("unreadable_images", "Images that could not be read.")
        self._patches = self._counter("patches", "Patches filtered.")
        self._memo_hits = self._counter("memo_hits", "Patches answered from the memo table.")
        self._circuits = self._counter("circuits", "Circuits run.")
        self._shots = self._counter("shots", "Shots taken. An exact run takes none.")

    def start(self, total_images: int, already_done: int = 0) -> None:
        self._images.set(total_images)
        self._done.set(already_done)
        self.health.state = "active"
        self.health.beat()

    def advance(
        self,
        images: int,
        *,
        unreadable: int = 0,
        patches: int = 0,
        memo_hits: int = 0,
        circuits: int = 0,
        shots: int = 0,
    ) -> None:
        """Add one chunk's work. `images` includes the unreadable ones."""
        self._done.inc(images)
        self._unreadable.inc(unreadable)
        self._patches.inc(patches)
        self._memo_hits.inc(memo_hits)
        self._circuits.inc(circuits)
        self._shots.inc(shots)
        self.health.beat()

    def resource(self, path: str) -> None:
        """The sidecar has no live page."""

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"ketflow_quanvolution_{name}", meaning, registry=self.registry)

    def _counter(self, name: str, meaning: str) -> Counter:
        return Counter(f"ketflow_quanvolution_{name}", meaning, registry=self.registry)
