"""OpenQASM 3 files."""

import numpy as np
import openqasm3
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import (
    UGate,
    efficient_su2,
    excitation_preserving,
    pauli_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import Operator

from ketflow.circuits.qasm import _parse_quickly, read_qasm
from ketflow.circuits.to_qiskit import bound_to_qiskit
from ketflow.errors import InputError
from tests.support.qiskit_circuits import EXPRESSIONS, random_qiskit_circuit

HEAD = 'OPENQASM 3.0;\ninclude "stdgates.inc";\ninput float w;\nqubit[2] q;\n'
DOUBLING = "gate g0 a { h a; }\n" + "".join(
    f"gate g{at + 1} a {{ g{at} a; g{at} a; }}\n" for at in range(60)
)


@pytest.fixture
def read(tmp_path):
    def read(text, **how):
        (tmp_path / "c.qasm").write_text(text, **how)
        return read_qasm(tmp_path / "c.qasm")

    return read


def as_one_gate(circuit):
    whole = QuantumCircuit(circuit.num_qubits)
    whole.append(circuit.to_gate(), whole.qubits)
    return whole


def with_every_formula():
    circuit = QuantumCircuit(1)
    a, b = ParameterVector("x", 2)
    for formula in EXPRESSIONS:
        circuit.rx(formula(a, b), 0)
        circuit.t(0)
    return circuit


@pytest.mark.parametrize(
    "circuit",
    [
        zz_feature_map(4),
        efficient_su2(4),
        pauli_feature_map(3, paulis=["Y", "XZ"]),
        excitation_preserving(3, mode="fsim", reps=1),
        as_one_gate(zz_feature_map(3)),
        as_one_gate(efficient_su2(3)),
        with_every_formula(),
        *(
            random_qiskit_circuit(np.random.default_rng(seed), 3, 12, nested=False)
            for seed in (0, 1, 2, 4)  # For the global phase gate in 3, Qiskit writes no valid file.
        ),
    ],
)
def test_what_qiskit_writes_is_read_with_its_parameters_in_order(read, circuit):
    values = np.random.default_rng(0).uniform(0.1, 0.9, circuit.num_parameters).tolist()
    ours = bound_to_qiskit(read(qasm3.dumps(circuit)), values)
    assert Operator(ours).equiv(Operator(circuit.assign_parameters(values)))


@pytest.mark.filterwarnings("ignore:.*annotated:DeprecationWarning")  # from Qiskit's importer
@pytest.mark.parametrize(
    "text",
    [
        "rx(w) r; cx q[0], r; cx r[0:1], q; h r[{0, 2}]; ry(w / 2) r[-1]; t r[2:-1:1]; s r[1:];",
        "let both = q ++ r[1:2]; h both; crx(tau * w) both[3], both[0]; barrier; delay[1ns] q;",
        "negctrl @ ctrl(2) @ rx(w) r[0], q[1], q[0], r[2]; inv @ pow(0.5) @ s q[0];",
        "ctrl @ gphase(w) q[0]; gphase(1); pow(3) @ ry(w) q[1]; U(w, 1, 2) r[0]; CX q[0], q[1];",
        "gate g(a) b, c { gphase(a); u3(a, 1, 2) b; cphase(-a) b, c; }\n"
        "ctrl @ inv @ g(w) r[0], q[1], q[0]; pow(2) @ g(0.3) q[0], r[1];",
    ],
)
def test_registers_and_modifiers_mean_what_they_do_in_qiskit(read, text):
    text = f"{HEAD}qubit[3] r;\n{text}"
    theirs = qasm3.loads(text).assign_parameters([0.4])
    assert Operator(bound_to_qiskit(read(text), [0.4])).equiv(Operator(theirs))


def test_a_gate_takes_its_arguments_in_the_order_that_it_declares(read):
    own = "gate g(theta, phi, idle, lam) a { U(theta, phi, lam) a; }\ng(w, 2, 9, 3) q[0];"
    ours = bound_to_qiskit(read(f"input float w; qubit[1] q; {own}"), [1.0])
    assert Operator(ours).equiv(Operator(UGate(1, 2, 3)))


def test_constants_and_roots(read):
    own = "const int n = 2; const float k = 6 / n; input float x; qubit[n] q; ry(k*sqrt(x)) q[n-1];"
    assert read(own) == read(f"{HEAD}ry(3 * w**0.5) q[1];")


def test_the_quick_parser_reads_what_the_full_one_does():
    text = qasm3.dumps(as_one_gate(pauli_feature_map(3, paulis=["Y", "XZ"])))
    text += "const int n = 2; ctrl @ inv @ rx(-n ** 2 / 3 + sqrt(pi)) q[n - 1], q[0:1]; gphase(1);"
    assert _parse_quickly(text) == openqasm3.parse(text)


def test_a_file_as_people_write_it(read):
    plain = read(f"{HEAD}ry(2 * w) q[0]; cx q[0], q[1];")
    own = f"{HEAD}bit[2] c;\ngate pair(t) a, b {{ ry(t) a; cx a, b; }}\npair(2*w) q[0], q[1];"
    assert read(own, encoding="utf-8-sig", newline="\r\n") == plain


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEAD}bit[2] c;\nc = measure q;", "line 6 has a measurement"),
        (f"{HEAD}bit c = measure q[0];", "line 5 has a measurement"),
        (f"{HEAD}reset q;", "line 5 has a reset"),
        (f"{HEAD}for int i in [0:1] {{ h q[0]; }}", "line 5 has control flow, 'for'"),
        (f"{HEAD}bit c; if (c) h q[0];", "control flow, 'if'"),
        (f"{HEAD}mystery q[0];", "'mystery' is not defined"),
        (f"{HEAD}h q[0]\nh q[1];", "not OpenQASM 3: line 6"),
        (f"{HEAD}h q[0]; §", "not OpenQASM 3"),
        (f"{HEAD}h q[5];", "out of range"),
        (f"{HEAD}cx q[0], q[0];", "duplicate"),
        (f"{HEAD}rx(1/0) q[0];", "by zero"),
        (f"{HEAD}rx({'(' * 5000}w{')' * 5000}) q[0];", "nested too deeply"),
        (f"{HEAD}qubit[4000000000] r;", "the limit is 16"),
        (f"{HEAD}{DOUBLING}g60 q[0];", "limit of 20,000"),
        (HEAD + "h q[0];" * 50_000, "limit of 20,000"),
        (HEAD + " " * (1 << 20), "limit of 1 MiB"),
        ('OPENQASM 2.0; include "qelib1.inc"; qreg q[1];', "not OpenQASM 3.*'2.0'"),
        (f"{HEAD}input int n;", "line 5 declares other than an input of the type float"),
        (f"{HEAD}rx(3/2 * w) q[0];", "rounds down"),
        (f"{HEAD}rx(v) q[0];", "'v' in place of a number"),
        (f"{HEAD}rx q[0];", "0 angles and 1 qubits to a gate that takes 1 and 1"),
        (f"{HEAD}ctrl(4000000000) @ x q[0];", "takes 0 and 4,000,000,001"),
        (f"{HEAD}pow(0.5) @ u3(w, 1, 2) q[0];", "pow on a gate that has inputs"),
        (f"{HEAD}h $4000000000;", "the limit is 16"),
        ("", "no OpenQASM statement"),
    ],
    ids=lambda value: value[-25:].strip(),
)
def test_a_bad_file_is_refused_with_its_cause(read, text, cause, capfd):
    with pytest.raises(InputError, match=f"c.qasm .*{cause}"):
        read(text)
    assert capfd.readouterr() == ("", "")
