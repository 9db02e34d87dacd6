"""Brings each label together with the prediction that was emitted for its event, to score it."""

from collections.abc import Iterator
from heapq import merge
from itertools import compress
from operator import itemgetter

import msgspec

from ketflow.data.values import Label
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.join import Matches
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.stores import BoundedStore
from ketflow_services.saved.snapshot import SavedPairing, SavedRules
from ketflow_services.scoring.classes import score_key, score_keys
from ketflow_services.scoring.scores import Scored

_Truth = tuple[Label | None, Label | None]
"""A label, and the baseline's prediction for its event."""

_decode_truth = msgspec.json.Decoder(_Truth).decode


class Pairing:
    """Keeps a prediction until its label comes, and on a learner the other way round too."""

    def __init__(self, rules: SavedRules, saved: SavedPairing | None = None) -> None:
        self._predictions = BoundedStore(rules, saved.predictions if saved else None)
        self._truths = BoundedStore(rules, saved.truths if saved else None)

    def score_own(self, batch: EventBatch, matches: Matches, result: BatchResult) -> Scored:
        """Against this pipeline's predictions, which wait under their event's id."""
        truths, baselines = score_keys(matches.labels), score_keys(matches.baselines)
        fresh = result.predictions.against(list(compress(truths, batch.is_event)))
        fresh.baselines = list(compress(baselines, batch.is_event))
        if not (batch.packed or matches.origins):
            return fresh.having(fresh.truths)
        scored = Scored()
        events = zip(result.predictions.messages(), *vars(fresh).values(), strict=True)
        for id, is_event, truth, baseline in zip(
            batch.ids, batch.is_event, truths, baselines, strict=True
        ):
            if is_event:
                message, _, predicted, probability, _ = next(events)
                if truth is None:
                    self._predictions.put(str(id), message)
                else:
                    scored.append(truth, predicted, probability, baseline)
            elif truth is not None:
                if (kept := self._predictions.pop(str(id))) is None:
                    result.counts["truth", "unscored"] += 1
                else:
                    _score(kept, truth, baseline, scored)
        return scored

    def score_scorers(self, batch: EventBatch, matches: Matches, result: BatchResult) -> Scored:
        """Against the scorers' predictions, which name their event's partition and offset."""
        scored = Scored()
        arrivals = merge(result.scorer_messages, _labels(batch, matches), key=itemgetter(0))
        for _, origin, arrival in arrivals:
            if isinstance(arrival, bytes):
                if (kept := self._truths.pop(origin)) is None:
                    self._predictions.put(origin, arrival)
                else:
                    _score(arrival, *_decode_truth(kept), scored)
            elif (kept := self._predictions.pop(origin)) is None:
                evicted = self._truths.put(origin, msgspec.json.encode(arrival))
                result.counts["truth", "unscored"] += len(evicted)
            else:
                _score(kept, *arrival, scored)
        return scored

    def to_record(self) -> SavedPairing:
        return SavedPairing(self._predictions.to_record(), self._truths.to_record())


def _labels(batch: EventBatch, matches: Matches) -> Iterator[tuple[int, str, _Truth | bytes]]:
    for at, (source, label) in enumerate(zip(batch.sources, matches.labels, strict=True)):
        if label is not None:
            origin = batch.origin(source) if batch.is_event[at] else matches.origins[at]
            yield source, origin, (score_key(label), score_key(matches.baselines[at]))


def _score(message: bytes, truth: Label | None, baseline: Label | None, scored: Scored) -> None:
    emitted = decode_prediction(message)
    shares = (share for name, share in emitted.probabilities.items() if score_key(name) == truth)
    scored.append(truth, score_key(emitted.prediction), next(shares, 0.0), baseline)
