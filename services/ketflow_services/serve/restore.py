"""Brings a newly elected instance to where its predecessor last committed."""

import hashlib
import logging
from dataclasses import dataclass

from ketflow.errors import InputError
from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import Blob, read_blob, read_compacted
from ketflow_services.kafka.port import FatalError, Positions, TopicIds
from ketflow_services.kafka.topics import partitions_of, topic_ids
from ketflow_services.logs import fields
from ketflow_services.saved.checkpoint import SavedCheckpoint, SavedInputs
from ketflow_services.serve.context import ServiceContext
from ketflow_services.serve.journal import keys_of_reads
from ketflow_services.serve.local_copy import LocalCopy
from ketflow_services.serve.positions import (
    answered_positions,
    recreated_topics,
    report_gap,
    starting_positions,
)
from ketflow_services.serve.rollback import continue_versions
from ketflow_services.serve.state_topic import (
    SNAPSHOT_BLOB,
    StoredState,
    input_topics,
    pipeline_options,
)

log = logging.getLogger(__name__)

MODEL_BLOB = "model"


@dataclass
class LearnerState:
    pipeline: Pipeline
    inputs: SavedInputs
    serial: int
    """Of the last snapshot."""
    positions: Positions
    """As restored. Those in a label topic that is no longer read stay, in case it comes back."""
    answered: Positions
    """How far scorers had come, where that is beyond the learner that role `all` replaces."""
    origins: list[bytes]
    """The SHA-256 of each model file that this state was started from or rolled back to."""
    rollback_id: bytes
    """Of the last request for a rollback that has been dealt with."""
    snapshots: Blob
    models: Blob
    topic_ids: TopicIds
    outdated_keys: list[bytes]
    """In the state topic, for the next snapshot to delete."""


def restore(context: ServiceContext, copy: LocalCopy) -> LearnerState:
    """Call this only after fencing: until then the predecessor can still write."""
    cluster, names, settings = context.cluster, context.names, context.settings
    split = settings.role == "learner"
    predictions = names.predictions if split else None
    inputs = SavedInputs(settings.role, names.events, names.labels, predictions)
    values = read_compacted(cluster, names.state, context.on_wait)
    stored, snapshots = StoredState.from_values(values, names.state), Blob(SNAPSHOT_BLOB, values)
    outdated = keys_of_reads(values) if stored else list(values)
    del values  # A second copy of the snapshot.
    published = read_compacted(cluster, names.models, context.on_wait)
    ids = topic_ids(cluster, input_topics(inputs))
    progress = {} if split else answered_positions(context, partitions_of(cluster, *ids), ids)
    origins = [hashlib.sha256(settings.model.read_bytes()).digest()] if settings.model else []

    if stored:
        last = stored.checkpoint
        _check_agrees(context, last, origins)
        stored = stored.without(recreated_topics(context, last.topic_ids, ids))
        ids = last.topic_ids | ids
        pipeline, positions = _rebuild(context, stored, inputs, copy), stored.positions
        serial, origins, rollback_id = last.serial, last.origins, last.rollback
        if split and last.inputs.role == "all":
            positions |= cluster.end_offsets(partitions_of(cluster, names.predictions))
        elif not split and last.inputs.role == "learner":  # No scorer may ever have run.
            ends = cluster.end_offsets(partitions_of(cluster, names.events))
            progress = starting_positions(context, ends, progress, ids)
    elif (published or progress) and not settings.model and not settings.accept_gaps:
        raise FatalError(
            f"application {settings.application_id} has run before, but topic {names.state} "
            "holds no snapshot, so its model is lost; go on from a saved one with --model, "
            "or from a new one with --accept-gaps"
        )
    else:
        pipeline, positions = Pipeline(settings, **pipeline_options(inputs)), progress
        copy.catch_up(None, 0)  # The waiting events may have outlived the model.
        pipeline.replace_store(copy.open_store())
        serial, rollback_id = 0, b""
        continue_versions(context, pipeline.model, read_blob(MODEL_BLOB, published, names.models))
        log.info("no stored state", extra=fields(model=str(settings.model or "new")))

    answered, models = _answered(context, progress, positions), Blob(MODEL_BLOB, published)
    return LearnerState(
        pipeline,
        inputs,
        serial,
        positions,
        answered,
        origins,
        rollback_id,
        snapshots,
        models,
        ids,
        outdated,
    )


def _rebuild(
    context: ServiceContext, stored: StoredState, inputs: SavedInputs, copy: LocalCopy
) -> Pipeline:
    settings, checkpoint = context.settings, stored.checkpoint
    if not copy.catch_up(stored.reads.token, stored.reads.first_needed) and stored.reads.token:
        problem = (
            f"topic {context.names.pending} has lost events that were waiting for their labels, "
            f"and {copy.disk.folder} has no copy of them"
        )
        report_gap(problem, settings.accept_gaps)
    with context.computing():
        pipeline = stored.rebuild(context.cluster, settings, context.on_wait, copy)
    # This moves the model to today's backend, and refuses settings that conflict with it.
    pipeline.replace_model(model_from_bytes(pipeline.model.to_bytes(), settings))
    if checkpoint.inputs != inputs:
        pipeline = Pipeline.restore(
            pipeline.snapshot(), settings, disk=copy.disk, **pipeline_options(inputs)
        )
    replayed = sum(entry.records for entry in stored.journal)
    about = fields(snapshot=checkpoint.serial, replayed=replayed, model=pipeline.model.version)
    log.info("restored", extra=about)
    return pipeline


def _check_agrees(
    context: ServiceContext, checkpoint: SavedCheckpoint, origins: list[bytes]
) -> None:
    settings, stored_topic = context.settings, checkpoint.inputs.events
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
