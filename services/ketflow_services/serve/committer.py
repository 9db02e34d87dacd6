"""Commits one batch in a thread of its own, while the next is gathered and processed."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor

from ketflow_services.kafka.port import Cluster, Positions, Producer, RetriableError, TopicIds
from ketflow_services.kafka.topics import topic_ids
from ketflow_services.kafka.transaction import commit
from ketflow_services.serve.outputs import Outputs
from ketflow_services.serve.positions import is_recreated


class Committer:
    """A transaction begins only once the one before it has succeeded.

    So Kafka sees the same transactions as if each had been waited for. After a failure every call
    raises it, and the state in memory, which may be two batches ahead, must be dropped.
    """

    def __init__(
        self,
        cluster: Cluster,
        producer: Producer,
        topic_ids: TopicIds,
        group_metadata: object,
        *,
        is_member: bool,
    ) -> None:
        """`topic_ids` are those of the topics in which the offsets are reached."""
        self._cluster, self._producer, self._topic_ids = cluster, producer, topic_ids
        self._group = group_metadata, is_member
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
            if offsets:
                self._check_topics({each.topic for each in offsets})
            commit(self._producer, outputs, offsets, *self._group)
            then()

        self.wait()
        self._last = self._thread.submit(run)

    def wait(self) -> None:
        """Return once all that was started has been committed."""
        self._last.result()

    def close(self) -> None:
        """Call this before the producer is closed."""
        self._thread.shutdown()

    def _check_topics(self, topics: Collection[str]) -> None:
        """A client goes on at its old offset in a new topic of the same name, without a word."""
        for topic, id in topic_ids(self._cluster, topics).items():
            if is_recreated(self._topic_ids[topic], id):
                raise RetriableError(f"topic {topic} has been created again")
