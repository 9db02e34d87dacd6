"""River's learners, given features in the form that suits each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ketflow.data.table import MAX_FEATURES
from ketflow.data.values import Label, read_cell
from ketflow.errors import InputError
from ketflow_services.classifier.scores import score_key
from ketflow_services.evaluation.protocol import Features, Round
from ketflow_services.evaluation.tally import Forecast

MAX_LEVELS = 200
# Squares of anything larger overflow in River's running variances.
_LARGEST = 1e100


class FeatureCleaner:
    """Reads cells as ketflow does. A missing value is left out, which is how River takes it.

    A category becomes a nominal feature, or an indicator if `one_hot`. Past its first
    `MAX_LEVELS` values, the rest of a feature's values count as one.
    """

    def __init__(self, *, one_hot: bool) -> None:
        self._one_hot = one_hot
        self._levels: defaultdict[str, dict[float, str]] = defaultdict(dict)
        self._names: set[str] = set()

    def __call__(self, features: Features) -> tuple[Features, Features]:
        """The numbers, and the categories."""
        numbers: Features = {}
        categories: Features = {}
        for name, cell in features.items():
            value, is_category = read_cell(name, cell)
            if math.isnan(value) or not self._admit(name):
                continue
            if not is_category:
                numbers[name] = max(-_LARGEST, min(value, _LARGEST))
                continue
            levels = self._levels[name]
            if value not in levels and len(levels) < MAX_LEVELS:
                levels[value] = str(len(levels))
            level = levels.get(value, "other")
            if self._one_hot:
                categories[f"{name}\0{level}"] = 1.0
            else:
                categories[f"{name}\0"] = level
        return numbers, categories

    def _admit(self, name: str) -> bool:
        if len(self._names) < MAX_FEATURES:
            self._names.add(name)
        return name in self._names


class RiverContender:
    """Any River classifier. Its time leaves out the cleaning of features."""

    def __init__(
        self,
        model: Any,
        prepare: Callable[[Features], Any] | None = None,
        *,
        has_probabilities: bool = True,
    ) -> None:
        self._model, self._has_probabilities = model, has_probabilities
        self._prepare = prepare or _with_nominal_features()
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
        return Forecast(predicted, given if self._has_probabilities else None, seconds)


def make_baseline(name: str, seed: int) -> RiverContender:
    if name == "majority":
        from river.dummy import PriorClassifier

        return RiverContender(PriorClassifier(), _no_features)  # type: ignore[no-untyped-call]
    if name == "no-change":
        from river.dummy import NoChangeClassifier

        model = NoChangeClassifier()  # type: ignore[no-untyped-call]
        return RiverContender(model, _no_features, has_probabilities=False)
    if name == "linear":
        return RiverContender(_ScaledSoftmax(), FeatureCleaner(one_hot=True))
    if name == "arf":
        from river.forest import ARFClassifier

        return RiverContender(ARFClassifier(seed=seed))
    raise InputError(f"{name!r} is not a baseline; choose from majority, no-change, linear, arf")


class _ScaledSoftmax:
    """Standardised numbers, plain indicators, and the intercept that River's softmax lacks."""

    def __init__(self) -> None:
        from river import linear_model, preprocessing

        self._scaler: Any = preprocessing.StandardScaler()
        self._softmax: Any = linear_model.SoftmaxRegression()

    def predict_proba_one(self, x: tuple[Features, Features]) -> Any:
        return self._softmax.predict_proba_one(self._scaled(*x))

    def learn_one(self, x: tuple[Features, Features], y: int) -> None:
        self._scaler.learn_one(x[0])
        self._softmax.learn_one(self._scaled(*x), y)

    def _scaled(self, numbers: Features, indicators: Features) -> Features:
        return {**self._scaler.transform_one(numbers), **indicators, "\0": 1.0}


def _with_nominal_features() -> Callable[[Features], Features]:
    clean = FeatureCleaner(one_hot=False)

    def prepare(features: Features) -> Features:
        numbers, categories = clean(features)
        return numbers | categories

    return prepare


def _no_features(features: Features) -> Features:
    return {}
