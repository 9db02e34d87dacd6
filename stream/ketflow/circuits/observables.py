"""Observables that are sums of Pauli products, and the circuit runs that measure them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from ketflow.circuits.circuit import Gate
from ketflow.circuits.formulas import FormulaBuilder, Formulas, Term
from ketflow.errors import InputError
from ketflow.saved.container import require

MAX_TERMS = 4096
MAX_BASES = 64


@dataclass(frozen=True)
class PauliSum:
    """Labels and their coefficients. As in Qiskit, a label's last letter is for qubit 0."""

    terms: tuple[tuple[str, float], ...]

    def __post_init__(self) -> None:
        is_usable = 0 < self.norm < math.inf and math.isfinite(self.constant)
        require(is_usable, "an observable's coefficients must be finite, not all 0")
        require(len({len(label) for label, _ in self.terms}) == 1, "labels differ in length")
        require(not any(label.strip("IXYZ") for label, _ in self.terms), "a label is not a Pauli's")

    @classmethod
    def of_mask(cls, mask: int, n_qubits: int) -> "PauliSum":
        """The product of Z on a bit mask of qubits."""
        return cls(((f"{mask:0{n_qubits}b}".replace("0", "I").replace("1", "Z"), 1.0),))

    @property
    def n_qubits(self) -> int:
        return len(self.terms[0][0])

    @property
    def mask(self) -> int:
        """The qubits that its first term acts on."""
        return _mask(self.terms[0][0])

    @property
    def norm(self) -> float:
        """Without the identity, whose large coefficient would leave the rest too small to learn."""
        return math.hypot(*(coefficient for _, coefficient in self._varying))

    @property
    def constant(self) -> float:
        """The observable is `norm` times the normalized one, plus this."""
        return sum(term[1] for term in set(self.terms) - set(self._varying))

    def normalized(self) -> "PauliSum":
        norm = self.norm
        return PauliSum(tuple((label, coefficient / norm) for label, coefficient in self._varying))

    @property
    def _varying(self) -> Sequence[tuple[str, float]]:
        """Or all the terms, if none varies."""
        return [term for term in self.terms if term[0].strip("I")] or self.terms


class Basis(NamedTuple):
    """Gates that end a circuit, and the products of Z to measure after them."""

    gates: tuple[Gate, ...]
    masks: tuple[int, ...]


def measurements(observables: Sequence[PauliSum]) -> tuple[list[Basis], Formulas]:
    """A basis for each run, and the observables as formulas of all the runs' results.

    Products that agree on each qubit that they share are measured in one run.
    """
    if sum(len(each.terms) for each in observables) > MAX_TERMS:
        raise InputError(f"the observables are over the limit of {MAX_TERMS:,} Pauli terms")
    groups: list[tuple[dict[int, str], dict[str, int]]] = []
    for label in dict.fromkeys(label for each in observables for label, _ in each.terms):
        own = {qubit: axis for qubit, axis in enumerate(reversed(label)) if axis != "I"}
        for axes, masks in groups:  # noqa: B007
            if all(axes.get(qubit, axis) == axis for qubit, axis in own.items()):
                break
        else:
            if len(groups) == MAX_BASES:
                raise InputError(f"the observables are over the limit of {MAX_BASES} bases")
            groups.append((axes := {}, masks := {}))
        axes |= own
        masks[label] = _mask(label)
    labels = [label for _, masks in groups for label in masks]
    place, builder = {label: at for at, label in enumerate(labels)}, FormulaBuilder(len(labels))
    sums = [
        reduce(partial(builder.apply, "add"), (Term(place[a], b) for a, b in each.terms))
        for each in observables
    ]
    bases = [Basis(_into_z(axes), tuple(masks.values())) for axes, masks in groups]
    return bases, builder.finish(sums)


def _mask(label: str) -> int:
    return sum(1 << qubit for qubit, axis in enumerate(reversed(label)) if axis != "I")


def _into_z(axes: dict[int, str]) -> tuple[Gate, ...]:
    return tuple(
        Gate("h", (qubit,)) if axis == "X" else Gate("rx", (qubit,), angle=math.pi / 2)
        for qubit, axis in sorted(axes.items())
        if axis != "Z"
    )
