"""Plans what a job would spend on a backend, by running it on the native engine."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ketflow.arrays import Floats
from ketflow.backends.arguments import as_matrix
from ketflow.backends.base import Backend, Evaluator, Program, Usage
from ketflow.backends.cost import CircuitCost
from ketflow.backends.metered import OVERSPEND, MeteredBackend, budget_left, cost_of
from ketflow.backends.native.backend import (
    NativeBackend,
    NativeProgram,
    compile_elsewhere,
    compile_natively,
)
from ketflow.circuits.circuit import Circuit
from ketflow.errors import BudgetError

REHEARSED = " (rehearsed)"

# A plan that is this far over its budget is refused without waiting for its total.
_MOST_EXCESS = 500_000


@dataclass(frozen=True)
class PlannedCircuit:
    """Depth and gates are counted after transpiling, and are None where there is no target."""

    qubits: int
    depth: int | None
    two_qubit_gates: int | None
    runs: int


@dataclass(frozen=True)
class Plan:
    backend: str
    gradient: str
    circuits: int
    shots: int
    jobs: int
    depth: int | None
    two_qubit_gates: int | None
    """Both are the most in any circuit."""
    device_seconds: float
    cost: int
    """What the budget must cover: the circuit runs and the overhead of the jobs."""
    budget: int | None
    within_budget: bool
    by_circuit: list[PlannedCircuit]


class Rehearsal(MeteredBackend):
    """Counts what `backend` would spend, and never connects to it or stops at its budget.

    Run the job on it, and `plan` gives the estimate. A device's noise may change the drift
    alarms, which matters only if they start trainings or if those run on the backend.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(shots=backend.shots, seed=backend.seed, gradient=backend.gradient)
        # The SWAP tests check the name: they run circuits on all but the exact native engine.
        self.name, self.is_device = backend.name, backend.is_device
        # What is measured here must not pass for the device's noise later.
        self.noise_id = backend.noise_id and backend.noise_id + REHEARSED
        self._backend, self._spent_before = backend, cost_of(backend, backend.usage)
        self._engine = NativeBackend(shots=backend.shots, seed=backend.seed, gradient="adjoint")
        self._runs: Counter[tuple[Circuit, CircuitCost]] = Counter()
        self._limit = math.inf

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        if self.name == "native":
            return compile_natively(self, circuit, observables)
        return compile_elsewhere(self, self._prepare, circuit, observables)

    def spend(self, circuits: int, job: CircuitCost | None = None) -> None:
        super().spend(circuits, job)
        if cost_of(self, self.usage) > self._limit:
            raise _FarOverBudgetError

    def resume(self, spent: Usage) -> None:
        """A saved model's count takes from the budget, but is no part of the plan."""
        self._spent_before = max(self._spent_before, cost_of(self, spent))

    def plan(self) -> Plan:
        usage, budget, cost = self.usage, self._backend.budget, cost_of(self, self.usage)
        circuits = [
            PlannedCircuit(each.qubits, each.depth, each.two_qubit_gates, runs)
            for (_, each), runs in self._runs.most_common()
        ]
        return Plan(
            *(self.name, self.gradient, usage.circuits, usage.shots, usage.jobs),
            _most([each.depth for each in circuits]),
            _most([each.two_qubit_gates for each in circuits]),
            round(usage.seconds, 3),
            cost,
            budget,
            budget is None or self._spent_before + cost <= budget,
            circuits,
        )

    def _prepare(self, circuit: Circuit, masks: tuple[int, ...]) -> Evaluator:
        cost = self._backend.planned_cost(circuit)

        def count(angles: Floats) -> Floats:
            angles = as_matrix(angles, circuit.n_slots)
            for rows in self.jobs(cost, len(angles)):
                self._runs[circuit, cost] += len(angles[rows])
            return angles

        return _Counted(NativeProgram(self._engine, circuit, masks), count)


def check_plan(
    backend: Backend,
    job: Callable[[Rehearsal], object],
    what: str,
    times: float = 1,
    trains: bool = True,
) -> None:
    """Refuse a job that the budget cannot cover so many `times`, before anything is spent on it."""
    if backend.budget is None:
        return
    rehearsal, left, bound = Rehearsal(backend), budget_left(backend), ""
    rehearsal._limit = left + _MOST_EXCESS
    try:
        job(rehearsal)
    except _FarOverBudgetError:
        bound = "over "
    if (cost := round(rehearsal.plan().cost * times)) <= left:
        return
    raise BudgetError(
        f"{what} {OVERSPEND} of {backend.budget:,} on {backend.name}, and was not begun: it needs "
        f"{bound or 'about ' * (times != 1)}{cost:,} circuit runs"
        f"{', counting the overhead of its jobs' * backend.is_device}, and {left:,} are left"
        f"{'; the adjoint gradient needs far fewer' * (trains and backend.gradient != 'adjoint')}"
    )


class _FarOverBudgetError(Exception):
    """No `BackendError`, which a model would count as a failure and go on from."""


@dataclass
class _Counted:
    program: Evaluator
    count: Callable[[Floats], Floats]

    def expectations(self, angles: Floats) -> Floats:
        return self.program.expectations(self.count(angles))

    def probabilities(self, angles: Floats) -> Floats:
        return self.program.probabilities(self.count(angles))


def _most(counts: list[int | None]) -> int | None:
    return max((each for each in counts if each is not None), default=None)
