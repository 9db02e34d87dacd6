"""From probabilities to the class that is predicted."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.learning.parameters import Parameters
from ketflow.saved.container import require

# A window is long enough to hold this many flagged rows.
_FLAGS_PER_WINDOW = 50
_SHORTEST_WINDOW = 1000


@dataclass
class RecentProbabilities:
    """Of the positive class. Row `i` is at `i % len(values)`."""

    values: Doubles
    n_seen: int = 0
    surplus: float = 0.0
    """Flags over the share so far, in windows' worth, from -1 to 1. The bar moves to undo it: a
    quantile of the past alone flags too many rows wherever probabilities come in waves."""

    def __post_init__(self) -> None:
        require(self.values.ndim == 1 and self.n_seen >= 0, "recent probabilities are out of shape")
        require(abs(self.surplus) <= 1, "the surplus of flags is out of range")

    @classmethod
    def empty(cls, share: float | None) -> Self:
        return cls(np.zeros(window_size(share)))

    def copy(self) -> Self:
        return replace(self, values=self.values.copy())

    def for_share(self, share: float | None) -> Self:
        """The latest of these, in another share's window."""
        other = self.empty(share)
        other.n_seen = min(len(other.values), len(self.values), self.n_seen)
        latest = np.arange(self.n_seen - other.n_seen, self.n_seen) % max(1, len(self.values))
        other.values[: other.n_seen] = self.values[latest]
        return other


def window_size(share: float | None) -> int:
    return 0 if share is None else max(_SHORTEST_WINDOW, math.ceil(_FLAGS_PER_WINDOW / share))


def decide(
    probabilities: Doubles,
    positive: int,
    parameters: Parameters,
    recent: RecentProbabilities,
    counted: Bools,
) -> Ints:
    """Each row's class, or -1 for none. `positive` is -1 if there is none or it is not known yet.

    The `counted` rows join `recent`, each after its own decision.
    """
    n_rows, n_classes = probabilities.shape
    if positive < 0:
        return probabilities.argmax(axis=1) if n_classes else np.full(n_rows, -1)
    chances, others = probabilities[:, positive].copy(), probabilities.copy()
    others[:, positive] = -1
    if parameters.threshold is not None:
        is_flagged = chances > parameters.threshold
    elif n_classes == 1:  # Every row is certain, so none ranks above another.
        is_flagged = np.zeros(n_rows, bool)
    else:
        assert parameters.flag_share
        is_flagged, recent.n_seen, recent.surplus = _in_top(
            chances, counted, parameters.flag_share, recent.values, recent.n_seen, recent.surplus
        )
    return np.where(is_flagged, positive, others.argmax(axis=1) if n_classes > 1 else -1)


def current_threshold(n_classes: int, parameters: Parameters, recent: RecentProbabilities) -> float:
    """The next row is flagged if its probability is above this. With `flag_share` it moves."""

    def chance(bits: int) -> float:
        return float(np.int64(bits).view(np.float64))

    def is_flagged(bits: int) -> bool:
        probabilities = np.full((1, n_classes), chance(bits))
        return bool(decide(probabilities, 0, parameters, recent, np.zeros(1, bool))[0] == 0)

    # Floats that are not negative are in the order of their bits.
    candidates = range(1, int(np.float64(1).view(np.int64)) + 1)
    return chance(bisect.bisect_left(candidates, True, key=is_flagged))


@kernel
def _in_top(
    chances: Doubles, counted: Bools, share: float, recent: Doubles, n_seen: int, surplus: float
) -> tuple[Bools, int, float]:
    """Whether each row's rank, among itself and the rows before it, is within the top share.

    Equal rows take their middle rank. Most rows are found to be outside after a few comparisons.
    """
    is_flagged = np.zeros(len(chances), np.bool_)
    for row, chance in enumerate(chances):
        # A young model's probabilities are unlike its later ones, so the older half is left out.
        size = min(len(recent), n_seen, max(n_seen // 2, math.ceil(1 / share)))
        room, at, n_lower = share * (1 - surplus) * (size + 1) - 1, n_seen % len(recent), 0
        for _ in range(size):
            at = (at if at else len(recent)) - 1
            n_lower += recent[at] < chance
            room -= (recent[at] > chance) + 0.5 * (recent[at] == chance)
            if room < 0:
                break
        is_flagged[row] = room >= 0 and n_lower > 0
        if counted[row]:
            recent[n_seen % len(recent)] = chance
            n_seen += 1
            surplus = min(max(surplus + (is_flagged[row] / share - 1) / len(recent), -1.0), 1.0)
    return is_flagged, n_seen, surplus
