"""Commits one batch in a thread of its own, while the next is gathered and processed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from ketflow_services.kafka.port import Positions, Producer
from ketflow_services.kafka.transaction import commit
from ketflow_services.serve.outputs import Outputs


class Committer:
    """A transaction begins only once the one before it has succeeded.

    So Kafka sees the same transactions as if each had been waited for. After a failure every call
    raises it, and the state in memory, which may be two batches ahead, must be dropped.
    """

    def __init__(self, producer: Producer, group_metadata: object) -> None:
        self._producer, self._group_metadata = producer, group_metadata
        self._thread = ThreadPoolExecutor(1, "commit")
        self._last: Future[None] = self._thread.submit(lambda: None)

    @property
    def is_busy(self) -> bool:
        return not self._last.done()

    def start(
        self, outputs: Outputs, offsets: Positions, then: Callable[[], None] = lambda: None
    ) -> None:
        """`then` is called in the other thread, if the transaction has succeeded."""

        def run() -> None:
            commit(self._producer, outputs, offsets, self._group_metadata)
            then()

        self.wait()
        self._last = self._thread.submit(run)

    def wait(self) -> None:
        """Return once all that was started has been committed."""
        self._last.result()

    def close(self) -> None:
        """Call this before the producer is closed."""
        self._thread.shutdown()
