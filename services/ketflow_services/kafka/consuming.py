"""Consumes partitions up to given offsets."""

import time
from collections.abc import Callable, Iterator

from ketflow_services.kafka.port import Cluster, Consumer, ConsumerRecord, Positions, RetriableError

# Longer than a default broker takes to abort a crashed instance's transaction.
_LONGEST_WAIT_SECONDS = 45

WaitHook = Callable[[], None]
"""Called all through a long wait. It may report liveness, or raise to end the wait."""


def read_until(
    cluster: Cluster,
    consumer: Consumer,
    ends: Positions,
    on_wait: WaitHook = lambda: None,
) -> Iterator[ConsumerRecord]:
    """Read until every partition has reached its end. Later records may come too.

    Markers and aborted records take offsets, so the consumer's position decides, not the last
    record's offset. An open transaction before an end is waited for.
    """
    moved = checked = time.monotonic()
    positions = {each: consumer.position(each) for each in ends}
    while any(positions[each] < end for each, end in ends.items()):
        on_wait()
        yield from consumer.poll(500, 0.02)
        before, positions = positions, {each: consumer.position(each) for each in ends}
        now = time.monotonic()
        if positions != before:
            moved = checked = now
        elif now - moved > _LONGEST_WAIT_SECONDS:
            raise RetriableError(
                f"an open transaction holds up {', '.join(map(str, ends))}; if it outlasts its "
                "timeout, look for it with `kafka-transactions.sh find-hanging`"
            )
        elif now - checked > 2:
            cluster.end_offsets(ends)  # Raises if the silence means that the broker is gone.
            checked = now
