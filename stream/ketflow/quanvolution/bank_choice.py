"""Makes the bank that a user asks for: a saved one, one of their circuits, or a drawn one."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ketflow.circuits.formulas import Formulas, Term
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.errors import InputError
from ketflow.quanvolution.bank import FilterBank, MappingFunction, check_circuit, tabulate
from ketflow.quanvolution.spec import BankSpec

NamedCircuits = Sequence[tuple[str, ParametricCircuit]]
"""Each has a patch's pixels as its parameters, and a name for errors."""


def choose_bank(
    spec: BankSpec,
    saved: FilterBank | None,
    circuits: NamedCircuits,
    function: MappingFunction | None = None,
    *,
    every_pixel: bool,
    infer_kernel_size: bool,
) -> FilterBank:
    if saved and circuits:
        raise InputError("a saved bank has its own circuits: give it or circuits, not both")
    if saved:
        return saved.with_spec(spec, function)
    if circuits:
        return _bank_of_circuits(circuits, spec, function, infer_kernel_size)
    return FilterBank.draw(spec, function, every_pixel)


def _bank_of_circuits(
    circuits: NamedCircuits,
    spec: BankSpec,
    function: MappingFunction | None,
    infer_kernel_size: bool,
) -> FilterBank:
    """The circuits decide the spec's number of filters and of qubits."""
    filters = [circuit for _, circuit in circuits]
    widest = max(each.n_qubits for each in filters)
    spec.refuse_unused(
        "your own circuits",
        n_filters=[len(filters)],
        n_qubits=[widest],
        n_gates=(),
        encoding=(),
        mapping=["simple", *(["custom"] if function else [])],
        coupling_map=(),
        connection_probability=(),
    )
    size = _kernel_size(*circuits[0]) if infer_kernel_size else spec.kernel_size
    spec = replace(
        spec, kernel_size=size, n_filters=len(filters), n_qubits=widest, encoding="custom"
    )
    curve = None if function is None else tabulate(function, spec)
    if spec.mapping == "simple":
        filters = list(map(_in_half_turns, filters))
    for (name, _), circuit in zip(circuits, filters, strict=True):
        check_circuit(name, circuit, spec, curve)
    return FilterBank(spec, tuple(filters), curve)


def _kernel_size(name: str, circuit: ParametricCircuit) -> int:
    count = circuit.n_parameters
    if not count or math.isqrt(count) ** 2 != count:
        raise InputError(
            f"{name} has {count} parameters, and needs one for each pixel of a square patch of one "
            "colour channel: 1, 4, 9 and so on. Give any weights their values first"
        )
    return math.isqrt(count)


def _in_half_turns(circuit: ParametricCircuit) -> ParametricCircuit:
    count = circuit.n_parameters
    scaling = Formulas(count, (), tuple(Term(pixel, math.pi) for pixel in range(count)))
    return replace(circuit, formulas=circuit.formulas.after(scaling))
