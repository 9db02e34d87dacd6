"""Turns a parsed OpenQASM 3 program into a circuit.

Qiskit's importer binds a gate's arguments in alphabetical order, not as they are declared, and
refuses most formulas that Qiskit itself writes. So Qiskit is given only gates, each angle as a
parameter that stands for its formula.
"""

import math
import re
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeGuard

from openqasm3 import ast, dumps
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, Qubit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError

from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.circuits.formulas import MAX_STEPS, UNARY, FormulaBuilder, Term, constant
from ketflow.circuits.from_qiskit import FUNCTIONS, from_qiskit
from ketflow.circuits.parametric import MAX_GATES, ParametricCircuit, too_many_gates

_NOT_GATES = {
    ast.QuantumMeasurementStatement: "a measurement: ketflow adds its own, so leave it out",
    ast.QuantumReset: "a reset",
    ast.BranchingStatement: "control flow, 'if'",
    ast.ForInLoop: "control flow, 'for'",
    ast.WhileLoop: "control flow, 'while'",
    ast.SwitchStatement: "control flow, 'switch'",
    ast.Box: "control flow, 'box'",
}
_CONSTANTS = {"pi π": math.pi, "tau τ": math.tau, "euler ℇ": math.e}
_OPERATORS = {"+": "add", "*": "multiply", "/": "divide", "**": "power"}
_FUNCTIONS = FUNCTIONS | {name: name for name in UNARY}
_QISKIT_NAMES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp", "gphase": "global_phase"}

Call = ast.QuantumGate | ast.QuantumPhase
Scope = MutableMapping[str, Term | list[Qubit]]


class _GateType(NamedTuple):
    """A gate that can be called. Its size counts the calls that one call leads to."""

    n_angles: int
    n_qubits: int
    size: int
    make: Callable[[Sequence[Term]], Gate]


def from_program(program: ast.Program) -> ParametricCircuit:
    """Its parameters are its inputs, in the order of their names, with x_9 before x_10."""
    inputs = {each.identifier.name for each in program.statements if _is_input(each)}
    order = sorted(inputs, key=lambda each: (re.sub(r"\d+", lambda n: n[0].zfill(20), each), each))
    reader = _Reader(order)
    for statement in program.statements:
        try:
            reader.read(statement)
        except (ValueError, OverflowError, QiskitError) as error:
            line = f"line {statement.span.start_line}" if statement.span else "it"
            raise ValueError(f"{line} {_as_clause(error)}") from None
    gates = from_qiskit(reader.circuit, "its circuit", list(reader.angles.values()))
    angles = reader.formulas.finish(list(reader.angles))
    return ParametricCircuit(gates.circuit, gates.formulas.after(angles))


class _StatementError(ValueError):
    """Its message goes on from "line 5"."""


def _as_clause(error: Exception) -> str:
    return str(error) if isinstance(error, _StatementError) else f"is refused: {error}"


def _is_input(statement: Any) -> TypeGuard[ast.IODeclaration]:
    return (
        isinstance(statement, ast.IODeclaration)
        and statement.io_identifier is ast.IOKeyword.input
        and isinstance(statement.type, ast.FloatType | ast.AngleType)
    )


