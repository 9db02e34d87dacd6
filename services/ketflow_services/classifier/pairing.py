"""Brings each label together with the prediction that was emitted for its event, to score it."""

from collections.abc import Iterator
from heapq import merge
from itertools import accumulate, compress
from operator import itemgetter

import msgspec

from ketflow.data.values import Label
from ketflow_services.classifier.batch import EventBatch, Waited
from ketflow_services.classifier.events import source_of
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.stores import RecentValues
from ketflow_services.classifier.waiting import WaitingEvents
from ketflow_services.saved.snapshot import SavedPairing
from ketflow_services.scoring.classes import score_key, score_keys
from ketflow_services.store.buffered import Store

_Truth = tuple[Label | None, Label | None]
"""A label, and the baseline's prediction for its event."""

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
        truths, baselines = score_keys(batch.labels), score_keys(batch.baselines)
        fresh = result.predictions.against(list(compress(truths, batch.is_event)))
        fresh.baselines = list(compress(baselines, batch.is_event))
        for _, origin in batch.dropped:
            self._take(origin)
        if not (batch.started or batch.waited):
            result.scored = fresh.having(fresh.truths)
            return
        messages = result.predictions.to_keep()
        rows = list(accumulate(batch.is_event, initial=0))
        for number, key in self._waiting.unpredicted.items():
            self._waiting.table.attach(key, messages[rows[batch.started[number]]])
        for at, truth in enumerate(truths):
            if truth is None:
                continue
            if (waited := batch.waited.get(at)) is None:
                row = rows[at]
                result.add_score(
                    truth, fresh.predicted[row], fresh.probabilities[row], baselines[at], 1
                )
            elif (start := batch.started.get(waited.number)) is not None:
                _score(messages[rows[start]], truth, baselines[at], waited.stands_for, result)
            elif message := waited.prediction or self._take(waited.origin):
                _score(message, truth, baselines[at], waited.stands_for, result)
            else:
                result.counts["truth", "unscored"] += 1

    def score_scorers(self, batch: EventBatch, result: BatchResult) -> None:
        """Against the scorers' predictions, which name their event's partition and offset."""
        started = ((batch.sources[at], "", at) for at in batch.started.values())
        dropped = ((source, origin, None) for source, origin in batch.dropped)
        steps = merge(result.scorer_messages, _labels(batch), started, dropped, key=itemgetter(0))
        for source, origin, step in steps:
            if isinstance(step, bytes):
                self._add_prediction(origin, step, result)
            elif isinstance(step, tuple):
                self._add_truth(origin, step[0], step[1], result)
            elif step is None:
                self._take(origin)
            else:
                self.expect(source_of(batch.record_of(source)))

    def expect(self, origin: str) -> None:
        """Make a place for the prediction of an event that has begun to wait."""
        self._take(origin)  # A topic that has been created again repeats its offsets.
        self._store.add(_key(origin), self._predictions.pop(origin) or b"")

    def to_record(self) -> SavedPairing:
        return SavedPairing(self._predictions.entries, self._truths.entries)

    def _add_prediction(self, origin: str, message: bytes, result: BatchResult) -> None:
        if (kept := self._truths.pop(origin)) is not None:
            _score(message, *_decode_truth(kept), 1, result)
        elif self._take(origin) is not None:
            self._store.add(_key(origin), message)
        else:
            self._predictions.put(origin, message)

    def _add_truth(
        self, origin: str, truth: _Truth, waited: Waited | None, result: BatchResult
    ) -> None:
        if waited:
            message = self._take(origin) or waited.prediction
        else:
            message = self._predictions.pop(origin) or b""
        if message:
            _score(message, *truth, waited.stands_for if waited else 1, result)
        else:
            result.counts["truth", "unscored"] += self._truths.put(
                origin, msgspec.json.encode(truth)
            )

    def _take(self, origin: str) -> bytes | None:
        """Empty if the event waits and its prediction has not come. None if it does not wait."""
        key = _key(origin)
        if (message := self._store.get(key)) is not None:
            self._store.delete(key)
        return message


def _key(origin: str) -> bytes:
    return b"p" + origin.encode()


def _labels(batch: EventBatch) -> Iterator[tuple[int, str, tuple[_Truth, Waited | None]]]:
    for at, (source, label) in enumerate(zip(batch.sources, batch.labels, strict=True)):
        if label is not None:
            waited = batch.waited.get(at)
            origin = waited.origin if waited else source_of(batch.record_of(source))
            yield source, origin, ((score_key(label), score_key(batch.baselines[at])), waited)


def _score(
    message: bytes, truth: Label | None, baseline: Label | None, weight: int, result: BatchResult
) -> None:
    emitted, probability = decode_prediction(message), 0.0
    for name, share in emitted.probabilities.items():
        if score_key(name) == truth:
            probability = share
            break
    result.add_score(truth, score_key(emitted.prediction), probability, baseline, weight)
