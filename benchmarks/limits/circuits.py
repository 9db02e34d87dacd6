"""Limits on the classifier's circuit and its backends."""

from functools import partial
from itertools import islice, product
from pathlib import Path

from benchmarks.limits.limit import MIB, Command, Limit, call, plain_events, run_events


def with_flag(flag: str, folder: Path, size: int, *, more: str = "") -> Command:
    return run_events(folder, plain_events(), flag, size, *more.split())


def qasm(n_qubits: int, n_inputs: int, gates: list[str], prefix: str = "a") -> str:
    inputs = "".join(f"input float {prefix}{at};\n" for at in range(n_inputs))
    return f'OPENQASM 3; include "stdgates.inc";\n{inputs}qubit[{n_qubits}] q;\n' + "\n".join(gates)


def turns(count: int, n_qubits: int, n_inputs: int, prefix: str = "a") -> str:
    gates = [f"r{'yx'[at % 2]}({prefix}{at % n_inputs}) q[{at % n_qubits}];" for at in range(count)]
    return qasm(n_qubits, n_inputs, gates, prefix)


def own(make, folder: Path, size: int, n_qubits: int = 3) -> Command:
    """The feature map, and then an ansatz of one gate."""
    (feature_map := folder / "map.qasm").write_text(make(size))
    (ansatz := folder / "ansatz.qasm").write_text(turns(1, n_qubits, 1, "w"))
    return run_events(folder, plain_events(), "--feature-map", feature_map, "--ansatz", ansatz)


def bracketed(depth: int) -> str:
    return qasm(3, 1, [f"ry{'(' * depth}a0{')' * depth} q[0];"])


def labels(axes: str, n_qubits: int, count: int) -> list[str]:
    return ["".join(each) for each in islice(product(axes, repeat=n_qubits), count)]


def measuring(make, folder: Path, size: int) -> Command:
    return run_events(folder, plain_events(), *(f"--observable={each}" for each in make(size)))


def sums_of_64(n_terms: int) -> list[str]:
    terms = labels("ZI", 8, 255) * 17
    return ["+".join(terms[at : min(at + 64, n_terms)]) for at in range(0, n_terms, 64)]


LIMITS = [
    Limit("Qubits", 16, partial(with_flag, "--qubits"), "qubits must be"),
    Limit("Layers", 64, partial(with_flag, "--layers"), "layers must be"),
    Limit(
        "Qubits of your own circuit",
        16,
        lambda folder, size: own(lambda n: turns(n, n, n), folder, size, size),
        "the limit is 16",
    ),
    Limit("Its gates", 20_000, partial(own, lambda n: turns(n - 1, 3, 4)), "20,000 elementary"),
    Limit("Its inputs", 1024, partial(own, lambda n: turns(n, 3, n)), "the limit is 1,024"),
    Limit(
        "Bytes of its QASM file",
        MIB,
        partial(own, lambda n: turns(3, 3, 3).ljust(n)),
        "over the limit of 1 MiB",
    ),
    Limit("Depth of its brackets", 64, partial(own, bracketed), "nested too deeply"),
    Limit("Observables", 1024, partial(measuring, partial(labels, "ZI", 11)), "give 1 to 1,024"),
    Limit("Their Pauli terms", 4096, partial(measuring, sums_of_64), "4,096 Pauli terms"),
    Limit("Their bases", 64, partial(measuring, partial(labels, "XYZ", 4)), "64 bases"),
    Limit("Shots", 10**7, partial(with_flag, "--shots", more="--gradient adjoint"), "shots must"),
    Limit(
        "Qubits under a fake device's noise",
        12,
        lambda _, size: call("simulate_noise", size),
        "at most 12 qubits",
    ),
    Limit(
        "Qubits of an estimator's distribution",
        10,
        lambda _, size: call("estimate_distribution", size),
        "at most 10 qubits",
    ),
    Limit(
        "Rows of 1,000 shots in a device's job",
        10_000,
        lambda _, size: call("submit", size, 1000, 20),
        "took 2 jobs",
    ),
    Limit(
        "Rows of 5,000 gates in a device's job",
        1000,
        lambda _, size: call("submit", size, 16, 5000),
        "took 2 jobs",
    ),
]
