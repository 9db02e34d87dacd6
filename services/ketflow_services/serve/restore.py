"""Brings a newly elected instance to where its predecessor last committed."""

import hashlib
import logging
from dataclasses import dataclass, replace

from ketflow.errors import InputError
from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import Blob, read_compacted
from ketflow_services.kafka.port import FatalError, Positions
from ketflow_services.kafka.topics import partitions_of
from ketflow_services.logs import fields
from ketflow_services.serve.batcher import report_gap, starting_positions
from ketflow_services.serve.context import ServiceContext
from ketflow_services.serve.outputs import read_progress
from ketflow_services.serve.state_topic import (
    SNAPSHOT_BLOB,
    Checkpoint,
    Engine,
    StoredState,
    Wiring,
)

log = logging.getLogger(__name__)

MODEL_BLOB = "model"


@dataclass
class Recovered:
    pipeline: Pipeline
    checkpoint: Checkpoint
    """The last one, under today's wiring."""
    positions: Positions
    answered: Positions
    """How far scorers had come, where that is beyond the learner that role `all` replaces."""
    snapshots: Blob
    models: Blob


def recover(context: ServiceContext) -> Recovered:
    """Call this only after fencing: until then the predecessor can still write."""
    cluster, names, settings = context.cluster, context.names, context.settings
    learner = settings.role == "learner"
    wiring = Wiring(
        settings.role, names.events, names.labels, names.predictions if learner else None
    )
    engine = Engine.of(settings)
    stored, snapshots = _read_state(context)
    models = read_compacted(cluster, names.models, names.learner, context.on_wait)
    progress = {} if learner else read_progress(cluster, names, context.on_wait)
    origins = [hashlib.sha256(settings.model.read_bytes()).digest()] if settings.model else []

    if stored:
        _check_agrees(context, stored.checkpoint, origins)
        checkpoint, known = stored.checkpoint, stored.positions
        with context.computing():
            pipeline = stored.rebuild(cluster, settings, context.on_wait)
        # This moves the model to today's backend, and refuses settings that conflict with it.
        pipeline.replace_model(model_from_bytes(pipeline.model.to_bytes(), settings))
        if checkpoint.wiring != wiring:
            pipeline = wiring.restore(pipeline.snapshot(), settings)
        if learner and checkpoint.wiring.role == "all":
            known |= cluster.end_offsets(partitions_of(cluster, names.predictions))
        replayed = sum(span.records for span in stored.journal)
        about = fields(snapshot=checkpoint.serial, replayed=replayed, model=pipeline.model.version)
        log.info("restored", extra=about)
    else:
        if (models or progress) and not settings.model and not settings.accept_gaps:
            raise FatalError(
                f"application {settings.application_id} has run before, but topic {names.state} "
                "is empty, so its model is lost; go on from a saved one with --model, "
                "or from a new one with --accept-gaps"
            )
        pipeline = Pipeline(
            settings,
            role=wiring.role,
            label_topic=wiring.labels,
            prediction_topic=wiring.predictions,
        )
        checkpoint, known = Checkpoint(0, wiring, engine, origins=origins), progress
        log.info("no stored state", extra=fields(model=str(settings.model or "new")))

    positions = starting_positions(context, partitions_of(cluster, *wiring.topics), known)
    return Recovered(
        pipeline,
        replace(checkpoint, wiring=wiring, engine=engine, positions=list(known.items())),
        positions,
        _answered(context, progress, known),
        snapshots,
        Blob(MODEL_BLOB, models),
    )


def _read_state(context: ServiceContext) -> tuple[StoredState | None, Blob]:
    names = context.names
    values = read_compacted(context.cluster, names.state, names.learner, context.on_wait)
    return StoredState.read(values, names.state), Blob(SNAPSHOT_BLOB, values)


def _check_agrees(context: ServiceContext, checkpoint: Checkpoint, origins: list[bytes]) -> None:
    settings, stored_topic = context.settings, checkpoint.wiring.events
    if stored_topic != context.names.events:
        raise InputError(
            f"application {settings.application_id} has learned from topic {stored_topic}, not "
            f"{context.names.events}; set --input-topic back, or use another --application-id"
        )
    if not set(origins) <= set(checkpoint.origins):
        raise InputError(
            f"application {settings.application_id} already has a model, which did not come from "
            f"{settings.model}; drop --model, or replace that model with `ketflow rollback`"
        )


def _answered(context: ServiceContext, progress: Positions, learned: Positions) -> Positions:
    """After a change of roles, the scorers may have stopped ahead of the learner or behind it."""
    ahead = {}
    for partition, offset in progress.items():
        if partition.topic != context.names.events:
            continue
        if offset > (position := learned.get(partition, 0)):
            ahead[partition] = offset
        elif offset < position:
            problem = (
                f"offsets {offset} to {position - 1} of {partition} were learned and never "
                "answered; run --role scorer until they have their predictions"
            )
            report_gap(problem, context.settings.accept_gaps)
    return ahead
