"""Roles `all` and `learner`: the one elected instance learns, and the others stand by."""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from ketflow.errors import KetflowError
from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.compacted import CompactedTopic
from ketflow_services.kafka.port import ConsumerRecord, Positions, Producer, RetriableError
from ketflow_services.kafka.topics import cleanup_policy, partitions_of
from ketflow_services.kafka.transaction import commit
from ketflow_services.logs import fields
from ketflow_services.serve.batcher import Batcher
from ketflow_services.serve.context import Every, ServiceContext
from ketflow_services.serve.control import Orders
from ketflow_services.serve.journal import Journal
from ketflow_services.serve.membership import Membership
from ketflow_services.serve.outputs import Outputs, outputs_of, progress_messages
from ketflow_services.serve.restore import Recovered, recover
from ketflow_services.serve.state_topic import CHECKPOINT

log = logging.getLogger(__name__)

# With `snapshot_records`, these bound the time and the memory that a replay takes.
_MAX_JOURNAL_BYTES = 64 << 20
_MAX_JOURNAL_SPANS = 20_000
_PUBLISH_SECONDS = 1.0


def learn(context: ServiceContext) -> None:
    """Stand by until elected, then lead until stopped."""
    names = context.names
    with closing(Membership(context, names.election_group, names.control, sticky=True)) as election:
        while not context.stop.is_set():
            _lead(context, election)


def _lead(context: ServiceContext, election: Membership) -> None:
    cluster, names = context.cluster, context.names
    assignment = election.wait_for_assignment()
    answers = context.settings.role == "all"
    if answers and cluster.member_names(names.answering_group):
        raise RetriableError("scorers are answering this application's events; use --role learner")
    context.enter("restoring")
    # The election only chooses who tries. Opening the producer is what shuts out a predecessor.
    with closing(cluster.producer(names.learner)) as producer:
        state = recover(context)
        group = names.answering_group if answers else names.learner
        with (
            closing(Batcher(context, group, state.positions)) as batcher,
            closing(CompactedTopic(cluster, names.control, group)) as control,
        ):
            leader = _Leader(context, producer, batcher, state)
            orders = Orders(control.values, names.control)
            control.catch_up(context.on_wait)
            leader.obey(orders)
            context.enter("active")
            obeyed, order_check, partition_check = orders.request, Every(0.25), Every(10)
            while not context.stop.is_set():
                if election.assignment is not assignment:
                    raise RetriableError("another instance has been elected")
                leader.step()
                if order_check.due():
                    control.refresh()
                    if orders.request != obeyed:
                        leader.obey(orders)
                        obeyed = orders.request
                if partition_check.due() and leader.has_new_partitions():
                    break
            leader.finish()


