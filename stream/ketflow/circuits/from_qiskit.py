"""Converts Qiskit's circuits and observables to ketflow's descriptions."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ControlFlowOp, Instruction, Parameter, ParameterExpression
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from ketflow.circuits.circuit import FIXED_GATES, MAX_QUBITS, Gate
from ketflow.circuits.formulas import UNARY, FormulaBuilder, Term, constant
from ketflow.circuits.observables import MAX_TERMS, PauliSum
from ketflow.circuits.parametric import MAX_GATES, CircuitBuilder, ParametricCircuit, too_many_gates
from ketflow.errors import InputError

# Standard gates that are rotations up to a global phase: each one's name, and its angle or the
# position of that among the gate's parameters. Any other gate is replaced by its definition.
_ROTATIONS: dict[str, list[tuple[str, int | Term]]] = {
    **{name: [(name, 0)] for name in ("rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx")},
    "p": [("rz", 0)],
    "u": [("rz", 2), ("ry", 0), ("rz", 1)],
    "y": [("ry", constant(math.pi))],
    "sx": [("rx", constant(math.pi / 2))],
    "sxdg": [("rx", constant(-math.pi / 2))],
    "id": [],
    "global_phase": [],
}
_WITHOUT_EFFECT = ("barrier", "delay")
_NOT_UNITARY = {
    "measure": "a measurement: ketflow adds its own, so leave it out",
    "reset": "a reset: only gates can be trained",
}
_OPERATORS = {ast.Add: "add", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
FUNCTIONS = {name.replace("arc", "a"): name for name in UNARY}
_PAULI_TERM = r"\s*([+-]?)\s*(?:(\d*\.?\d+(?:[eE][+-]?\d+)?)\s*\*?\s*)?([IXYZ]+)\s*"


def from_qiskit(
    source: object, name: str, parameters: Sequence[Parameter] | None = None
) -> ParametricCircuit:
    """The same circuit, up to a global phase. Errors call it by `name`.

    Its parameters keep the order that Qiskit gives them, unless `parameters` has another.
    """
    if isinstance(source, ParametricCircuit):
        return source
    if not isinstance(source, QuantumCircuit):
        raise InputError(f"{name} must be a Qiskit QuantumCircuit, got a {type(source).__name__}")
    if not 1 <= source.num_qubits <= MAX_QUBITS:
        raise InputError(f"{name} has {source.num_qubits} qubits; the limit is 1 to {MAX_QUBITS}")
    parameters = list(source.parameters) if parameters is None else parameters
    builder = CircuitBuilder(source.num_qubits, len(parameters))
    angles = _AngleReader(builder.formulas, parameters)
    try:
        for step, qubits in _elementary(source):
            if step.name in FIXED_GATES:
                builder.add(Gate(step.name, qubits))
            for rotation, angle in _ROTATIONS.get(step.name, ()):
                term = angle if isinstance(angle, Term) else angles.term(step.params[angle])
                builder.add(Gate(rotation, qubits), term)
        return builder.finish()
    except (ValueError, TypeError, QiskitError) as error:
        raise InputError(f"{name} cannot be used: {error}") from None


def observable_from(source: object) -> PauliSum:
    """From what `SparsePauliOp` takes, or from text such as "0.5*XXI - ZZI"."""
    if isinstance(source, PauliSum):
        return source
    try:
        if isinstance(source, str):
            source = _read_pauli_sum(source)
        elif isinstance(source, SparseObservable):
            source = SparsePauliOp.from_sparse_observable(source)
        operator = SparsePauliOp(source)
        if len(operator) > MAX_TERMS:
            raise ValueError(f"it is over the limit of {MAX_TERMS:,} Pauli terms")
        if operator.parameters:
            raise ValueError("its coefficients have parameters")
        operator = operator.simplify(atol=0, rtol=0)
        if abs(operator.coeffs.imag).max() > 1e-9 * abs(operator.coeffs).max():
            raise ValueError("it is not Hermitian")
        return PauliSum(tuple((label, float(each.real)) for label, each in operator.to_list()))
    except (ValueError, TypeError, QiskitError) as error:
        shown = " ".join(repr(source).split())[:60]
        raise InputError(f"the observable {shown} cannot be used: {error}") from None


def _read_pauli_sum(text: str) -> SparsePauliOp:
    terms = re.findall(_PAULI_TERM, text)
    if not terms or re.sub(_PAULI_TERM, "", text) or not all(sign for sign, *_ in terms[1:]):
        raise ValueError("write a Pauli label such as ZZI, or a sum such as 0.5*XXI - ZZI")
    if len({len(label) for *_, label in terms}) > 1:
        raise ValueError("its labels differ in length")
    return SparsePauliOp.from_list(
        [(label, float(f"{sign}{number or 1}")) for sign, number, label in terms]
    )


def _elementary(source: QuantumCircuit) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """Each gate that ketflow has, with its qubits. Definitions are opened only as they come."""
    stack = [_steps(source, range(source.num_qubits))]
    # A definition may hold other definitions and no gate at all.
    for _ in range(8 * MAX_GATES):
        while stack and (found := next(stack[-1], None)) is None:
            stack.pop()
        if not stack or found is None:
            return
        step, qubits = found
        if step.is_standard_gate() and (step.name in FIXED_GATES or step.name in _ROTATIONS):
            yield found
        elif step.name not in _WITHOUT_EFFECT:
            stack.append(_steps(_definition(step.operation), qubits))
    raise too_many_gates()


def _steps(circuit: QuantumCircuit, places: Sequence[int]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    place_of = dict(zip(circuit.qubits, places, strict=True))
    return ((step, tuple(place_of[qubit] for qubit in step.qubits)) for step in circuit.data)


def _definition(operation: Any) -> QuantumCircuit:
    name = operation.name
    if isinstance(operation, ControlFlowOp):
        raise ValueError(f"the instruction {name!r} is control flow: only gates can be trained")
    if why := _NOT_UNITARY.get("reset" if name == "initialize" else name):
        raise ValueError(f"the instruction {name!r} makes {why}")
    if isinstance(operation, Instruction):
        # Qiskit would take minutes to find the gates for a large matrix or state.
        if 4 * sum(np.size(each) for each in operation.params) > MAX_GATES:
            raise too_many_gates()
        if operation.definition is not None:
            return operation.definition
    # Only the transpiler knows a Clifford, a permutation or a gate with a modifier.
    alone = QuantumCircuit(operation.num_qubits, operation.num_clbits)
    try:
        alone.append(operation, alone.qubits, alone.clbits)
        options = {"optimization_level": 0, "qubits_initially_zero": False}
        found = transpile(alone, basis_gates=["u", "cx"], **options)
        if all(step.is_standard_gate() for step in found.data):
            return found
    except QiskitError:
        pass
    raise ValueError(f"the instruction {name!r} is no standard gate, and has no definition")


class _AngleReader:
    """Qiskit shows an expression's structure only as text, which is in Python's syntax."""

    def __init__(self, builder: FormulaBuilder, parameters: Sequence[Parameter]) -> None:
        self._apply = builder.apply
        self._positions = {each: at for at, each in enumerate(parameters)}

    def term(self, angle: Any) -> Term:
        if isinstance(angle, Parameter):
            return Term(self._positions[angle])
        if not isinstance(angle, ParameterExpression):
            return constant(float(angle))
        names = {each: Parameter(f"_ketflow_{self._positions[each]}") for each in angle.parameters}
        try:
            return self._read(ast.parse(str(angle.subs(names)), mode="eval").body)
        except (RecursionError, MemoryError):
            raise ValueError("an angle's formula is nested too deeply") from None
        except SyntaxError:
            raise ValueError(f"the angle {str(angle)[:80]} is not a real number") from None

    def _read(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number):
                return constant(float(number))
            case ast.Name(name) if name.startswith("_ketflow_"):
                return Term(int(name.removeprefix("_ketflow_")))
            case ast.UnaryOp(ast.USub(), operand):
                return self._read(operand).affine(-1.0)
            case ast.BinOp(left, ast.Sub(), right):
                return self._apply("add", self._read(left), self._read(right).affine(-1.0))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._apply(_OPERATORS[type(operator)], self._read(left), self._read(right))
            case ast.Call(ast.Name("conj"), [operand]):
                return self._read(operand)
            case ast.Call(ast.Name(name), [operand]) if name in FUNCTIONS:
                return self._apply(FUNCTIONS[name], self._read(operand))
        raise SyntaxError
