"""OpenQASM 3 files."""

import numpy as np
import pytest
from qiskit import qasm3
from qiskit.circuit.library import efficient_su2, pauli_feature_map, zz_feature_map
from qiskit.quantum_info import Operator

from ketflow.circuits.qasm import read_qasm
from ketflow.circuits.to_qiskit import bound_to_qiskit
from ketflow.errors import InputError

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


@pytest.mark.parametrize(
    "circuit", [zz_feature_map(4), efficient_su2(4), pauli_feature_map(3, paulis=["Y", "XZ"])]
)
def test_what_qiskit_writes_is_read_with_its_parameters_in_order(read, circuit):
    values = np.random.default_rng(0).uniform(-2, 2, circuit.num_parameters).tolist()
    ours = bound_to_qiskit(read(qasm3.dumps(circuit)), values)
    assert Operator(ours).equiv(Operator(circuit.assign_parameters(values)))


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
        (f"{HEAD}{DOUBLING}", "limit of 20,000"),
        (HEAD + "h q[0];" * 50_000, "limit of 20,000"),
        (HEAD + " " * (1 << 20), "limit of 1 MiB"),
        ('OPENQASM 2.0; include "qelib1.inc"; qreg q[1];', "not OpenQASM 3.*'2.0'"),
        (f"{HEAD}input float x;", "line 5 names an input 'x', which is a gate"),
        (f"{HEAD}h $4000000000;", "the limit is 16"),
        ("", "no OpenQASM statement"),
    ],
    ids=lambda value: value[-25:].strip(),
)
def test_a_bad_file_is_refused_with_its_cause(read, text, cause, capfd):
    with pytest.raises(InputError, match=f"c.qasm .*{cause}"):
        read(text)
    assert capfd.readouterr() == ("", "")
