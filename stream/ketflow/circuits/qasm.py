"""Reads a circuit from an OpenQASM 3 file."""

import re
from contextlib import redirect_stderr
from functools import lru_cache
from io import StringIO
from itertools import accumulate
from pathlib import Path

import openqasm3
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError
from qiskit.exceptions import QiskitError
from qiskit_qasm3_import import ConversionError, convert

from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.circuits.from_qiskit import from_qiskit
from ketflow.circuits.parametric import MAX_GATES, ParametricCircuit, too_many_gates
from ketflow.errors import InputError
from ketflow.saved.container import PathLike

MAX_FILE_BYTES = 1 << 20

_MAX_DEPTH = 64
_SHORT_GATES = frozenset("hpstxyz")
_NOT_GATES = {
    ast.QuantumMeasurementStatement: "a measurement: ketflow adds its own, so leave it out",
    ast.QuantumReset: "a reset",
    ast.BranchingStatement: "control flow, 'if'",
    ast.ForInLoop: "control flow, 'for'",
    ast.WhileLoop: "control flow, 'while'",
    ast.SwitchStatement: "control flow, 'switch'",
    ast.Box: "control flow, 'box'",
}


def read_qasm(path: PathLike) -> ParametricCircuit:
    """Its parameters are its inputs, in the order of their names, with x_9 before x_10."""
    with Path(path).open("rb") as file:
        return _convert(file.read(MAX_FILE_BYTES + 1), str(path))


@lru_cache(maxsize=8)  # A service compares its settings with each model that it opens.
def _convert(data: bytes, path: str) -> ParametricCircuit:
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        circuit = convert(_checked(_parse(data.decode("utf-8-sig"))))
    except RecursionError:
        raise InputError(f"{path} cannot be used: it is nested too deeply") from None
    except (ValueError, ArithmeticError, IndexError, ConversionError, QiskitError) as error:
        raise InputError(f"{path} cannot be used: {error}") from None
    order = sorted(circuit.parameters, key=lambda each: re.sub(r"\d+", _padded, each.name))
    return from_qiskit(circuit, path, order)


def _parse(text: str) -> ast.Program:
    # The parser would take minutes to find these out.
    if text.count(";") > 2 * MAX_GATES:
        raise too_many_gates()
    depths = accumulate(1 if each == "(" else -1 for each in re.findall("[()]", text))
    if max(depths, default=0) > _MAX_DEPTH:
        raise RecursionError
    if ";" not in text:
        raise ValueError("it holds no OpenQASM statement")
    try:
        with redirect_stderr(StringIO()) as printed:  # where the parser says what is wrong
            return openqasm3.parse(text)
    except QASM3ParsingError as error:
        cause = printed.getvalue().partition("\n")[0] or str(error)
        raise ValueError(f"it is not OpenQASM 3: {cause[:200]}") from None


def _checked(program: ast.Program) -> ast.Program:
    """Refuse what is too large before Qiskit builds it, which a short file can make endless."""
    sizes: dict[str, int] = {}
    n_qubits, kept = 0, []
    for statement in program.statements:
        line = f"line {statement.span.start_line}" if statement.span else "it"
        if what := _NOT_GATES.get(type(statement)):
            raise ValueError(f"{line} has {what}")
        match statement:
            case ast.ClassicalDeclaration(type=ast.BitType(), init_expression=None):
                continue
            case ast.ClassicalDeclaration(init_expression=ast.QuantumMeasurement()):
                raise ValueError(f"{line} has {_NOT_GATES[ast.QuantumMeasurementStatement]}")
            case ast.QubitDeclaration(size=None):
                n_qubits += 1
            case ast.QubitDeclaration(size=ast.IntegerLiteral(value=size)):
                n_qubits += size
            case ast.QubitDeclaration() | ast.ClassicalDeclaration():
                raise ValueError(f"{line} declares other than inputs or a stated number of qubits")
            case ast.QuantumGate(qubits=qubits):  # It may name a device's qubits, as $3.
                names = (each.name for each in qubits if isinstance(each, ast.Identifier))
                n_qubits = max([n_qubits, *(int(each[1:]) + 1 for each in names if each[0] == "$")])
            case ast.IODeclaration(identifier=ast.Identifier(name=own)) if own in _SHORT_GATES:
                raise ValueError(f"{line} names an input {own!r}, which is a gate: try {own}0")
            case ast.QuantumGateDefinition(name=name, body=body):
                calls = (each.name.name for each in body if isinstance(each, ast.QuantumGate))
                sizes[name.name] = max(1, sum(sizes.get(each, 1) for each in calls))
        if n_qubits > MAX_QUBITS:
            raise ValueError(f"it has {n_qubits:,} qubits or more; the limit is {MAX_QUBITS}")
        kept.append(statement)
    calls = (each.name.name for each in kept if isinstance(each, ast.QuantumGate))
    if max(sum(sizes.values()) // 4, sum(sizes.get(each, 1) for each in calls)) > MAX_GATES:
        raise too_many_gates()
    return ast.Program(kept, program.version)


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)
