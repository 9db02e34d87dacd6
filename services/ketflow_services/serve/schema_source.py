"""The service's requests to the schema registry, which is waited for as long as it is down."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ketflow_services.formats.framing import schema_id, split_key, split_value
from ketflow_services.formats.schemas import Schemas
from ketflow_services.kafka.port import ConsumerRecord
from ketflow_services.kafka.registry import Forbidden, Registry, RegistryDown
from ketflow_services.logs import fields
from ketflow_services.saved.schema import SavedSchema
from ketflow_services.serve.context import Every, ServiceContext

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS, _LOG_SECONDS = 1.0, 30
# After this many keys have only looked framed, the topic's keys are taken to be binary.
_MOST_BINARY_KEYS = 20


def fetch_schemas(
    context: ServiceContext, records: Sequence[ConsumerRecord], schemas: Schemas
) -> bool:
    """True if any has changed. One that is unknown or incomplete is asked for with each batch."""
    if context.registry is None:
        return False
    schemas.has_registry = True
    values, keys = _frames(records)
    fetched, refusal = {}, None
    for frame in (values | (keys - schemas.not_keys)) - schemas.asked:
        is_key, stored = frame not in values, schemas.by_frame.get(frame)
        if is_key and not stored and len(schemas.not_keys) >= _MOST_BINARY_KEYS:
            continue
        try:
            schema = _fetch(context, context.registry, frame, stored)
        except Forbidden as error:
            log.warning("schema refused", extra=fields(cause=str(error)))
            schema, refusal = stored, refusal if is_key else error
        if schema is None:
            schemas.not_keys.update([frame] if is_key else [])
            continue
        schemas.asked.update([] if schema.problem else [frame])
        if schema != stored:
            log.info("schema", extra=fields(id=str(schema_id(frame)), type=schema.type))
            fetched[frame] = schema
    if refusal and not (fetched or schemas.by_frame):  # Then the login is the likelier cause.
        raise refusal
    if fetched:
        schemas.add(fetched, values | keys)
    return bool(fetched)


def _fetch(
    context: ServiceContext, registry: Registry, frame: bytes, stored: SavedSchema | None
) -> SavedSchema | None:
    """One from the snapshot is checked, as this may be another registry, but not waited for."""
    context.on_wait()
    request = partial(registry.fetch, schema_id(frame))
    if stored is None or stored.problem:
        return _once_it_answers(context, request)
    try:
        found = request()
    except RegistryDown:
        return stored
    return found if found and not found.problem else stored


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


def _frames(records: Sequence[ConsumerRecord]) -> tuple[set[bytes], set[bytes]]:
    """Those of the values, and those of the keys."""
    with_headers = [each for each in records if each.headers]
    plain = [each for each in records if not each.headers] if with_headers else records
    # A frame is in the first five bytes, and a batch has few that differ.
    values = [split_value(x, None) for x in {each.value[:5] for each in plain if each.value}]
    keys = [split_key(x, None) for x in {each.key[:5] for each in plain if each.key}]
    values += [split_value(each.value or b"", each.headers) for each in with_headers]
    keys += [split_key(each.key or b"", each.headers) for each in with_headers]
    return {each[0] for each in values if each}, {each[0] for each in keys if each}
