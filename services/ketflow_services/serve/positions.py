"""Where reading goes on, and the gaps between a stored position and its partition."""

import logging
from collections.abc import Collection

from ketflow_services.kafka.port import FatalError, Partition, Positions, TopicIds
from ketflow_services.serve.context import ServiceContext
from ketflow_services.serve.progress import read_progress
from ketflow_services.serve.start import read_start

log = logging.getLogger(__name__)


def report_gap(problem: str, accepted: bool) -> None:
    if not accepted:
        raise FatalError(f"{problem}; --accept-gaps goes on without them")
    log.warning("%s; going on without them", problem)


def is_recreated(then: str, now: str) -> bool:
    """By a topic's ids, if both are known."""
    return bool(then and now and then != now)


def recreated_topics(context: ServiceContext, then: TopicIds, now: TopicIds) -> set[str]:
    """Those whose stored positions are void. Unless gaps are accepted, there must be none."""
    recreated = {topic for topic in now if is_recreated(then.get(topic, ""), now[topic])}
    for topic in sorted(recreated):
        problem = (
            f"topic {topic} has been deleted and created again (its id has changed), so its "
            "offsets start anew and any records that were still unread are lost"
        )
        report_gap(problem, _accepts_gaps(context, topic))
    return recreated


def answered_positions(
    context: ServiceContext, partitions: Collection[Partition], topic_ids: TopicIds
) -> Positions:
    """From the progress topic, for those of these partitions that have been answered."""
    progress = read_progress(context.cluster, context.names, context.on_wait)
    known = [each for each in partitions if each in progress.positions]
    void = {
        each: then
        for each in known
        if is_recreated(then := progress.topic_ids[each], topic_ids[each.topic])
    }
    recreated_topics(context, {each.topic: then for each, then in void.items()}, topic_ids)
    return {each: progress.positions[each] for each in known if each not in void}


def starting_positions(
    context: ServiceContext, ends: Positions, stored: Positions, topic_ids: TopicIds
) -> Positions:
    """A partition that has never been read starts at --start-from, or else its first record."""
    if ends.keys() - stored.keys() and (start := read_start(context)):
        stored = {
            Partition(topic, number): offset
            for (topic, number), offset in start.positions
            if not is_recreated(start.topic_ids[topic], topic_ids.get(topic, ""))
        } | stored
    positions = {}
    for partition, first in context.cluster.first_offsets(ends).items():
        position, end = stored.get(partition, first), ends[partition]
        accepted = _accepts_gaps(context, partition.topic)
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


def _accepts_gaps(context: ServiceContext, topic: str) -> bool:
    """Without the scorers' predictions, only the live scores are incomplete."""
    return context.settings.accept_gaps or topic == context.names.predictions
