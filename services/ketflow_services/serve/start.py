"""`--start-from`: where a new application begins to read.

The offsets are found once and kept in the control topic, so that every instance begins at the
same ones, whenever it starts and however often it fails before its first commit.
"""

import logging
import time
from contextlib import closing

from ketflow.data.times import instant
from ketflow.errors import InputError
from ketflow_services.kafka.compacted import read_compacted
from ketflow_services.kafka.port import Cluster, Partition, Positions
from ketflow_services.kafka.topics import partitions_of, topic_ids
from ketflow_services.kafka.transaction import commit
from ketflow_services.logs import fields
from ketflow_services.saved.start import START, SavedStart
from ketflow_services.serve.context import ServiceContext
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

_KEY = b"start"


def start_timestamp(settings: Settings) -> int | None:
    """In milliseconds, if the setting is a time. Raises `InputError` for a bad value."""
    written, origin = settings.start_from, settings.origin("start_from")
    if written in ("earliest", "latest"):
        return None
    try:
        seconds = instant(written)
    except InputError as error:
        raise InputError(
            f"{origin} takes earliest, latest or a time such as 2026-03-01T09:00Z: {error}"
        ) from None
    if seconds > time.time():
        raise InputError(f"{origin} is in the future: {written}. A time with no offset is UTC")
    return max(0, round(seconds * 1000))


def ensure_start(context: ServiceContext) -> None:
    """Call this before reading anything."""
    cluster, names, wanted = context.cluster, context.names, context.settings.start_from
    if wanted == "earliest":
        return
    written = [Partition(names.state, 0), Partition(names.progress, 0)]
    # In this order: an instance that has written there had stored its start before.
    is_new = not any(cluster.end_offsets(written).values())
    start = read_start(context)
    if start is None and is_new:
        start = _store_start(context)
    if start is None or start.start_from != wanted:
        about = fields(began_at=start.start_from if start else "earliest")
        log.warning("--start-from is ignored: this application has already begun", extra=about)


def read_start(context: ServiceContext) -> SavedStart | None:
    topic = context.names.control
    stored = read_compacted(context.cluster, topic, context.on_wait).get(_KEY)
    return START.loads(stored, SavedStart, f"the start in topic {topic}") if stored else None


def _store_start(context: ServiceContext) -> SavedStart:
    cluster, names, settings = context.cluster, context.names, context.settings
    # Of instances that start together, one commits. The others are fenced, or read its record.
    with closing(cluster.producer(f"{settings.application_id}-start")) as producer:
        if start := read_start(context):
            return start
        ids = topic_ids(cluster, names.streams)
        positions = _find(cluster, partitions_of(cluster, *ids), start_timestamp(settings))
        start = SavedStart(settings.start_from, [*positions.items()], ids)
        commit(producer, {names.control: [(_KEY, START.dumps(start), ())]})
    offsets = {str(each): offset for each, offset in positions.items()}
    log.info("new application", extra=fields(start_from=settings.start_from, offsets=offsets))
    return start


def _find(cluster: Cluster, partitions: list[Partition], timestamp: int | None) -> Positions:
    ends = cluster.end_offsets(partitions)  # First, or a record could come between the two calls.
    found = {} if timestamp is None else cluster.offsets_at(partitions, timestamp)
    return ends | {each: offset for each, offset in found.items() if offset >= 0}
