"""Reads a circuit from an OpenQASM 3 file."""

import re
from contextlib import redirect_stderr
from functools import lru_cache
from io import StringIO
from itertools import accumulate
from pathlib import Path

import openqasm3
from antlr4 import BailErrorStrategy, CommonTokenStream, InputStream, PredictionMode
from antlr4.error.Errors import ParseCancellationException
from openqasm3 import ast
from openqasm3._antlr.qasm3Lexer import qasm3Lexer
from openqasm3._antlr.qasm3Parser import qasm3Parser
from openqasm3.parser import QASM3ParsingError, QASMNodeVisitor

from ketflow.circuits.parametric import MAX_GATES, ParametricCircuit, too_many_gates
from ketflow.circuits.qasm_program import from_program
from ketflow.errors import InputError
from ketflow.saved.container import PathLike

MAX_FILE_BYTES = 1 << 20

_MAX_DEPTH = 64
_VERSIONS = (None, "3", "3.0", "3.1")


def read_qasm(path: PathLike) -> ParametricCircuit:
    """Its parameters are its inputs, in the order of their names, with x_9 before x_10."""
    with Path(path).open("rb") as file:
        return _convert(file.read(MAX_FILE_BYTES + 1), str(path))


@lru_cache(maxsize=8)  # A service compares its settings with each model that it opens.
def _convert(data: bytes, path: str) -> ParametricCircuit:
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return from_program(_parse(data.decode("utf-8-sig")))
    except RecursionError:
        raise InputError(f"{path} cannot be used: it is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be used: {error}") from None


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
            return _parse_quickly(text) or openqasm3.parse(text)
    except QASM3ParsingError as error:
        cause = printed.getvalue().partition("\n")[0] or str(error)
        raise ValueError(f"it is not OpenQASM 3: {cause[:200]}") from None


def _parse_quickly(text: str) -> ast.Program | None:
    """ANTLR's SLL mode is over ten times as fast, and what it accepts it reads alike.

    None for anything else, which the full parser then reads or explains.
    """
    with redirect_stderr(StringIO()) as printed:
        parser = qasm3Parser(CommonTokenStream(qasm3Lexer(InputStream(text))))
        parser._errHandler = BailErrorStrategy()
        parser._interp.predictionMode = PredictionMode.SLL
        try:
            tree = parser.program()
        except ParseCancellationException:
            return None
    if printed.getvalue():  # The lexer has skipped something.
        return None
    program: ast.Program = QASMNodeVisitor().visitProgram(tree)  # type: ignore[no-untyped-call]
    return program if program.version in _VERSIONS else None
