"""What the drift monitor reports about a block."""

from dataclasses import dataclass
from typing import Literal

from ketflow.data.values import Label

Signal = Literal["sse", "unlabelled_sse", "loss"]


@dataclass(frozen=True)
class Alarm:
    """A drift. `row` counts the rows, labelled or not, that the monitor had checked by then."""

    row: int
    signal: Signal
    statistic: float
    threshold: float
    features: tuple[str, ...] = ()
    """The features that moved, most first."""
    classes: tuple[Label, ...] = ()
    """The classes that moved, most first."""


@dataclass(frozen=True)
class Trace:
    """One signal on one block: its value, and Page-Hinkley's statistic against its threshold."""

    signal: Signal
    value: float
    statistic: float
    threshold: float


@dataclass(frozen=True)
class Reading:
    """The check of one block."""

    row: int
    traces: tuple[Trace, ...] = ()
    movers: tuple[tuple[str, float], ...] = ()
    """Up to ten features, each with its statistic as a share of the threshold, largest first."""
    alarm: Alarm | None = None
    only_vocabulary: bool = False
    """The alarm shows only that some values are new or more common, so old rows are still true."""
