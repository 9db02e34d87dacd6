"""Brings each label together with the prediction that was emitted for its event, to score it."""

import math
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import accumulate, repeat
from operator import itemgetter

import msgspec
import numpy as np
from msgspec.structs import astuple

from ketflow.data.values import Label
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import source_of
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.stores import RecentValues
from ketflow_services.saved.snapshot import SavedPairing
from ketflow_services.scoring.classes import score_key, score_keys
from ketflow_services.scoring.pairs import Emitted, Pairs, matrix_of
from ketflow_services.store.buffered import Store


class _Truth(msgspec.Struct, array_like=True, gc=False):
    label: Label | None
    baseline: Label | None
    """The baseline's prediction for its event."""
    position: int
    stands_for: int


_Pair = tuple[bytes, _Truth, int]
"""A prediction as it was emitted, its label, and the source of whichever came last."""

_decode_truth = msgspec.json.Decoder(_Truth).decode


class Pairing:
    """Role `all` attaches a prediction to its waiting event. A learner gets it from a scorer.

    The learner keeps it in the store under the event's origin, for as long as that event waits.
    Whichever of the two was read ahead of the other stays in memory until the other comes.
    """

    def __init__(self, store: Store, saved: SavedPairing | None) -> None:
        self._store = store
        self._predictions = RecentValues(saved.predictions if saved else {})
        self._truths = RecentValues(saved.truths if saved else {})

    def score_own(self, batch: EventBatch, result: BatchResult) -> None:
        """Against this pipeline's predictions."""
        for _, event in batch.dropped:
            if event.origin:
                self._take(event.origin)
        if batch.started:
            messages = result.predictions.to_keep()
            for event in batch.started.values():
                event.prediction = messages[event.position - batch.first_position]
        if batch.waited:
            result.pairs = self._with_late_labels(batch, result)
        elif len(batch.labels) > len(batch.started):
            result.pairs = _with_own_labels(batch, result.predictions.emitted())

    def score_scorers(self, batch: EventBatch, result: BatchResult) -> None:
        """Against the scorers' predictions, which name their event's partition and offset."""
        labels = ((batch.sources[at], "", (at, truth)) for at, truth in _truths(batch))
        started = ((batch.sources[at], "", at) for at in batch.started)
        dropped = ((source, each.origin, None) for source, each in batch.dropped if each.origin)
        steps = merge(result.scorer_messages, labels, started, dropped, key=itemgetter(0))
        pairs: list[_Pair] = []
        for source, origin, step in steps:
            if isinstance(step, bytes):
                if truth := self._truth_for(origin, step):
                    pairs.append((step, truth, source))
            elif isinstance(step, tuple):
                if message := self._prediction_for(batch, step[0], step[1], result):
                    pairs.append((message, step[1], source))
            elif step is None:
                self._take(origin)
            else:
                self.expect(source_of(batch.record_of(source)))
        result.pairs = _scored(pairs)

    def expect(self, origin: str) -> None:
        """Make a place for the prediction of an event that has begun to wait."""
        self._take(origin)  # A topic that has been created again repeats its offsets.
        self._store.add(_key(origin), self._predictions.pop(origin) or b"")

    def to_record(self) -> SavedPairing:
        return SavedPairing(self._predictions.entries, self._truths.entries)

    def _with_late_labels(self, batch: EventBatch, result: BatchResult) -> Pairs:
        entries, positions = _labelled_entries(batch)
        older = self._older_messages(batch)
        if unscored := {at for at, message in older.items() if not message}:
            result.counts["truth", "unscored"] += len(unscored)
            positions = [
                each for at, each in zip(entries, positions, strict=True) if at not in unscored
            ]
            entries = [at for at in entries if at not in unscored]
        emitted = _decoded(list(filter(None, older.values())))
        if len(emitted.predicted) < len(entries):  # The others are this batch's own.
            is_older = np.fromiter(map(older.__contains__, entries), bool, len(entries))
            own = np.array(positions, np.int64)[~is_older] - batch.first_position
            emitted = emitted.interleaved(result.predictions.emitted(own), is_older)
        truths = score_keys([batch.labels[at] for at in entries])
        baselines = score_keys([batch.baselines[at] for at in entries])
        sources = [batch.sources[at] for at in entries]
        weights = list(map(batch.stand_for.get, entries, repeat(1)))
        return emitted.against(truths, baselines, positions, weights, sources)

    def _older_messages(self, batch: EventBatch) -> dict[int, bytes | None]:
        """By entry, what was emitted for each event that has waited since an earlier batch."""
        first_new = next(iter(batch.started.values())).number if batch.started else math.inf
        return {
            at: event.prediction or self._take(event.origin)
            for at, event in batch.waited.items()
            if event.number < first_new
        }

    def _truth_for(self, origin: str, message: bytes) -> _Truth | None:
        """If it has not come, the prediction is kept for it."""
        if (kept := self._truths.pop(origin)) is not None:
            return _decode_truth(kept)
        if self._take(origin) is not None:
            self._store.add(_key(origin), message)
        else:
            self._predictions.put(origin, message)
        return None

    def _prediction_for(
        self, batch: EventBatch, at: int, truth: _Truth, result: BatchResult
    ) -> bytes | None:
        """If it has not come, the label of that entry is kept for it."""
        if waited := batch.waited.get(at):
            origin = waited.origin
            message: bytes | None = self._take(origin) or waited.prediction
        else:
            origin = source_of(batch.record_of(batch.sources[at]))
            message = self._predictions.pop(origin)
        if not message:
            kept = msgspec.json.encode(truth)
            result.counts["truth", "unscored"] += self._truths.put(origin, kept)
        return message

    def _take(self, origin: str) -> bytes | None:
        """Empty if the event waits and its prediction has not come. None if it does not wait."""
        key = _key(origin)
        if (message := self._store.get(key)) is not None:
            self._store.delete(key)
        return message


