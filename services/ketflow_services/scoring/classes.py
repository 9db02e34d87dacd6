"""How classes are compared in scores, and named in what is written."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat

import msgspec
import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label, class_key


@lru_cache(maxsize=4096)
def score_key(label: Label | None) -> Label | None:
    """`class_key`, but a number too large to be saved stays text. No label stays None."""
    key = None if label is None else class_key(label)
    return key if key is None or isinstance(key, str) or abs(key) < 2**63 else label


def score_keys(labels: Sequence[Label | None]) -> list[Label | None]:
    return list(map(score_key, labels))


def columns_of(labels: Sequence[Label | None], classes: Sequence[Label | None]) -> Ints:
    """Each label's place among the classes, or -1."""
    column_of = {label: column for column, label in enumerate(classes)}
    return np.fromiter(map(column_of.get, labels, repeat(-1)), np.int64, len(labels))


def class_name(label: Label) -> str:
    """A class as a key of a JSON object.

    >>> [class_name(label) for label in ("ok", 1, 2.5, True)]
    ['ok', '1', '2.5', 'true']
    """
    return label if isinstance(label, str) else msgspec.json.encode(label).decode()


def class_order(label: Label) -> tuple[bool, Label]:
    """A sort key: numbers, then text."""
    return isinstance(label, str), label
