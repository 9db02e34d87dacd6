"""What all of ketflow's backends share: their options, and the count that a budget limits."""

import copy
import hashlib
import threading
from collections.abc import Iterator
from typing import Any, Self, get_args

from ketflow.backends.base import Backend, Gradient, Usage
from ketflow.backends.cost import CircuitCost, runs_per_overhead
from ketflow.checks import one_of, whole_number
from ketflow.circuits.circuit import Circuit
from ketflow.errors import BudgetError

MAX_SHOTS = 10_000_000
OVERSPEND = "would overspend the budget"
"""In the message of a failure, this tells that the budget caused it."""

_SPENDING = threading.Lock()


def cost_of(backend: Backend, usage: Usage) -> int:
    """In the budget's unit, which is circuit runs."""
    overhead = usage.jobs * runs_per_overhead(backend.shots) if backend.is_device else 0
    return usage.circuits + overhead


def budget_left(backend: Backend) -> int:
    assert backend.budget is not None
    return max(0, backend.budget - cost_of(backend, backend.usage))


def check_budget(backend: Backend, circuits: int, jobs: int = 0) -> None:
    """Refuse work that the budget cannot cover in full, before any of it is paid for."""
    if backend.budget is None or not circuits:
        return
    if (cost := cost_of(backend, Usage(circuits, jobs=jobs))) > budget_left(backend):
        overhead = f", and {cost - circuits:,} for the overhead of jobs," * (cost > circuits)
        raise BudgetError(
            f"{circuits:,} more circuit runs{overhead} {OVERSPEND} of {backend.budget:,} "
            f"on {backend.name}: {cost_of(backend, backend.usage):,} are spent"
        )


def default_gradient(name: str, shots: int | None, is_device: bool) -> Gradient:
    """Training on a device would take millions of runs."""
    return "adjoint" if is_device or (name == "native" and not shots) else "parameter-shift"


class MeteredBackend(Backend):
    is_device = False
    noise_id: str | None = None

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
            gradient = default_gradient(self.name, self.shots, self.is_device)
        self.gradient = one_of("gradient", gradient, get_args(Gradient))
        self.budget = None if budget is None else whole_number("budget", budget, 0)
        self.usage = Usage()

    def spend(self, circuits: int, job: CircuitCost | None = None) -> None:
        """Count runs that are about to start. A job that then fails may still have been billed."""
        with _SPENDING:
            if self.budget is not None:
                check_budget(self, circuits, 1 if job else 0)
            self.usage.circuits += circuits
            if self.shots:
                self.usage.shots += circuits * self.shots
            if job:
                self.usage.jobs += 1
                self.usage.seconds += job.job_seconds(circuits, self.shots) * self.is_device

    def jobs(self, cost: CircuitCost, n_rows: int) -> Iterator[slice]:
        """The rows of each job, which is counted as it is handed out. All must fit the budget."""
        starts = range(0, n_rows, cost.rows_per_job(self.shots))
        check_budget(self, n_rows, len(starts))
        for start in starts:
            stop = min(start + starts.step, n_rows)
            self.spend(stop - start, cost)
            yield slice(start, stop)

    def planned_cost(self, circuit: Circuit) -> CircuitCost:
        return CircuitCost(circuit.n_qubits, len(circuit.gates) + circuit.n_qubits)

    def resume(self, spent: Usage) -> None:
        for name, count in vars(spent).items():
            setattr(self.usage, name, max(getattr(self.usage, name), count))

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