def _key(origin: str) -> bytes:
    return b"p" + origin.encode()


def _with_own_labels(batch: EventBatch, emitted: Emitted) -> Pairs:
    """Where every entry is a new event."""
    truths, baselines, first = (
        score_keys(batch.labels),
        score_keys(batch.baselines),
        batch.first_position,
    )
    places = range(first, first + len(truths)), [1] * len(truths), batch.sources
    return emitted.against(truths, baselines, *places).having(truths)


def _labelled_entries(batch: EventBatch) -> tuple[list[int], list[int]]:
    """Those that have a label, and the position of each one's event."""
    entries = [at for at, label in enumerate(batch.labels) if label is not None]
    if len(entries) == len(batch.waited):
        return entries, [event.position for event in batch.waited.values()]
    waited, own = batch.waited, list(accumulate(batch.is_event, initial=batch.first_position))
    return entries, [waited[at].position if at in waited else own[at] for at in entries]


def _truths(batch: EventBatch) -> Iterator[tuple[int, _Truth]]:
    """Each label after its entry."""
    for at, position in zip(*_labelled_entries(batch), strict=True):
        label, baseline = score_key(batch.labels[at]), score_key(batch.baselines[at])
        yield at, _Truth(label, baseline, position, batch.stand_for.get(at, 1))


def _scored(pairs: list[_Pair]) -> Pairs:
    if not pairs:
        return Pairs()
    messages, truths, sources = zip(*pairs, strict=True)
    labels, baselines, positions, weights = map(list, zip(*map(astuple, truths), strict=True))
    return _decoded(messages).against(labels, baselines, positions, weights, sources)


def _decoded(messages: Sequence[bytes]) -> Emitted:
    emitted = list(map(decode_prediction, messages))
    classes, shares = matrix_of([each.probabilities for each in emitted])
    return Emitted(classes, shares, score_keys([each.prediction for each in emitted]))