class _Reader:
    def __init__(self, inputs: Sequence[str]) -> None:
        self.circuit = QuantumCircuit()
        self.formulas = FormulaBuilder(len(inputs))
        self.angles: dict[Term, Parameter] = {}
        self._inputs = {name: Term(at) for at, name in enumerate(inputs)}
        self._scope: Scope = {
            name: constant(value) for names, value in _CONSTANTS.items() for name in names.split()
        }
        self._integers: set[str] = set()
        self._kinds = {
            name: self._standard(gate)
            for name, gate in get_standard_gate_name_mapping().items()
            if isinstance(gate, Gate)
        }
        self._kinds |= {name: self._kinds[theirs] for name, theirs in _QISKIT_NAMES.items()}
        self._n_calls = self._n_terms = 0

    def read(self, statement: Any) -> None:
        match statement:
            case ast.QuantumGate() | ast.QuantumPhase():
                kind = self._kind(statement)
                self._n_calls += kind.size
                # A short file can call gates without end, so count before anything is built.
                if self._n_calls > 2 * MAX_GATES:
                    raise too_many_gates()
                self._call(self.circuit, statement, kind, self._scope)
            case ast.QuantumGateDefinition():
                self._kinds[statement.name.name] = self._defined(statement)
            case ast.QubitDeclaration(qubit=name, size=size):
                self._declare(name, self._new_qubits(self._whole(size) if size else 1))
            case ast.IODeclaration(identifier=name) if _is_input(statement):
                self._declare(name, self._inputs[name.name])
            case ast.IODeclaration():
                raise _StatementError("declares other than an input of the type float or angle")
            case ast.ConstantDeclaration(type=kind, identifier=name, init_expression=value):
                if isinstance(kind, ast.IntType | ast.UintType):
                    self._integers.add(name.name)
                    self._whole(value)
                self._declare(name, self._term(value, self._scope))
            case ast.AliasStatement(target=name, value=value):
                self._declare(name, self._qubits(value, self._scope))
            case ast.ClassicalDeclaration(init_expression=ast.QuantumMeasurement()):
                raise _StatementError(f"has {_NOT_GATES[ast.QuantumMeasurementStatement]}")
            case ast.Include(filename=name) if name != "stdgates.inc":
                raise _StatementError(f"includes {name!r}, and only stdgates.inc is known")
            case ast.Include() | ast.QuantumBarrier() | ast.DelayInstruction():
                pass
            case ast.ClassicalDeclaration(type=ast.BitType(), init_expression=None):
                pass
            case _:
                raise _refusal(statement)

    def _declare(self, name: ast.Identifier, value: Term | list[Qubit]) -> None:
        if name.name in self._scope:
            raise _StatementError(f"declares {name.name!r} again")
        self._scope[name.name] = value

    def _new_qubits(self, count: int) -> list[Qubit]:
        if count < 1 or self.circuit.num_qubits + count > MAX_QUBITS:
            raise _StatementError(f"adds {count:,} qubits; the limit is {MAX_QUBITS} in all")
        self.circuit.add_bits(qubits := [Qubit() for _ in range(count)])
        return qubits

    def _kind(self, call: Call) -> _GateType:
        name = call.name.name if isinstance(call, ast.QuantumGate) else "gphase"
        if name not in self._kinds:
            raise _StatementError(f"calls a gate, and {name!r} is not defined")
        return self._kinds[name]

    def _standard(self, gate: Gate) -> _GateType:
        def make(terms: Sequence[Term]) -> Gate:
            return gate.base_class(*map(self._for_qiskit, terms))

        return _GateType(len(gate.params), gate.num_qubits, 1, make)

    def _for_qiskit(self, angle: Term) -> Parameter | float:
        if not angle.scale:
            return angle.offset
        return self.angles.setdefault(angle, Parameter(f"angle{len(self.angles)}"))

    def _defined(self, definition: ast.QuantumGateDefinition) -> _GateType:
        calls = []
        for statement in definition.body:
            if isinstance(statement, Call):
                calls.append((statement, self._kind(statement)))
            elif not isinstance(statement, ast.QuantumBarrier | ast.DelayInstruction):
                raise _refusal(statement)
        names = [each.name for each in (*definition.arguments, *definition.qubits)]
        if len(set(names)) < len(names):
            raise _StatementError("defines a gate with two arguments of one name")

        def make(terms: Sequence[Term]) -> Gate:
            body = QuantumCircuit(len(definition.qubits))
            values: list[Term | list[Qubit]] = [*terms, *([each] for each in body.qubits)]
            scope = ChainMap(dict(zip(names, values, strict=True)), self._scope)
            for call, kind in calls:
                self._call(body, call, kind, scope)
            gate = Gate("defined", body.num_qubits, [])
            gate.definition = body
            return gate

        size = 1 + sum(kind.size for _, kind in calls)
        return _GateType(len(definition.arguments), len(definition.qubits), size, make)

    def _call(self, circuit: QuantumCircuit, call: Call, kind: _GateType, scope: Scope) -> None:
        angles = call.arguments if isinstance(call, ast.QuantumGate) else [call.argument]
        operands = [self._qubits(each, scope) for each in call.qubits]
        modifiers = [(each.modifier.name, each.argument) for each in reversed(call.modifiers)]
        controls = [self._whole(n) if n else 1 for name, n in modifiers if name.endswith("ctrl")]
        if (len(angles), len(operands)) != (kind.n_angles, kind.n_qubits + sum(controls)):
            raise _StatementError(
                f"gives {len(angles)} angles and {len(operands)} qubits to a gate that takes "
                f"{kind.n_angles} and {kind.n_qubits + sum(controls):,}"
            )
        if len(operands) > MAX_QUBITS or min(controls, default=1) < 1:
            raise _StatementError(f"has a gate or controls on other than 1 to {MAX_QUBITS} qubits")
        gate = kind.make([self._term(each, scope) for each in angles])
        for name, argument in modifiers:
            if name == "inv":
                gate = gate.inverse()
            elif name == "pow":
                gate = _power(gate, self._number(argument, scope))
            else:
                count = controls.pop(0)
                state = (1 << count) - 1 if name == "ctrl" else 0
                gate = gate.control(count, ctrl_state=state, annotated=False)
        lengths = {len(each) for each in operands} - {1}
        if len(lengths) > 1:
            raise _StatementError("applies a gate to registers of different sizes")
        for at in range(max(lengths, default=1)):
            circuit.append(gate, [each[at % len(each)] for each in operands], copy=False)

    def _qubits(self, node: Any, scope: Scope) -> list[Qubit]:
        match node:
            case ast.Identifier(name=name) if name.startswith("$"):  # a device's own qubit
                if (missing := int(name[1:]) + 1 - self.circuit.num_qubits) > 0:
                    self._new_qubits(missing)
                return [self.circuit.qubits[int(name[1:])]]
            case ast.Identifier(name=name) if isinstance(found := scope.get(name), list):
                return found
            case (
                ast.IndexedIdentifier(name=whole, indices=[index])
                | ast.IndexExpression(collection=whole, index=index)
            ):
                return self._picked(self._qubits(whole, scope), index)
            case ast.Concatenation(lhs=left, rhs=right):
                joined = self._qubits(left, scope) + self._qubits(right, scope)
                if len(set(joined)) == len(joined):
                    return joined
        raise _StatementError(f"has {_text(node)} in place of qubits")

    def _picked(self, qubits: list[Qubit], index: Any) -> list[Qubit]:
        def place(node: Any) -> int:
            if not -len(qubits) <= (at := self._whole(node)) < len(qubits):
                raise _StatementError(f"has the index {at}, which is out of range")
            return at % len(qubits)

        match index:
            case [ast.RangeDefinition(start=start, end=end, step=stride)]:
                step = self._whole(stride) if stride else 1
                first, last = (0, len(qubits) - 1)[:: 1 if step > 0 else -1]
                first, last = place(start) if start else first, place(end) if end else last
                places = list(range(first, last + (1 if step > 0 else -1), step))
            case ast.DiscreteSet(values=nodes) | ([_] as nodes):
                places = list(map(place, nodes))
            case _:
                places = []
        if not 0 < len(places) == len(set(places)):
            raise _StatementError("has an index that picks no qubit, or one twice")
        return [qubits[at] for at in places]

    def _whole(self, node: Any) -> int:
        if not (number := self._number(node, self._scope)).is_integer():
            raise _StatementError(f"has {_text(node)} in place of a whole number")
        return int(number)

    def _number(self, node: Any, scope: Scope) -> float:
        if (term := self._term(node, scope)).scale:
            raise _StatementError(f"has {_text(node)} in place of a constant")
        return term.offset

    def _term(self, node: Any, scope: Scope) -> Term:
        self._n_terms += 1
        if self._n_terms > 10 * MAX_STEPS:
            raise _StatementError(f"takes the formulas over {MAX_STEPS:,} steps")
        term = self._formula(node, scope)
        if not math.isfinite(term.scale + term.offset):
            raise _StatementError(f"has {_text(node)}, which is no finite number")
        return term

    def _formula(self, node: Any, scope: Scope) -> Term:
        apply = self.formulas.apply
        match node:
            case ast.IntegerLiteral(value=number) | ast.FloatLiteral(value=number):
                return constant(float(number))
            case ast.Identifier(name=name) if isinstance(found := scope.get(name), Term):
                return found
            case ast.UnaryExpression(op=sign, expression=operand) if sign.name == "-":
                return self._term(operand, scope).affine(-1.0)
            case ast.BinaryExpression(op=sign) if sign.name in ("-", *_OPERATORS):
                left, right = self._term(node.lhs, scope), self._term(node.rhs, scope)
                if sign.name == "-":
                    return apply("add", left, right.affine(-1.0))
                if sign.name == "/" and not (right.scale or right.offset):
                    raise _StatementError("divides by zero")
                if sign.name == "/" and self._is_integer(node) and left.offset % right.offset:
                    raise _StatementError(
                        f"has {_text(node)}, which OpenQASM rounds down: write a decimal point"
                    )
                return apply(_OPERATORS[sign.name], left, right)
            case ast.FunctionCall(name=ast.Identifier(name=name), arguments=[operand]):
                if name in _FUNCTIONS:
                    return apply(_FUNCTIONS[name], self._term(operand, scope))
                if name in ("sqrt", "conj"):
                    term = self._term(operand, scope)
                    return apply("power", term, constant(0.5)) if name == "sqrt" else term
        raise _StatementError(f"has {_text(node)} in place of a number")

    def _is_integer(self, node: Any) -> bool:
        match node:
            case ast.BinaryExpression(lhs=left, rhs=right):
                return self._is_integer(right) and self._is_integer(left)
            case ast.UnaryExpression(expression=operand):
                return self._is_integer(operand)
            case ast.Identifier(name=name):
                return name in self._integers
        return isinstance(node, ast.IntegerLiteral)


def _power(gate: Gate, exponent: float) -> Gate:
    """Qiskit raises a rotation by its angle, and most other gates by their matrix."""
    if 4 * 4**gate.num_qubits > MAX_GATES:
        raise too_many_gates()
    try:
        return gate.power(exponent)
    except TypeError:
        raise _StatementError("has pow on a gate that has inputs and is no rotation") from None


def _refusal(statement: Any) -> _StatementError:
    other = f"{_text(statement)}, which is no gate, input, constant or qubit"
    return _StatementError(f"has {_NOT_GATES.get(type(statement), other)}")


def _text(node: ast.QASMNode) -> str:
    return repr(" ".join(dumps(node).split())[:60])
