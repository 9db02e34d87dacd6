"""Where reading starts: the progress topic, and gaps between a stored position and a partition."""

import logging

from ketflow_services.kafka.compacted import read_compacted
from ketflow_services.kafka.consuming import WaitHook
from ketflow_services.kafka.port import Cluster, FatalError, Message, Partition, Positions
from ketflow_services.kafka.topics import ApplicationNames
from ketflow_services.serve.context import ServiceContext

log = logging.getLogger(__name__)


def progress_messages(positions: Positions) -> list[Message]:
    """Kafka forgets an idle group's offsets after a week. The progress topic never does."""
    return [
        (f"{each.topic}/{each.partition}".encode(), str(offset).encode(), ())
        for each, offset in positions.items()
    ]


def read_progress(
    cluster: Cluster, names: ApplicationNames, on_wait: WaitHook = lambda: None
) -> Positions:
    """It waits for open transactions, so an earlier owner's last commit cannot be missed."""
    positions = {}
    for key, offset in read_compacted(cluster, names.progress, on_wait).items():
        topic, _, partition = key.decode().rpartition("/")
        positions[Partition(topic, int(partition))] = int(offset)
    return positions


def report_gap(problem: str, accepted: bool) -> None:
    if not accepted:
        raise FatalError(f"{problem}; --accept-gaps goes on without them")
    log.warning("%s; going on without them", problem)


def starting_positions(context: ServiceContext, ends: Positions, stored: Positions) -> Positions:
    """Where to read from. A partition that has never been read starts at its first record."""
    positions = {}
    for partition, first in context.cluster.first_offsets(ends).items():
        position, end = stored.get(partition, first), ends[partition]
        # Without the scorers' predictions, only the live scores are incomplete.
        accepted = context.settings.accept_gaps or partition.topic == context.names.predictions
        if position < first:
            problem = f"offsets {position} to {first - 1} of {partition} were deleted unread"
            report_gap(problem, accepted)
        elif position > end:
            problem = (
                f"{partition} was read up to offset {position} but now ends at {end}: "
                "it has been created again, or has lost records"
            )
            report_gap(problem, accepted)
        positions[partition] = position if first <= position <= end else first
    return positions
