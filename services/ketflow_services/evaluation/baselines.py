"""River's learners, given features in the form that suits each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.values import Label, read_number
from ketflow.errors import InputError
from ketflow.hashing import text_hash
from ketflow_services.evaluation.protocol import Features, Forecast, Round
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.scores import Scored

MAX_LEVELS = 200

_ROWS_THAT_CHOOSE_TREES = 1000
# Squares of anything larger overflow in River's running variances.
_LARGEST = 1e100


class Cleaned(NamedTuple):
    numbers: dict[str, float]
    levels: dict[str, int]
    """Each category, numbered in order of first appearance."""


class FeatureCleaner:
    """Reads cells as ketflow does. A missing value is left out, which is how River takes it.

    Past its first `MAX_LEVELS` categories, the rest of a feature's count as one.
    """

    def __init__(self) -> None:
        self._levels: defaultdict[str, dict[float, int]] = defaultdict(dict)
        self._names: set[str] = set()

    def __call__(self, features: Features) -> Cleaned:
        row = Cleaned({}, {})
        for name, cell in features.items():
            is_category = (number := read_number(cell)) is None
            value = text_hash(str(cell).strip()) if number is None else number
            if math.isnan(value) or not self._admit(name):
                continue
            if is_category:
                levels = self._levels[name]
                if len(levels) < MAX_LEVELS:
                    levels.setdefault(value, len(levels))
                # The mark keeps it apart from the numbers of a feature that holds both.
                row.levels[f"{name}\0"] = levels.get(value, MAX_LEVELS)
            else:
                row.numbers[name] = max(-_LARGEST, min(value, _LARGEST))
        return row

    def _admit(self, name: str) -> bool:
        if len(self._names) < MAX_FEATURES:
            self._names.add(name)
        return name in self._names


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


def make_baseline(name: str, seed: int) -> RiverContender:
    if name == "majority":
        from river.dummy import PriorClassifier

        return RiverContender(PriorClassifier(), _no_features)
    if name == "no-change":
        from river.dummy import NoChangeClassifier

        return RiverContender(NoChangeClassifier(), _no_features, has_probabilities=False)
    if name == "linear":
        return RiverContender(_ScaledSoftmax(), FeatureCleaner())
    if name == "arf":
        return RiverContender(_Forest(seed), FeatureCleaner())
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

    def _inputs(self, row: Cleaned) -> Features:
        indicators = {f"{name}{level}": 1.0 for name, level in row.levels.items()}
        return {**self._scaler.transform_one(row.numbers), **indicators, "\0": 1.0}


class _Forest:
    """River's compiled trees take only numbers, and its slower ones split on categories too.

    So the forest starts compiled, and is regrown if a category comes twice among its first rows.
    Until then it gets each category's number: a date or a token is no reason to slow it down.
    """

    def __init__(self, seed: int) -> None:
        from river.forest import ARFClassifier

        self._grow: Callable[..., Any] = partial(ARFClassifier, seed=seed)
        self._forest = self._grow()
        self._is_nominal = False
        self._seen: set[tuple[str, int]] = set()
        self._first_rows: list[tuple[Cleaned, int]] = []

    def predict_proba_one(self, row: Cleaned) -> Any:
        return self._forest.predict_proba_one(self._inputs(row))

    def learn_one(self, row: Cleaned, y: int) -> None:
        if not self._is_nominal and len(self._first_rows) < _ROWS_THAT_CHOOSE_TREES:
            if not self._seen.isdisjoint(row.levels.items()):
                self._regrow({name for name, _ in self._seen})
            self._seen.update(pair for pair in row.levels.items() if pair[1] < MAX_LEVELS)
            self._first_rows.append((row, y))
        self._forest.learn_one(self._inputs(row), y)

    def _regrow(self, categories: set[str]) -> None:
        names = sorted(categories)
        self._forest, self._is_nominal = self._grow(nominal_attributes=names), True
        # A leaf picks its features from its first row, so these rows must have them all.
        absent = dict.fromkeys(names, "")
        for row, y in self._first_rows:
            self._forest.learn_one(absent | self._inputs(row), y)

    def _inputs(self, row: Cleaned) -> Features:
        if not row.levels:
            return row.numbers
        kind = str if self._is_nominal else float
        return row.numbers | {name: kind(level) for name, level in row.levels.items()}


def _no_features(features: Features) -> Features:
    return {}
