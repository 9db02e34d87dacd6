"""The two sides of a call to the model: events become its rows, and its outcome is scored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress
from typing import Any, TypeVar

from ketflow.data.rows import read_rows
from ketflow.data.table import Table
from ketflow.data.values import Label, read_label
from ketflow.learning.outcome import Outcome
from ketflow_services.classifier.events import Event, Id
from ketflow_services.classifier.join import Waiting
from ketflow_services.classifier.predictions import Predictions
from ketflow_services.classifier.results import BatchResult, Scored
from ketflow_services.classifier.state import State
from ketflow_services.scoring.live import Pairing, judge, score_key

_CELLS_PER_TABLE = 1 << 17

T = TypeVar("T")


class Features:
    """Packs rows into tables as they come, since a cell in a dict takes twenty times the room."""

    def __init__(self) -> None:
        self._tables: list[Table] = []
        self._rows: list[dict[str, Any]] = []
        self._n_cells = 0

    def append(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self._n_cells += len(row)
        if self._n_cells >= _CELLS_PER_TABLE:
            self._pack()

    def tables(self) -> list[Table]:
        self._pack()
        return self._tables

    def _pack(self) -> None:
        self._tables += read_rows(self._rows)
        self._rows, self._n_cells = [], 0


@dataclass
class Work:
    """A row for each new event, and for each earlier event whose label has now come.

    While learning is frozen, `features` lacks the latter: the drift monitor has seen them once.
    """

    sources: list[int] = field(default_factory=list)
    ids: list[Id] = field(default_factory=list)
    features: Features = field(default_factory=Features)
    labels: list[Label | None] = field(default_factory=list)
    truths: list[Label | None] = field(default_factory=list)
    """The labels as `score_key` gives them."""
    baselines: list[Label | None] = field(default_factory=list)
    late: set[int] = field(default_factory=set)
    """The rows that were predicted before."""

    def of_new(self, column: list[T]) -> list[T]:
        """A column without its late rows."""
        if not self.late:
            return column
        return [each for row, each in enumerate(column) if row not in self.late]


def plan_work(
    events: Iterable[tuple[int, Event]],
    state: State,
    batch: BatchResult,
    ticket_of: Callable[[int], str] | None = None,
) -> Work:
    """A learner passes `ticket_of`: it scores labels here, against the scorers' predictions."""
    work, join, counts = Work(), state.join, batch.counts
    early, latest = join.early.entries, state.latest_label
    for source, event in events:
        key, features, label = str(event.id), event.features, event.label
        if features is not None:
            baseline, ticket = latest, ticket_of(source) if ticket_of else ""
            if early and (first := join.take_early(key)) is not None:
                counts["truth", "overruled"] += label is not None
                label = first
            if label is None:
                join.add_unlabelled(key, Waiting(features, baseline, ticket), counts)
            else:
                join.add_labelled(key, counts)
        elif label is not None and (held := join.add_label(key, label, counts)):
            features, baseline, ticket = held.features, held.baseline, held.ticket
            for name in state.rules.ignore:  # the rules may have changed while it waited
                features.pop(name, None)
            work.late.add(len(work.ids))
        else:
            continue
        truth = None
        if label is not None:
            truth = latest = score_key(label)
            if ticket_of and not state.pairing.score(ticket, truth, baseline, batch.scored):
                counts["truth", "unscored"] += state.pairing.hold(ticket, truth, baseline)
        if event.features is not None or not state.rules.freeze:
            work.features.append(features)
        work.sources.append(source)
        work.ids.append(event.id)
        work.labels.append(label)
        work.truths.append(truth)
        work.baselines.append(baseline)
    state.latest_label = latest
    return work


def plan_scoring(events: Iterable[tuple[int, Event]], batch: BatchResult) -> Work:
    """A scorer predicts events, and leaves labels to the learner."""
    work = Work()
    for source, event in events:
        if event.features is None:
            batch.counts["label", "skipped"] += 1
        else:
            work.sources.append(source)
            work.ids.append(event.id)
            work.features.append(event.features)
            work.labels.append(event.label)
    return work


def plan_table(ids: Sequence[Id], labels: Sequence[Label | None], state: State) -> Work:
    """Leaves out the features, which reach the model as the frame that they came in."""
    keys = {label: read_label(label) for label in set(labels)}
    if None in (keys | {None: ""}).values():  # a blank or NaN label is no label
        labels = [None if keys[label] is None else label for label in labels]
    keys = {label: None if key is None else score_key(key) for label, key in keys.items()}
    truths = list(map(keys.get, labels))
    baselines: list[Any] = [state.latest_label, *truths]
    if None in keys.values():
        baselines = list(accumulate(baselines, lambda old, new: old if new is None else new))
    state.latest_label = baselines.pop()
    return Work(list(range(len(ids))), list(ids), Features(), list(labels), truths, baselines)


def new_predictions(outcome: Outcome, work: Work) -> Predictions:
    sources, ids = work.of_new(work.sources), work.of_new(work.ids)
    if len(ids) == len(outcome.versions):
        return Predictions.of(outcome, sources, ids)
    return Predictions.of(outcome, sources, ids, work.of_new(list(range(len(work.ids)))))


def score_at_once(predictions: Predictions, work: Work) -> Scored:
    """Scores the labelled rows, where none is late."""
    columns: list[Any] = [work.truths, *judge(predictions, work.truths), work.baselines]
    if None in work.truths:
        labelled = [truth is not None for truth in work.truths]
        columns = [list(compress(column, labelled)) for column in columns]
    return Scored(*columns)


def score_in_step(work: Work, pairing: Pairing, batch: BatchResult) -> Scored:
    """Keeps what was emitted for unlabelled rows, and scores late labels against that."""
    if not work.late and None not in work.truths:
        return score_at_once(batch.predictions, work)
    judged = judge(batch.predictions, work.of_new(work.truths))
    scored, emitted = Scored(), zip(batch.predictions.messages(), *judged, strict=True)
    rows = zip(work.ids, work.truths, work.baselines, strict=True)
    for row, (id, truth, baseline) in enumerate(rows):
        if truth is None:
            pairing.predictions.put(str(id), next(emitted)[0])
        elif row not in work.late:
            _, predicted, probability = next(emitted)
            scored.add(truth, predicted, probability, baseline)
        elif not pairing.score(str(id), truth, baseline, scored):
            batch.counts["truth", "unscored"] += 1
    return scored
