"""Any model's predictions, turned into log losses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ketflow.data.frames import label_list
from ketflow.data.values import class_key, read_label
from ketflow.errors import InputError

_SMALLEST_PROBABILITY = 1e-6


def prediction_list(predictions: Any) -> Sequence[Any]:
    """A label, or a dictionary of probabilities, for each row."""
    if not hasattr(predictions, "columns"):
        return label_list(predictions)
    classes = list(predictions.columns)
    return [dict(zip(classes, row, strict=True)) for row in predictions.to_numpy().tolist()]


def log_loss(truth: Any, prediction: Any) -> float:
    """NaN without both. A bare label counts as a prediction made with certainty.

    >>> round(log_loss("1", {0: 0.5, 1: 0.5}), 3), log_loss("a", "a"), log_loss("a", {})
    (0.693, 0.0, nan)
    """
    if prediction is None or (label := read_label(truth)) is None:
        return math.nan
    if not isinstance(prediction, Mapping):
        guess = read_label(prediction)
        prediction = {} if guess is None else {guess: 1.0}
    if not prediction:
        return math.nan
    share = prediction.get(label)
    if share is None:
        key = class_key(label)
        share = next((p for other, p in prediction.items() if class_key(other) == key), 0.0)
    try:
        return abs(math.log(min(max(share, _SMALLEST_PROBABILITY), 1.0)))
    except TypeError:
        raise InputError(f"a probability is a number, not a {type(share).__name__}") from None
