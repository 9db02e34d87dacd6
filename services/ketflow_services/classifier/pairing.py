"""Brings each label together with the prediction that was emitted for its event, to score it."""

from collections.abc import Iterator
from heapq import merge
from itertools import accumulate
from operator import itemgetter

import msgspec
from msgspec.structs import astuple

from ketflow.data.values import Label
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import source_of
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.stores import RecentValues
from ketflow_services.classifier.waiting import WaitingEvents
from ketflow_services.saved.snapshot import SavedPairing
from ketflow_services.scoring.classes import score_keys
from ketflow_services.scoring.pairs import Pairs, matrix_of
from ketflow_services.scoring.scores import Scored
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

    def __init__(self, store: Store, waiting: WaitingEvents, saved: SavedPairing | None) -> None:
        self._store, self._waiting = store, waiting
        self._predictions = RecentValues(saved.predictions if saved else {})
        self._truths = RecentValues(saved.truths if saved else {})

    def score_own(self, batch: EventBatch, result: BatchResult) -> None:
        """Against this pipeline's predictions."""
        predictions, first = result.predictions, batch.first_position
        for _, origin in batch.dropped:
            self._take(origin)
        if not batch.waited:
            truths = score_keys(batch.labels)
            scored, n_rows = predictions.against(truths), len(truths)
            scored.baselines = score_keys(batch.baselines)
            places = range(first, first + n_rows), [1] * n_rows, batch.sources
            classes = score_keys(predictions.classes)
            result.pairs = Pairs(scored, *places, classes, predictions.probabilities).having(truths)
        if not (batch.started or batch.waited):
            return
        messages, pairs = predictions.to_keep(), list[_Pair]()
        rows = list(accumulate(batch.is_event, initial=0))
        for number, key in self._waiting.unpredicted.items():
            self._waiting.table.attach(key, messages[rows[batch.started[number]]])
        if not batch.waited:
            return
        for at, truth in _truths(batch):
            if (waited := batch.waited.get(at)) is None:
                message: bytes | None = messages[rows[at]]
            elif (start := batch.started.get(waited.number)) is not None:
                message = messages[rows[start]]
            else:
                message = waited.prediction or self._take(waited.origin)
            if message:
                pairs.append((message, truth, batch.sources[at]))
            else:
                result.counts["truth", "unscored"] += 1
        result.pairs = _scored(pairs)

    def score_scorers(self, batch: EventBatch, result: BatchResult) -> None:
        """Against the scorers' predictions, which name their event's partition and offset."""
        labels = ((batch.sources[at], "", (at, truth)) for at, truth in _truths(batch))
        started = ((batch.sources[at], "", at) for at in batch.started.values())
        dropped = ((source, origin, None) for source, origin in batch.dropped)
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


def _truths(batch: EventBatch) -> Iterator[tuple[int, _Truth]]:
    """Each label after its entry."""
    position, waited_at = batch.first_position, batch.waited.get
    baselines = score_keys(batch.baselines)
    for at, label in enumerate(score_keys(batch.labels)):
        if waited := waited_at(at):
            yield at, _Truth(label, baselines[at], waited.position, waited.stands_for)
            continue
        if label is not None:
            yield at, _Truth(label, baselines[at], position, 1)
        position += 1


def _scored(pairs: list[_Pair]) -> Pairs:
    if not pairs:
        return Pairs()
    messages, truths, sources = zip(*pairs, strict=True)
    labels, baselines, positions, weights = map(list, zip(*map(astuple, truths), strict=True))
    emitted = list(map(decode_prediction, messages))
    classes, shares = matrix_of([each.probabilities for each in emitted])
    scored = Scored.of(labels, classes, shares, score_keys([each.prediction for each in emitted]))
    scored.baselines = baselines
    return Pairs(scored, positions, weights, sources, classes, shares)
