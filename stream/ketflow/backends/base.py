"""What the classifier, the SWAP test and the quanvolution filters ask of a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from ketflow.arrays import Floats
from ketflow.circuits.circuit import Circuit

DEFAULT_TIMEOUT = 3600.0

Gradient: TypeAlias = Literal["adjoint", "parameter-shift", "spsa"]

Pullback = Callable[[Floats], Floats]
"""Maps d(loss)/d(expectations), (rows, observables), to d(loss)/d(angles), (rows, slots)."""


@dataclass
class Usage:
    """Circuit runs and shots spent so far. An exact run counts no shots."""

    circuits: int = 0
    shots: int = 0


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
    """The most that `usage.circuits` may reach."""
    usage: Usage

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        """Each observable is a bit mask of qubits, and stands for the product of Z on them."""
