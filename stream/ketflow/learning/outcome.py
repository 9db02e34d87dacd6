"""What the classifier reports about the rows that it has just processed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.backends.metered import OVERSPEND
from ketflow.data.values import Label
from ketflow.drift.reading import Reading
from ketflow.errors import BudgetError
from ketflow.learning.reasons import Reasons


@dataclass(frozen=True)
class Training:
    """One training of the circuit. `version` is the model's version after it."""

    version: int
    seconds: float
    after_drift: bool
    failure: str | None = None
    """Why it was abandoned. The previous circuit then keeps serving."""

    def require_budget(self) -> None:
        """Raise if it was refused for its cost, which no later training will escape."""
        if OVERSPEND in (self.failure or ""):
            raise BudgetError(self.failure)


@dataclass
class Outcome:
    """Each row's prediction as it stood before that row was learned, and what happened meanwhile.

    Row `i` knew only the first `n_classes[i]` classes, and the others have probability 0. With
    none known, it has no prediction.
    """

    classes: tuple[Label, ...]
    probabilities: Doubles
    n_classes: Ints
    versions: Ints
    decisions: Ints
    """The index of each row's predicted class, or -1 for none."""
    reasons: Reasons | None = None
    """If they were asked for."""
    readings: list[tuple[int, Reading]] = field(default_factory=list)
    """Drift checks, each with the index of the row that completed its block."""
    trainings: list[tuple[int, Training]] = field(default_factory=list)
    """Trainings, each with the index of the row that started it."""
    refused: dict[int, str] = field(default_factory=dict)
    """Rows that were predicted but not learned, with the reason: one class too many."""

    @classmethod
    def blank(cls, n_rows: int, classes: Sequence[Label], n_reasons: int = 0) -> Self:
        counts, versions = np.zeros((2, n_rows), np.int64)
        probabilities = np.zeros((n_rows, len(classes)))
        reasons = Reasons.blank(n_rows, n_reasons) if n_reasons else None
        return cls(tuple(classes), probabilities, counts, versions, np.full(n_rows, -1), reasons)

    def fill(self, start: int, probabilities: Doubles, decisions: Ints, version: int) -> None:
        n_rows, n_classes = probabilities.shape
        rows = slice(start, start + n_rows)
        self.probabilities[rows, :n_classes] = probabilities
        self.n_classes[rows], self.versions[rows] = n_classes, version
        self.decisions[rows] = decisions
