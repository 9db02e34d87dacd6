"""Role `scorer`: any number of instances share the events, and follow the published model."""

import logging
from contextlib import closing

from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.compacted import CompactedTopic, read_blob
from ketflow_services.kafka.port import Interrupted
from ketflow_services.kafka.transaction import commit
from ketflow_services.logs import fields
from ketflow_services.serve.intake import Intake, starting_positions
from ketflow_services.serve.membership import Membership, Term, member_name
from ketflow_services.serve.outputs import outputs_of, progress_messages, read_progress
from ketflow_services.serve.restore import MODEL_BLOB
from ketflow_services.serve.session import Every, Session

log = logging.getLogger(__name__)


class _PublishedModel:
    """Scores with the learner's latest model, or with --model until there is one."""

    def __init__(self, session: Session, topic: CompactedTopic) -> None:
        self._session, self._topic = session, topic
        self._manifest: bytes | None = None
        self._check = Every(0.1)
        self.pipeline = Pipeline(session.settings, role="scorer")
        topic.catch_up(session.pulse)
        self._load()
        while not self.pipeline.model.classes:
            session.enter("waiting_for_model")
            session.rest()
            self.follow()

    def follow(self) -> None:
        if self._check.due():
            self._topic.refresh()
            self._load()

    def catch_up(self) -> None:
        self._topic.catch_up(self._session.pulse)
        self._load()
        self._session.monitor.watch(self.pipeline)

    def _load(self) -> None:
        values = self._topic.values
        manifest = values.get(MODEL_BLOB.encode())
        if manifest != self._manifest and (
            data := read_blob(MODEL_BLOB, values, self._topic.topic)
        ):
            self._manifest = manifest
            self.pipeline.replace_model(model_from_bytes(data, self._session.settings))
            self._session.monitor.watch(self.pipeline)
            log.debug("new model", extra=fields(model=self.pipeline.model.version))


def score(session: Session) -> None:
    """Wait for a model, join the group, and answer until stopped."""
    cluster, names = session.cluster, session.names
    with closing(CompactedTopic(cluster, names.models, names.answering_group)) as models:
        model = _PublishedModel(session, models)
        _check_alone(session)
        with closing(
            Membership(session, names.answering_group, names.events, sticky=False)
        ) as group:
            while not session.stop.is_set():
                term = group.wait_for_term()
                _check_alone(session)
                try:
                    _answer(session, model, group, term)
                except Interrupted as error:
                    # Most often a rebalance has fenced the commit. Leaving would cause another.
                    log.warning("batch abandoned", extra=fields(cause=str(error)))
                    cluster.writer(_transactional_id(session)).close()
                    session.rest(0.2)


def _answer(session: Session, model: _PublishedModel, group: Membership, term: Term) -> None:
    cluster, names = session.cluster, session.names
    progress = read_progress(cluster, names, session.pulse)
    positions = starting_positions(session, term.partitions, progress)
    model.catch_up()
    with (
        closing(cluster.writer(_transactional_id(session))) as writer,
        closing(Intake(session, names.answering_group, positions)) as intake,
    ):
        log.info("assigned", extra=fields(partitions=sorted(map(str, term.partitions))))
        session.enter("active")
        while group.term is term and not session.stop.is_set():
            records, moved = intake.take()
            model.follow()
            if moved:
                batch = intake.process(model.pipeline, records)
                outputs = outputs_of(batch, records, names, name_sources=True)
                outputs[names.progress] = progress_messages(moved)
                commit(writer, outputs, moved, term.credentials)
                session.report(records, batch)


def _check_alone(session: Session) -> None:
    if member_name("all") in session.cluster.member_names(session.names.election_group):
        raise Interrupted("an instance with --role all is answering this application's events")


def _transactional_id(session: Session) -> str:
    """Opening it again aborts this scorer's failed transaction, which would hold up readers."""
    return f"{session.settings.application_id}-scorer-{session.instance}"
