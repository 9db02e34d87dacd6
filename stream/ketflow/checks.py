"""Checks of what users ask for. Those of parameters return a plain value, ready to be saved."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TypeVar

import numpy as np

from ketflow.errors import InputError

T = TypeVar("T")

_NUMBERS = (int, float, np.integer, np.floating)


def whole_number(name: str, value: object, low: int, high: int = 2**63 - 1) -> int:
    """Both bounds are allowed.

    >>> whole_number("budget", 1e6, 0)
    1000000
    """
    if not (isinstance(value, _NUMBERS) and low <= value <= high and value == int(value)):
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}")
    return int(value)


def real_number(name: str, value: object, low: float, high: float) -> float:
    """Both bounds are allowed, and NaN is not."""
    if not (isinstance(value, _NUMBERS) and low <= float(value) <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")
    return float(value)


def one_of(name: str, value: object, choices: Sequence[T]) -> T:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")
    return choices[choices.index(value)]


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the {extra} extra: in ketflow's folder, pip install '.[{extra}]'"
        )
