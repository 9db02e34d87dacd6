"""River's learners, given features in the form that suits each."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.evaluation.features import MAX_LEVELS, Cleaned, FeatureCleaner
from ketflow_services.evaluation.protocol import Features, Forecast, Round
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.scores import Scored

FOREST_WORDS = 100

_ROWS_THAT_CHOOSE_TREES = 1000
_ROWS_THAT_CHOOSE_WORDS = (20, 200, _ROWS_THAT_CHOOSE_TREES)


class RiverContender:
    """Any River classifier. It gets features as they are, or as `prepare` gives them, untimed."""

    def __init__(
        self,
        model: Any,
        prepare: Callable[[Features], Any] = dict,
        *,
        has_probabilities: bool = True,
    ) -> None:
        self._model, self.has_probabilities = model, has_probabilities
        self._prepare = prepare
        # Learners sort their classes, which text beside numbers does not allow.
        self._codes: dict[Label | None, int] = {}

    def play(self, round: Round) -> Forecast:
        model, codes = self._model, self._codes
        steps = [
            (
                self._prepare(step.features),
                None if step.label is None else codes.setdefault(score_key(step.label), len(codes)),
                step.is_late,
            )
            for step in round.steps
        ]
        answers: list[dict[int, float]] = []
        started = time.process_time()
        for x, y, is_late in steps:
            if not is_late:
                answers.append(model.predict_proba_one(x))
            if y is not None:
                model.learn_one(x, y)
        seconds = time.process_time() - started

        classes = list(codes)
        predicted = [classes[max(each, key=each.__getitem__)] if each else None for each in answers]
        pairs = zip(answers, round.truths, strict=True)
        given = [answer.get(codes.get(truth, -1), 0.0) for answer, truth in pairs]
        return Forecast(Scored(round.truths, predicted, given), seconds)


def make_baseline(name: str, seed: int, fields: Mapping[str, str] | None = None) -> RiverContender:
    if name == "majority":
        from river.dummy import PriorClassifier

        return RiverContender(PriorClassifier(), _no_features)
    if name == "no-change":
        from river.dummy import NoChangeClassifier

        return RiverContender(NoChangeClassifier(), _no_features, has_probabilities=False)
    if name == "linear":
        return RiverContender(_ScaledSoftmax(), FeatureCleaner(fields))
    if name == "arf":
        return RiverContender(_Forest(seed), FeatureCleaner(fields))
    raise InputError(f"{name!r} is not a baseline; choose from majority, no-change, linear, arf")


class _ScaledSoftmax:
    """Standardised numbers, plain indicators, and the intercept that River's softmax lacks."""

    def __init__(self) -> None:
        from river import linear_model, preprocessing

        self._scaler: Any = preprocessing.StandardScaler()
        self._softmax: Any = linear_model.SoftmaxRegression()

    def predict_proba_one(self, row: Cleaned) -> Any:
        return self._softmax.predict_proba_one(self._inputs(row))

    def learn_one(self, row: Cleaned, y: int) -> None:
        self._scaler.learn_one(row.numbers)
        self._softmax.learn_one(self._inputs(row), y)

    def _inputs(self, row: Cleaned) -> dict[str | int, float]:
        indicators = dict.fromkeys(row.indicators, 1.0)
        return {**self._scaler.transform_one(row.numbers), **indicators, "\0": 1.0}


class _Forest:
    """River's compiled trees take only numbers, and its slower ones split on categories too.

    So the forest starts compiled, and is regrown if a category comes twice among its first rows.
    Until then it gets each category's number: a date or a token is no reason to slow it down.

    A tree needs the same columns in every row, so it gets the commonest words of the first rows,
    each as 0 or 1, and is regrown whenever those are chosen.
    """

    def __init__(self, seed: int) -> None:
        from river.forest import ARFClassifier

        self._grow: Callable[..., Any] = partial(ARFClassifier, seed=seed)
        self._forest = self._grow()
        self._nominal: list[str] = []
        self._words: dict[int, str] = {}
        self._seen: set[tuple[str, int]] = set()
        self._first_rows: list[tuple[Cleaned, int]] = []

    def predict_proba_one(self, row: Cleaned) -> Any:
        return self._forest.predict_proba_one(self._inputs(row))

    def learn_one(self, row: Cleaned, y: int) -> None:
        if len(self._first_rows) < _ROWS_THAT_CHOOSE_TREES:
            if self._choose_nominal(row) | self._choose_words():
                self._regrow()
            self._first_rows.append((row, y))
        self._forest.learn_one(self._inputs(row), y)

    def _choose_nominal(self, row: Cleaned) -> bool:
        if self._nominal:
            return False
        if not self._seen.isdisjoint(row.levels.items()):
            self._nominal = sorted({name for name, _ in self._seen})
        self._seen.update(pair for pair in row.levels.items() if pair[1] < MAX_LEVELS)
        return bool(self._nominal)

    def _choose_words(self) -> bool:
        if len(self._first_rows) + 1 not in _ROWS_THAT_CHOOSE_WORDS:
            return False
        counts = Counter(word for row, _ in self._first_rows for word in row.words)
        before = self._words
        self._words = {word: f"\0{word}" for word, n in counts.most_common(FOREST_WORDS) if n > 1}
        return self._words != before

    def _regrow(self) -> None:
        self._forest = self._grow(nominal_attributes=self._nominal or None)
        # A leaf picks its features from its first row, so these rows must have them all.
        absent = dict.fromkeys(self._nominal, "")
        for row, y in self._first_rows:
            self._forest.learn_one(absent | self._inputs(row), y)

    def _inputs(self, row: Cleaned) -> Features:
        if not (row.levels or row.calendar or self._words):
            return row.numbers
        kind = str if self._nominal else float
        levels = {name: kind(level) for name, level in row.levels.items()}
        words = {name: float(word in row.words) for word, name in self._words.items()}
        return row.numbers | row.calendar | levels | words


def _no_features(features: Features) -> Features:
    return {}
