"""River's learners, given features in the form that suits each."""

import inspect
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from river import compose, dummy

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow_services.evaluation.decision_rule import DecisionRule
from ketflow_services.evaluation.features import MAX_LEVELS, BaselineEncoder, BaselineRow
from ketflow_services.evaluation.protocol import Features, Forecast, Round
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.scores import Scored

FOREST_WORDS = 100

_ROWS_THAT_CHOOSE_TREES = 1000
_ROWS_THAT_CHOOSE_WORDS = (20, 200, _ROWS_THAT_CHOOSE_TREES)


class RiverContender:
    """Any River classifier. It gets features as they are, or as `prepare` gives them, untimed.

    It gets sample weights if it takes them, and predicts its likeliest class unless `rule` is set.
    """

    def __init__(
        self,
        model: Any,
        prepare: Callable[[Features], Any] = dict,
        *,
        has_probabilities: bool = True,
    ) -> None:
        self._model, self.has_probabilities = model, has_probabilities
        self._prepare = prepare
        self.rule: DecisionRule | None = None
        # A pipeline hands `w` to those of its steps that take it.
        self._takes_weights = (
            isinstance(model, compose.Pipeline)
            or "w" in inspect.signature(model.learn_one).parameters
        )
        # Learners sort their classes, which text beside numbers does not allow.
        self._codes: dict[Label | None, int] = {}

    def play(self, round: Round) -> Forecast:
        model, codes = self._model, self._codes
        steps, n_known = [], []
        for _, features, label, is_late, weight in round.steps:
            if not is_late:
                n_known.append(len(codes))
            y = None if label is None else codes.setdefault(score_key(label), len(codes))
            steps.append((self._prepare(features), y, is_late, weight))
        answers: list[dict[int, float]] = []
        started = time.process_time()
        for x, y, is_late, weight in steps:
            if not is_late:
                answers.append(model.predict_proba_one(x))
            if y is None or not weight:
                continue
            if weight != 1 and self._takes_weights:
                model.learn_one(x, y, w=weight)
            else:
                model.learn_one(x, y)
        seconds = time.process_time() - started

        classes, shares = list(codes), np.zeros((len(answers), len(codes)))
        rows = np.repeat(np.arange(len(answers)), list(map(len, answers)))
        columns = np.array([code for each in answers for code in each], np.intp)
        shares[rows, columns] = [share for each in answers for share in each.values()]
        if self.rule and self.has_probabilities:
            choices = self.rule.apply(classes, shares, n_known)
        else:
            choices = [max(each, key=each.__getitem__, default=-1) for each in answers]
        predicted = [
            classes[at] if each and at >= 0 else None
            for at, each in zip(choices, answers, strict=True)
        ]
        return Forecast(
            Scored.of(round.truths, classes, shares, predicted), classes, shares, seconds
        )


def make_baseline(name: str, seed: int, fields: Mapping[str, str] | None = None) -> RiverContender:
    if name == "majority":
        return RiverContender(_ClassShares(), _no_features)
    if name == "no-change":
        return RiverContender(dummy.NoChangeClassifier(), _no_features, has_probabilities=False)
    if name == "linear":
        return RiverContender(_ScaledSoftmax(), BaselineEncoder(fields))
    if name == "arf":
        return RiverContender(_Forest(seed), BaselineEncoder(fields))
    raise InputError(f"{name!r} is not a baseline; choose from majority, no-change, linear, arf")


class _ClassShares:
    """River's `PriorClassifier`, with sample weights."""

    def __init__(self) -> None:
        self._weights: dict[int, float] = {}

    def predict_proba_one(self, x: Features) -> dict[int, float]:
        total = sum(self._weights.values())
        return {y: weight / total for y, weight in self._weights.items()}

    def learn_one(self, x: Features, y: int, w: float = 1.0) -> None:
        self._weights[y] = self._weights.get(y, 0.0) + w


class _RelativeWeights:
    """Each weight over the mean so far, so that their unit sets neither speed nor step size."""

    def __init__(self) -> None:
        self._n, self._total = 0, 0.0

    def __call__(self, weight: float) -> float:
        self._n += 1
        self._total += weight
        return weight * self._n / self._total


