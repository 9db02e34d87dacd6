"""Role `scorer`: any number of instances share the events, and follow the published model."""

import logging
from contextlib import closing

from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import CompactedTopic, read_blob
from ketflow_services.kafka.port import RetriableError
from ketflow_services.kafka.transaction import commit
from ketflow_services.logs import fields
from ketflow_services.serve.batcher import Batcher, starting_positions
from ketflow_services.serve.context import Every, ServiceContext
from ketflow_services.serve.membership import Assignment, Membership, member_name
from ketflow_services.serve.outputs import outputs_of, progress_messages, read_progress
from ketflow_services.serve.restore import MODEL_BLOB

log = logging.getLogger(__name__)


class _PublishedModel:
    """Scores with the learner's latest model, or with --model until there is one."""

    def __init__(self, context: ServiceContext, topic: CompactedTopic) -> None:
        self._context, self._topic = context, topic
        self._manifest: bytes | None = None
        self._check = Every(0.1)
        self.pipeline = Pipeline(context.settings, role="scorer")
        topic.catch_up(context.on_wait)
        self._load()
        while not self.pipeline.model.classes:
            context.enter("waiting_for_model")
            context.rest()
            self.follow()

    def follow(self) -> None:
        if self._check.due():
            self._topic.refresh()
            self._load()

    def catch_up(self) -> None:
        self._topic.catch_up(self._context.on_wait)
        self._load()
        self._context.telemetry.watch(self.pipeline)

    def _load(self) -> None:
        values = self._topic.values
        manifest = values.get(MODEL_BLOB.encode())
        if manifest != self._manifest and (
            data := read_blob(MODEL_BLOB, values, self._topic.topic)
        ):
            self._manifest = manifest
            self.pipeline.replace_model(model_from_bytes(data, self._context.settings))
            self._context.telemetry.watch(self.pipeline)
            log.debug("new model", extra=fields(model=self.pipeline.model.version))


def score(context: ServiceContext) -> None:
    """Wait for a model, join the group, and answer until stopped."""
    cluster, names = context.cluster, context.names
    with closing(CompactedTopic(cluster, names.models, names.answering_group)) as models:
        model = _PublishedModel(context, models)
        _check_alone(context)
        with closing(
            Membership(context, names.answering_group, names.events, sticky=False)
        ) as group:
            while not context.stop.is_set():
                assignment = group.wait_for_assignment()
                _check_alone(context)
                try:
                    _answer(context, model, group, assignment)
                except RetriableError as error:
                    # Most often a rebalance has fenced the commit. Leaving would cause another.
                    log.warning("batch abandoned", extra=fields(cause=str(error)))
                    cluster.producer(_transactional_id(context)).close()
                    context.rest(0.2)


def _answer(
    context: ServiceContext, model: _PublishedModel, group: Membership, assignment: Assignment
) -> None:
    cluster, names = context.cluster, context.names
    progress = read_progress(cluster, names, context.on_wait)
    positions = starting_positions(context, assignment.partitions, progress)
    model.catch_up()
    with (
        closing(cluster.producer(_transactional_id(context))) as producer,
        closing(Batcher(context, names.answering_group, positions)) as batcher,
    ):
        log.info("assigned", extra=fields(partitions=sorted(map(str, assignment.partitions))))
        context.enter("active")
        while group.assignment is assignment and not context.stop.is_set():
            records, moved = batcher.take()
            model.follow()
            if moved:
                batch = batcher.process(model.pipeline, records)
                outputs = outputs_of(batch, records, names, name_sources=True)
                outputs[names.progress] = progress_messages(moved)
                commit(producer, outputs, moved, assignment.group_metadata)
                context.report(records, batch)


def _check_alone(context: ServiceContext) -> None:
    if member_name("all") in context.cluster.member_names(context.names.election_group):
        raise RetriableError("an instance with --role all is answering this application's events")


def _transactional_id(context: ServiceContext) -> str:
    """Opening it again aborts this scorer's failed transaction, which would hold up readers."""
    return f"{context.settings.application_id}-scorer-{context.instance}"