class _Leader:
    """The active instance. Each public method ends with memory and Kafka in agreement."""

    def __init__(
        self, context: ServiceContext, producer: Producer, batcher: Batcher, state: Recovered
    ) -> None:
        self._context, self._producer, self._batcher, self._state = (
            context,
            producer,
            batcher,
            state,
        )
        self._journal = Journal(state.checkpoint.serial)
        self._saved_at = self._published_at = time.monotonic()
        self._unpublished = False
        self._inputs = state.checkpoint.wiring.topics
        policies = [cleanup_policy(context.cluster, topic) for topic in self._inputs]
        self._inputs_last = not any("compact" in policy for policy in policies)

    def step(self) -> None:
        """Take a batch, process it, and commit it with what recovery needs to get here again."""
        records, moved = self._batcher.take()
        batch = self._batcher.process(self._state.pipeline, records)
        names = self._context.names
        outputs = outputs_of(batch, records, names, answered=self._state.answered)
        if moved:
            outputs[names.state] = self._journal.append(records, moved)
            outputs |= self._progress(moved)
        self._unpublished |= bool(batch.counts["truth", "learned"])
        if self._snapshot_due(records, batch):
            outputs |= self._snapshot()
        elif self._publication_due():
            outputs |= self._publication()
        if any(outputs.values()):
            commit(self._producer, outputs, self._offsets(moved), self._batcher.group_metadata)
        if records:
            self._context.report(records, batch)

    def obey(self, orders: Orders) -> None:
        """Adopt the settings and the operator's requests. No journal can replay that."""
        context, pipeline = self._context, self._state.pipeline
        frozen = context.settings.freeze or orders.frozen
        if frozen != pipeline.frozen:
            log.info("learning frozen" if frozen else "learning resumed")
        pipeline.reconfigure(replace(context.settings, freeze=frozen))
        refusal = ""
        if orders.rollback not in (b"", self._state.checkpoint.rollback):
            refusal = self._roll_back(orders)
        elif frozen and not orders.frozen:
            refusal = "it was started with --freeze"
        self._unpublished = True
        positions = self._batcher.positions
        outputs = self._snapshot() | self._progress(positions)
        outputs[context.names.control] = orders.reply(refusal)
        commit(self._producer, outputs, self._offsets(positions), self._batcher.group_metadata)
        context.telemetry.watch(pipeline)

    def finish(self) -> None:
        """Leave a snapshot, so that the successor has nothing to replay."""
        if self._journal.spans or self._unpublished:
            commit(self._producer, self._snapshot())

    def has_new_partitions(self) -> bool:
        return len(partitions_of(self._context.cluster, *self._inputs)) > len(self._state.positions)

    def _roll_back(self, orders: Orders) -> str:
        state = self._state
        state.checkpoint = replace(state.checkpoint, rollback=orders.rollback)
        try:
            data = orders.model()
            state.pipeline.replace_model(model_from_bytes(data, self._context.settings))
        except KetflowError as error:
            log.error("rollback refused", extra=fields(cause=str(error)))
            return str(error)
        origins = [*state.checkpoint.origins, hashlib.sha256(data).digest()]
        state.checkpoint = replace(state.checkpoint, origins=origins)
        log.info("rolled back", extra=fields(model=state.pipeline.model.version))
        return ""

    def _snapshot_due(self, records: Sequence[ConsumerRecord], batch: BatchResult) -> bool:
        journal, settings = self._journal, self._context.settings
        if records and not self._can_replay(batch):
            return True
        return bool(journal.spans) and (
            journal.records >= settings.snapshot_records
            or journal.bytes >= _MAX_JOURNAL_BYTES
            or len(journal.spans) >= _MAX_JOURNAL_SPANS
            or time.monotonic() - self._saved_at >= settings.snapshot_interval
        )

    def _can_replay(self, batch: BatchResult) -> bool:
        """Jobs on another backend may cost time or money, and a device never repeats a result."""
        native = self._context.settings.backend == "native"
        return self._inputs_last and native and not any(t.failure for t in batch.trainings)

    def _snapshot(self) -> Outputs:
        state = self._state
        # Positions in a label topic that is no longer read are kept, in case it comes back.
        positions = dict(state.checkpoint.positions) | self._batcher.positions
        serial = state.checkpoint.serial + 1
        state.checkpoint = replace(state.checkpoint, serial=serial, positions=[*positions.items()])
        data = state.pipeline.snapshot()
        self._journal, self._saved_at = Journal(serial), time.monotonic()
        log.debug("snapshot", extra=fields(snapshot=serial, bytes=len(data)))
        messages = state.snapshots.replace(data, CHECKPOINT.dumps(state.checkpoint))
        return {self._context.names.state: messages, **self._publication()}

    def _publication_due(self) -> bool:
        """Scorers follow a learner closely. Role `all` publishes only with its snapshots."""
        waited = time.monotonic() - self._published_at
        return self._context.settings.role == "learner" and waited >= _PUBLISH_SECONDS

    def _publication(self) -> Outputs:
        model, changed = self._state.pipeline.model, self._unpublished
        self._unpublished = False
        if not changed or not model.classes:
            return {}
        self._published_at = time.monotonic()
        messages = self._state.models.replace(model.to_bytes(serving_only=True))
        return {self._context.names.models: messages}

    def _offsets(self, moved: Positions) -> Positions:
        """They never go back behind what scorers have answered."""
        answered = self._state.answered
        return {each: max(offset, answered.get(each, 0)) for each, offset in moved.items()}

    def _progress(self, moved: Positions) -> Outputs:
        if self._context.settings.role != "all":
            return {}
        return {self._context.names.progress: progress_messages(self._offsets(moved))}