class _ScaledSoftmax:
    """Standardised numbers, plain indicators, and the intercept that River's softmax lacks.

    With River's own optimiser, and no start from the class shares, it would spend thousands of rows
    on learning that a class is rare, and be too easy to beat.
    """

    def __init__(self) -> None:
        from river import linear_model, optim, preprocessing

        self._scaler: Any = preprocessing.StandardScaler()
        self._softmax: Any = linear_model.SoftmaxRegression(optim.AdaGrad(0.3))
        self._shares = _ClassShares()
        self._relative = _RelativeWeights()

    def predict_proba_one(self, row: BaselineRow) -> Any:
        return self._softmax.predict_proba_one(self._inputs(row))

    def learn_one(self, row: BaselineRow, y: int, w: float = 1.0) -> None:
        self._scaler.learn_one(row.numbers)
        # One long step would overshoot, so a heavy row takes several of at most the usual length.
        weight, inputs = self._relative(w), self._inputs(row)
        n_steps = math.ceil(weight)
        self._softmax.loss.class_weight = dict.fromkeys(
            [*self._softmax.weights, y], weight / n_steps
        )
        for _ in range(n_steps):
            self._softmax.learn_one(inputs, y)
        self._shares.learn_one({}, y, w)
        for label, share in self._shares.predict_proba_one({}).items():
            self._softmax.weights[label]["\1"] = math.log(max(share, 1e-300))

    def _inputs(self, row: BaselineRow) -> dict[str | int, float]:
        indicators = dict.fromkeys(row.indicators, 1.0)
        return {**self._scaler.transform_one(row.numbers), **indicators, "\0": 1.0, "\1": 1.0}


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
        self._forest: Any = self._grow()
        self._nominal: list[str] = []
        self._words: dict[int, str] = {}
        self._seen: set[tuple[str, int]] = set()
        self._first_rows: list[tuple[BaselineRow, int, float]] = []
        self._relative, self._mean_draws = _RelativeWeights(), self._forest.lambda_value

    def predict_proba_one(self, row: BaselineRow) -> Any:
        return self._forest.predict_proba_one(self._inputs(row))

    def learn_one(self, row: BaselineRow, y: int, w: float = 1.0) -> None:
        weight = self._relative(w)
        if len(self._first_rows) < _ROWS_THAT_CHOOSE_TREES:
            if self._choose_nominal(row) | self._choose_words():
                self._regrow()
            self._first_rows.append((row, y, weight))
        self._learn(self._inputs(row), y, weight)

    def _learn(self, inputs: Features, y: int, weight: float) -> None:
        """Each tree draws the row a Poisson number of times. The weight scales the mean of that."""
        self._forest.lambda_value = self._mean_draws * weight
        self._forest.learn_one(inputs, y)

    def _choose_nominal(self, row: BaselineRow) -> bool:
        if self._nominal:
            return False
        if not self._seen.isdisjoint(row.levels.items()):
            self._nominal = sorted({name for name, _ in self._seen})
        self._seen.update(pair for pair in row.levels.items() if pair[1] < MAX_LEVELS)
        return bool(self._nominal)

    def _choose_words(self) -> bool:
        if len(self._first_rows) + 1 not in _ROWS_THAT_CHOOSE_WORDS:
            return False
        counts = Counter(word for row, *_ in self._first_rows for word in row.words)
        before = self._words
        self._words = {word: f"\0{word}" for word, n in counts.most_common(FOREST_WORDS) if n > 1}
        return self._words != before

    def _regrow(self) -> None:
        self._forest = self._grow(nominal_attributes=self._nominal or None)
        # A leaf picks its features from its first row, so these rows must have them all.
        absent = dict.fromkeys(self._nominal, "")
        for row, y, weight in self._first_rows:
            self._learn(absent | self._inputs(row), y, weight)

    def _inputs(self, row: BaselineRow) -> Features:
        if not (row.levels or row.calendar or self._words):
            return row.numbers
        kind = str if self._nominal else float
        levels = {name: kind(level) for name, level in row.levels.items()}
        words = {name: float(word in row.words) for word, name in self._words.items()}
        return row.numbers | row.calendar | levels | words


def _no_features(features: Features) -> Features:
    return {}
