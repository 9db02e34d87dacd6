"""Role `scorer`: any number of instances share the events, and follow the published model."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import CompactedTopic, read_blob
from ketflow_services.kafka.port import RetriableError
from ketflow_services.kafka.topics import topic_ids
from ketflow_services.logs import fields
from ketflow_services.serve.batcher import Batcher
from ketflow_services.serve.committer import Committer
from ketflow_services.serve.context import Every, RoleConflict, ServiceContext
from ketflow_services.serve.membership import Assignment, Membership, client_id
from ketflow_services.serve.outputs import Outputs, outputs_of
from ketflow_services.serve.positions import answered_positions
from ketflow_services.serve.progress import progress_messages
from ketflow_services.serve.restore import MODEL_BLOB

log = logging.getLogger(__name__)


def run_scorer(context: ServiceContext) -> None:
    """Wait for a model, join the group, and answer until stopped."""
    names = context.names
    with closing(CompactedTopic(context.cluster, names.models)) as models:
        scorer = _Scorer(context, models)
        scorer.wait_for_model()
        _check_role_all_is_absent(context)
        membership = Membership(context, names.answering_group, names.events, cooperative=False)
        with closing(membership):
            while not context.stop.is_set():
                assignment = membership.wait_for_assignment()
                _check_role_all_is_absent(context)
                try:
                    scorer.answer(membership, assignment)
                except RetriableError as error:
                    scorer.failing_since = scorer.failing_since or time.monotonic()
                    if time.monotonic() - scorer.failing_since > context.settings.session_timeout:
                        raise  # so that the health checks and the alerts show it
                    # Most often a rebalance has fenced the commit. Leaving would cause another.
                    log.warning("batch abandoned", extra=fields(cause=str(error)))
                    # Opening the id again aborts the transaction, which would hold up consumers.
                    context.cluster.producer(scorer.transactional_id).close()
                    context.sleep(0.2)


class _Scorer:
    """Predicts with the learner's latest model, or with --model until there is one."""

    def __init__(self, context: ServiceContext, models: CompactedTopic) -> None:
        self.transactional_id = f"{context.settings.application_id}-scorer-{context.instance}"
        self.failing_since: float | None = None
        """When the first batch was abandoned, if none has been committed since."""
        self._context, self._models = context, models
        self._pipeline = Pipeline(context.settings, role="scorer")
        self._manifest: bytes | None = None
        self._model_check = Every(0.1)

    def wait_for_model(self) -> None:
        self._models.catch_up(self._context.on_wait)
        self._load_model()
        while not self._pipeline.model.classes:
            self._context.enter("waiting_for_model")
            self._context.sleep(0.1)
            self._models.refresh()
            self._load_model()

    def answer(self, membership: Membership, assignment: Assignment) -> None:
        """Take, predict and commit batches for as long as the assignment lasts."""
        context, cluster, names = self._context, self._context.cluster, self._context.names
        ids, metadata = topic_ids(cluster, [names.events]), assignment.group_metadata
        progress = answered_positions(context, assignment.partitions, ids)
        self._models.catch_up(context.on_wait)
        self._load_model()
        context.offer(self._pipeline.model)
        context.telemetry.watch(self._pipeline)
        with (
            closing(context.producer(self.transactional_id)) as producer,
            closing(Committer(cluster, producer, ids, metadata, is_member=True)) as committer,
            closing(Batcher(context, assignment.partitions, progress, ids)) as batcher,
        ):
            if batcher.positions != progress:  # A gap that has been accepted must stay so.
                outputs: Outputs = {names.progress: progress_messages(batcher.positions, ids)}
                committer.start(outputs, batcher.positions)
                committer.wait()
            log.info("assigned", extra=fields(partitions=sorted(map(str, assignment.partitions))))
            context.enter("active")
            while membership.assignment is assignment and not context.stop.is_set():
                records, moved = batcher.take(committer)
                if self._model_check.due():
                    self._models.refresh()
                    self._load_model(committer.wait)
                batch = batcher.process(self._pipeline, records)
                model = self._pipeline.model  # It changes only by a share's bar.
                report = context.reporter(records, batch, model if model.flag_share else None)
                if moved:
                    outputs = outputs_of(batch, records, context, name_sources=True)
                    outputs[names.progress] = progress_messages(moved, ids)
                    committer.start(outputs, moved, partial(self._after_commit, report))
                else:
                    committer.wait()
                    report()
            committer.wait()

    def _after_commit(self, report: Callable[[], None]) -> None:
        self.failing_since = None
        report()

    def _load_model(self, before: Callable[[], None] = lambda: None) -> None:
        """`before` a new model is offered, the last batch must have offered the old one."""
        values, topic = self._models.values, self._models.topic
        manifest = values.get(MODEL_BLOB.encode())
        if manifest != self._manifest and (data := read_blob(MODEL_BLOB, values, topic)):
            before()
            self._manifest = manifest
            model = model_from_bytes(data, self._context.settings)
            if self._pipeline.counts:  # It ranks its own events, once it has had any.
                model.continue_share(self._pipeline.model)
            self._pipeline.replace_model(model)
            self._context.offer(model)
            self._context.telemetry.watch(self._pipeline)
            log.debug("new model", extra=fields(model=self._pipeline.model.version))


def _check_role_all_is_absent(context: ServiceContext) -> None:
    if client_id("all") in context.cluster.member_client_ids(context.names.election_group):
        raise RoleConflict("an instance with --role all is answering this application's events")
