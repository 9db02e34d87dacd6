"""What the classifier, the SWAP test and the quanvolution filters ask of a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from ketflow.arrays import Floats
from ketflow.backends.cost import CircuitCost
from ketflow.circuits.circuit import Circuit

DEFAULT_TIMEOUT = 3600.0

Gradient: TypeAlias = Literal["adjoint", "parameter-shift", "spsa"]

Pullback = Callable[[Floats], Floats]
"""Maps d(loss)/d(expectations), (rows, observables), to d(loss)/d(angles), (rows, slots)."""


@dataclass
class Usage:
    """What has been spent so far. An exact run counts no shots, and the native engine no jobs."""

    circuits: int = 0
    shots: int = 0
    jobs: int = 0
    seconds: float = 0.0
    """An estimate of the time that a device bills."""


class Evaluator(Protocol):
    """A circuit made ready to run. Angles are a (rows, slots) array of radians.

    On the native engine and on Aer a row's result, shot noise included, depends only on that row
    and the backend's seed, to the bit: never on its neighbours or on the size of the batch.
    """

    def expectations(self, angles: Floats) -> Floats:
        """Each observable's expectation: (rows, observables)."""

    def probabilities(self, angles: Floats) -> Floats:
        """The distribution over basis states: (rows, 2 ** qubits)."""


class Program(Evaluator, Protocol):
    """An evaluator that also gives gradients."""

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        """The expectations, and a function to call once for their gradient."""


class Backend(Protocol):
    """Runs circuits. A failed job raises `BackendError`."""

    name: str
    """The name that `make_backend` takes. It is saved with models, so it holds no credential."""
    shots: int | None
    seed: int
    gradient: Gradient
    budget: int | None
    """The most circuit runs to spend. On a device, each job's overhead counts as some runs."""
    usage: Usage
    is_device: bool
    """Whether it is a device or stands in for one, so that its jobs take device time."""
    noise_id: str | None
    """Tells its noise from other backends'. None if it has none but that of shots."""

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        """Each observable is a bit mask of qubits, and stands for the product of Z on them."""

    def planned_cost(self, circuit: Circuit) -> CircuitCost:
        """As far as it is known without connecting to a provider."""

    def resume(self, spent: Usage) -> None:
        """Go on from a count that was saved, unless more has been spent here."""
