"""Roles `all` and `learner`: the one elected instance learns, and the others stand by."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

from ketflow.errors import FormatError, InputError
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.port import ConsumerRecord, Message, Positions, Producer, RetriableError
from ketflow_services.kafka.topics import cleanup_policy, partitions_of, topic_ids
from ketflow_services.logs import fields
from ketflow_services.saved.checkpoint import CHECKPOINT, SavedCheckpoint, SavedEngine
from ketflow_services.serve.batcher import Batcher
from ketflow_services.serve.changelog import Changelog
from ketflow_services.serve.committer import Committer
from ketflow_services.serve.context import Every, RoleConflict, ServiceContext
from ketflow_services.serve.control import ControlTopic
from ketflow_services.serve.election import Election
from ketflow_services.serve.journal import Journal
from ketflow_services.serve.local_copy import LocalCopy
from ketflow_services.serve.outputs import Outputs, outputs_of
from ketflow_services.serve.progress import progress_messages
from ketflow_services.serve.restore import restore
from ketflow_services.serve.rollback import model_to_roll_back_to
from ketflow_services.serve.state_topic import input_topics
from ketflow_services.store.disk import DiskDamaged

log = logging.getLogger(__name__)

# With `snapshot_records`, these bound the time and the memory that a replay takes.
_MAX_JOURNAL_BYTES = 64 << 20
_MAX_JOURNAL_ENTRIES = 20_000
_PUBLISH_SECONDS = 1.0
# Where every transaction holds a snapshot, more of them would flood the state topic.
_SHORTEST_SNAPSHOT_SECONDS = 0.05
_TOPIC_CHECK_SECONDS = 10


def run_learner(context: ServiceContext) -> None:
    """Stand by until elected, then lead until stopped."""
    with (
        closing(LocalCopy(context)) as copy,
        closing(Election(context, copy.disk.folder.with_suffix(".active"))) as election,
    ):
        try:
            while not context.stop.is_set():
                _lead(context, election, copy)
        except DiskDamaged as error:
            copy.discard(str(error))
            raise RetriableError(str(error)) from None


def _lead(context: ServiceContext, election: Election, copy: LocalCopy) -> None:
    cluster, names = context.cluster, context.names
    election.wait(copy.follow)
    if context.settings.role == "all" and cluster.member_client_ids(names.answering_group):
        raise RoleConflict("scorers are answering this application's events")
    context.enter("restoring")
    # The election only chooses who tries. Opening the producer is what fences a predecessor.
    with (
        closing(context.producer(names.learner)) as producer,
        closing(_Leader(context, producer, copy)) as leader,
        closing(ControlTopic(cluster, names.control)) as control,
    ):
        control.catch_up(context.on_wait)
        leader.apply(control)
        context.enter("active")
        applied = control.request_id
        control_check, topic_check = Every(0.25), Every(_TOPIC_CHECK_SECONDS)
        while not context.stop.is_set():
            election.check()
            leader.step()
            if control_check.due():
                control.refresh()
                if control.request_id != applied:
                    leader.apply(control)
                    applied = control.request_id
            if topic_check.due() and leader.topics_have_changed():
                break
        leader.finish()


class _Leader:
    """The active instance. Only `step` leaves a transaction running when it returns."""

    def __init__(self, context: ServiceContext, producer: Producer, copy: LocalCopy) -> None:
        cluster, names = context.cluster, context.names
        self._context = context
        self._own_ids = topic_ids(cluster, [names.state, names.pending])
        self._state = state = restore(context, copy)
        self._journal = Journal(state.serial)
        self._journal.read_keys = state.outdated_keys
        self._saved_at = self._published_at = time.monotonic()
        self._unpublished = False
        self._answers = context.settings.role == "all"
        group = names.answering_group if self._answers else names.learner
        self._topics = input_topics(state.inputs)
        compacted = any("compact" in cleanup_policy(cluster, each) for each in self._topics)
        # Jobs on another backend may cost time or money, and a device never repeats a result.
        self._replays = context.settings.backend == "native" and not compacted
        metadata = cluster.group_metadata(group)
        self._committer = Committer(cluster, producer, state.topic_ids, metadata, is_member=False)
        self._changelog = Changelog(cluster, names.pending, copy, self._committer)
        partitions = partitions_of(cluster, *self._topics)
        self._batcher = Batcher(context, partitions, state.positions, state.topic_ids)
        if not self._replays:
            self._batcher.interval = max(self._batcher.interval, _SHORTEST_SNAPSHOT_SECONDS)

    def step(self) -> None:
        """Take a batch, process it, and commit it with what a restore needs to get here again."""
        records, moved = self._batcher.take(self._committer)
        batch = self._batcher.process(self._state.pipeline, records)
        names = self._context.names
        outputs = outputs_of(batch, records, self._context, answered=self._state.answered)
        self._changelog.settle()
        pages = self._journal.append(records, moved) if moved else []
        self._unpublished |= bool(batch.counts["truth", "learned"])
        if self._snapshot_due(records, batch):
            outputs |= self._snapshot()
        else:
            outputs[names.pending], reads = self._store_changes()
            outputs[names.state] = reads + pages
            # Scorers follow a learner closely. Role `all` publishes only with its snapshots.
            if not self._answers and time.monotonic() - self._published_at >= _PUBLISH_SECONDS:
                outputs |= self._publication()
        report = self._context.reporter(records, batch, self._state.pipeline.model)
        if any(outputs.values()):
            self._commit(outputs, moved, report)
        else:
            report()

    def apply(self, control: ControlTopic) -> None:
        """Adopt the settings and the operator's requests. No journal can replay that."""
        self._changelog.settle()
        context, pipeline = self._context, self._state.pipeline
        frozen = context.settings.freeze or control.frozen
        if frozen != pipeline.frozen:
            log.info("learning frozen" if frozen else "learning resumed")
        pipeline.reconfigure(replace(context.settings, freeze=frozen))
        refusal = ""
        if control.rollback_id not in (b"", self._state.rollback_id):
            refusal = self._roll_back(control)
        elif frozen and not control.frozen:
            refusal = "it was started with --freeze"
        self._unpublished = True
        outputs = {
            **self._snapshot(),
            control.topic: control.reply(refusal, pipeline.model.version),
        }
        self._commit(outputs, self._batcher.positions)
        context.offer(pipeline.model)
        context.telemetry.watch(pipeline)

    def finish(self) -> None:
        """Leave a snapshot, so that the successor has nothing to replay."""
        self._changelog.settle()
        if self._journal.entries or self._unpublished:
            self._commit(self._snapshot(), {})

    def topics_have_changed(self) -> bool:
        """If the state's topic has been created again, `finish` gives the new one a snapshot."""
        if topic_ids(self._context.cluster, self._own_ids) != self._own_ids:
            log.error("a topic of the state has been created again; writing the state to it anew")
            self._unpublished = True
            return True
        partitions = partitions_of(self._context.cluster, *self._topics)
        return len(partitions) > len(self._batcher.positions)

    def close(self) -> None:
        self._committer.close()
        self._batcher.close()

    def _commit(
        self, outputs: Outputs, moved: Positions, then: Callable[[], None] = lambda: None
    ) -> None:
        # Offsets never go back behind what scorers have answered.
        offsets = {each: max(at, self._state.answered.get(each, 0)) for each, at in moved.items()}
        if self._answers:
            ids, version = self._state.topic_ids, self._state.pipeline.model.version
            outputs[self._context.names.progress] = progress_messages(offsets, ids, version)
        self._committer.start(outputs, offsets, then)
        if self._journal.entries:
            self._changelog.release_store()
        else:  # It holds a snapshot, which takes much memory.
            self._changelog.settle()

    def _store_changes(self) -> tuple[list[Message], list[Message]]:
        """Records for the changelog and for the journal. A replay makes changes that are few."""
        store, changelog, segment = self._state.pipeline.store, self._changelog, []
        if store.is_full or changelog.is_incomplete:
            segment = changelog.seal(store)
            self._journal.cut()
        reads = store.take_reads()
        return segment, self._journal.add_reads(reads, changelog.head) if reads or segment else []

    def _roll_back(self, control: ControlTopic) -> str:
        """Returns why it was refused, or an empty string."""
        state = self._state
        state.rollback_id = control.rollback_id
        try:
            data = control.rollback_model()
            model = model_to_roll_back_to(self._context, data, state.pipeline.model, control.forced)
            state.pipeline.replace_model(model)
        except (InputError, FormatError) as error:
            log.error("rollback refused", extra=fields(cause=str(error)))
            return str(error)
        state.origins.append(hashlib.sha256(data).digest())
        log.info("rolled back", extra=fields(model=state.pipeline.model.version))
        return ""

    def _snapshot_due(self, records: Sequence[ConsumerRecord], batch: BatchResult) -> bool:
        journal, settings = self._journal, self._context.settings
        if records and not self._can_replay(batch):
            return True
        return bool(journal.entries) and (
            journal.records >= settings.snapshot_records
            or journal.n_bytes >= _MAX_JOURNAL_BYTES
            or len(journal.entries) >= _MAX_JOURNAL_ENTRIES
            or time.monotonic() - self._saved_at >= settings.snapshot_interval
        )

    def _can_replay(self, batch: BatchResult) -> bool:
        if self._batcher.has_new_schemas:  # A replay has only those of its snapshot.
            return False
        return self._replays and not any(t.failure for t in batch.trainings)

    def _snapshot(self) -> Outputs:
        state, settings = self._state, self._context.settings
        state.serial += 1
        engine = SavedEngine(settings.shots, settings.seed, settings.gradient)
        positions = state.positions | self._batcher.positions
        checkpoint = SavedCheckpoint(
            state.serial,
            state.inputs,
            engine,
            [*positions.items()],
            state.origins,
            state.rollback_id,
            state.topic_ids,
        )
        store, names, outdated = state.pipeline.store, self._context.names, self._journal.read_keys
        segment = self._changelog.seal(store) if store.has_changes else []
        store.record_reads()
        data = state.pipeline.snapshot()
        self._journal, self._saved_at = Journal(state.serial), time.monotonic()
        log.debug("snapshot", extra=fields(snapshot=state.serial, bytes=len(data)))
        messages = chain(
            state.snapshots.replace(data, CHECKPOINT.dumps(checkpoint)),
            [(key, None, ()) for key in outdated],
            self._journal.add_reads({}, self._changelog.head),
        )
        return {names.state: messages, names.pending: segment, **self._publication()}

    def _publication(self) -> Outputs:
        model, changed = self._state.pipeline.model, self._unpublished
        self._unpublished = False
        if not changed or not model.classes:
            return {}
        self._published_at = time.monotonic()
        messages = self._state.models.replace(model.to_bytes(serving_only=True))
        return {self._context.names.models: messages}
