"""What all of ketflow's backends share: their options, and the count that a budget limits."""

import copy
import hashlib
import threading
from typing import Any, Self, get_args

from ketflow.backends.base import Backend, Gradient, Usage
from ketflow.checks import one_of, whole_number
from ketflow.errors import BackendError

MAX_SHOTS = 10_000_000
OVERSPEND = "would overspend the budget"
"""In the message of a failure, this tells that the budget caused it."""

_SPENDING = threading.Lock()


def check_budget(backend: Backend, circuits: int) -> None:
    """Refuse work that the budget cannot cover in full, before any of it is paid for."""
    if backend.budget is not None and backend.usage.circuits + circuits > backend.budget:
        raise BackendError(
            f"{circuits:,} more circuit runs {OVERSPEND} of {backend.budget:,} "
            f"on {backend.name}: {backend.usage.circuits:,} are spent"
        )


class MeteredBackend(Backend):
    default_gradient: Gradient = "parameter-shift"

    def __init__(
        self,
        *,
        shots: int | None = None,
        seed: int = 0,
        gradient: Gradient | None = None,
        budget: int | None = None,
    ) -> None:
        self.shots = None if shots is None else whole_number("shots", shots, 1, MAX_SHOTS)
        self.seed = seed
        if gradient is None:
            gradient = "parameter-shift" if shots else self.default_gradient
        self.gradient = one_of("gradient", gradient, get_args(Gradient))
        self.budget = None if budget is None else whole_number("budget", budget, 0)
        self.usage = Usage()

    def spend(self, circuits: int) -> None:
        """Count runs that are about to start. A job that then fails may still have been billed."""
        with _SPENDING:
            if self.budget is not None:
                check_budget(self, circuits)
            self.usage.circuits += circuits
            if self.shots:
                self.usage.shots += circuits * self.shots

    def noise_key(self, circuit: object) -> int:
        """Seeds one circuit's shots, so that two circuits given the same angles differ."""
        digest = hashlib.blake2b(f"{self.seed} {circuit!r}".encode(), digest_size=7).digest()
        return int.from_bytes(digest)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # River clones a model with its parameters. Clones must not each get the whole budget.
        if self.budget is not None:
            return self
        clone = copy.copy(self)
        clone.usage = copy.deepcopy(self.usage, memo)
        return clone

    def __repr__(self) -> str:
        options = f"shots={self.shots}, gradient={self.gradient!r}, budget={self.budget}"
        return f"<{self.name} backend: {options}>"
