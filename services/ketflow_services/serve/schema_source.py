"""The service's requests to the schema registry, which is waited for as long as it is down."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ketflow_services.formats.framing import schema_id, split_key, split_value
from ketflow_services.formats.schemas import Schemas
from ketflow_services.kafka.port import ConsumerRecord
from ketflow_services.kafka.registry import RegistryDown
from ketflow_services.logs import fields
from ketflow_services.serve.context import Every, ServiceContext

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS, _LOG_SECONDS = 1.0, 30


def fetch_schemas(
    context: ServiceContext, records: Sequence[ConsumerRecord], schemas: Schemas
) -> bool:
    """True if any was added. One that is unknown is asked for again with each batch."""
    if (registry := context.registry) is None:
        return False
    schemas.has_registry = True
    needed, fetched = _frames(records), {}
    for frame in needed - schemas.by_frame.keys():
        context.on_wait()
        if schema := _once_it_answers(context, partial(registry.fetch, schema_id(frame))):
            log.info("schema", extra=fields(id=str(schema_id(frame)), type=schema.type))
            fetched[frame] = schema
    if fetched:
        schemas.add(fetched, needed)
    return bool(fetched)


def register_output(context: ServiceContext) -> None:
    settings = context.settings
    if context.registry and settings.output_format == "avro" and settings.role != "learner":
        from ketflow_services.serve.avro_output import AvroOutput

        register = partial(AvroOutput, context.registry, context.names.predictions)
        context.as_output = _once_it_answers(context, register)


def _once_it_answers(context: ServiceContext, request: Callable[[], T]) -> T:
    state, reminder = context.telemetry.health.state, None
    while True:
        try:
            answer = request()
        except RegistryDown as error:
            if reminder is None or reminder.due():
                log.warning("schema registry is down", extra=fields(cause=str(error)))
            reminder = reminder or Every(_LOG_SECONDS)
            context.enter("waiting_for_registry")
            context.sleep(_RETRY_SECONDS)
        else:
            context.enter(state)
            return answer


def _frames(records: Sequence[ConsumerRecord]) -> set[bytes]:
    with_headers = [each for each in records if each.headers]
    plain = [each for each in records if not each.headers] if with_headers else records
    # A frame is in the first five bytes, and a batch has few that differ.
    values = {each.value[:5] for each in plain if each.value}
    keys = {each.key[:5] for each in plain if each.key}
    found = [split_value(each, None) for each in values] + [split_key(each, None) for each in keys]
    for each in with_headers:
        found += (
            split_value(each.value or b"", each.headers),
            split_key(each.key or b"", each.headers),
        )
    return {each[0] for each in found if each}
