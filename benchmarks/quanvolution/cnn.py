"""The paper's Table III: a CNN on MiraBest, with and without a quanvolution in front of it.

Goal: report what is measured here, beside the paper's figures and classical baselines. It needs
PyTorch. Finished runs are kept in --results, so it can be stopped and started again.
"""

import json
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from sklearn.svm import SVC

from benchmarks.common import argument_parser, print_table
from benchmarks.quanvolution.images import load, random_filters
from benchmarks.quanvolution.network import train
from ketflow import Quanvolution

LAYERS = {
    "Rot": {"encoding": "rotational"},
    "Int-Simple": {"mapping": "simple"},
    "Int-RndMul": {"mapping": "rndmul"},
    "Int-RndLin": {"mapping": "rndlin"},
}
PAPER = {
    ("CNN", None): "71.0 ± 12.6",
    ("Rot", 2): "77.3 ± 2.7",
    ("Rot", 3): "75.6 ± 2.3",
    ("Rot", 4): "67.9 ± 10.0",
    ("Rot, authors' gates", 2): "77.3 ± 2.7",
    ("Rot, authors' gates", 3): "75.6 ± 2.3",
    ("Int-Simple", 2): "79.9 ± 2.1",
    ("Int-Simple", 3): "79.9 ± 2.5",
    ("Int-Simple", 4): "74.2 ± 6.9",
    ("Int-Simple", 5): "69.4 ± 6.1",
    ("Int-RndMul", 2): "80.1 ± 2.1",
    ("Int-RndMul", 3): "80.8 ± 2.2",
    ("Int-RndMul", 4): "73.2 ± 7.7",
    ("Int-RndMul", 5): "71.0 ± 5.9",
    ("Int-RndLin", 2): "63.6 ± 9.7",
    ("Int-RndLin", 3): "61.5 ± 8.8",
    ("Int-RndLin", 4): "57.8 ± 3.9",
    ("Int-RndLin", 5): "58.1 ± 6.6",
    ("Random classical filters", 2): "",
    ("Random classical filters", 3): "",
    ("Rot, centred", 2): "",
    ("Rot, centred", 3): "",
    ("Int-RndLin, centred", 3): "",
}


def with_authors_gates(drawn: Quanvolution) -> list[QuantumCircuit]:
    """Rotational filters as the authors' program runs them.

    It skips the random rotations that it draws, and its root of SWAP is RXX(pi/2) RYY(pi/2).
    """
    circuits = []
    for filter_ in drawn.filter_bank.filters:
        pixels = ParameterVector("pixel", filter_.circuit.n_qubits)
        circuits.append(circuit := QuantumCircuit(len(pixels)))
        for gate in filter_.circuit.gates:
            if gate.slot is not None:
                circuit.rx(np.pi * pixels[gate.slot], *gate.qubits)
            elif gate.name == "sqrt_swap":
                circuit.rxx(np.pi / 2, *gate.qubits)
                circuit.ryy(np.pi / 2, *gate.qubits)
            elif not gate.paulis:
                getattr(circuit, gate.name)(*gate.qubits)
    return circuits


def features(images: np.ndarray, model: str, kernel_size: int, seed: int) -> np.ndarray:
    if (name := model.removesuffix(", centred")) != model:
        # The last image is blank: subtract each filter's answer to empty sky.
        maps = features(np.concatenate([images, 0 * images[:1]]), name, kernel_size, seed)
        return maps[:-1] - maps[-1]
    if model == "Rot, authors' gates":
        circuits = with_authors_gates(Quanvolution(kernel_size, seed=seed, **LAYERS["Rot"]))
        return Quanvolution(circuits=circuits, shots=1000, seed=seed).transform(images)
    if model in LAYERS:
        options = {"shots": 1000, "seed": seed, "every_pixel": False, **LAYERS[model]}
        return Quanvolution(kernel_size, **options).transform(images)
    quantized = Quanvolution().quantize(images)
    if model == "CNN":
        return quantized[:, None]
    return random_filters(quantized * 255, kernel_size, seed)


def svm_accuracy(data: dict[str, np.ndarray]) -> float:
    """An RBF support vector machine with default settings on 3x3 max-pooled pixels."""
    rows = data["images"].reshape(-1, 10, 3, 10, 3).max(axis=(2, 4)).reshape(-1, 100) / 255
    test = data["is_test"]
    return SVC().fit(rows[~test], data["labels"][~test]).score(rows[test], data["labels"][test])


def summary(model: str, kernel_size: int | None, runs: list[dict], majority: float) -> list:
    accuracy = 100 * np.array([run["accuracy"] for run in runs])
    epochs = np.array([run["epochs"] for run in runs])
    measured = f"{accuracy.mean():.1f} ± {accuracy.std():.1f}"
    stuck = sum(run["accuracy"] <= majority + 1e-9 for run in runs)
    capped = sum(run["epochs"] == run["key"][3] for run in runs)
    counts = [len(runs), stuck, int(np.median(epochs)), capped]
    return [model, kernel_size or "", measured, PAPER[model, kernel_size], *counts]


def main() -> None:
    parser = argument_parser(__doc__, needs_data=True)
    parser.add_argument("--results", type=Path, default=Path("build/quanvolution-cnn.jsonl"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--max-epochs", type=int, default=1000)
    arguments = parser.parse_args()
    seeds, max_epochs = (1, 30) if arguments.quick else (arguments.seeds, arguments.max_epochs)
    data = load(arguments.data, "mirabest_30")

    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.touch()
    runs = {tuple(run["key"]): run for run in map(json.loads, arguments.results.open())}
    keys = [(*row, seed, max_epochs) for seed in range(seeds) for row in PAPER]
    # The paper's rows come first, and the controls after them.
    for key in sorted(keys, key=lambda key: not PAPER[key[:2]]):
        if key not in runs:
            model, kernel_size, seed, _ = key
            maps = features(data["images"], model, kernel_size, seed)
            patience = 100 if model == "Int-RndLin" else 10
            run = train(maps, data["labels"], data["is_test"], seed, patience, max_epochs)
            runs[key] = {"key": key, **vars(run)}
            with arguments.results.open("a") as file:
                print(json.dumps(runs[key]), file=file)

    majority = np.bincount(data["labels"][data["is_test"]]).max() / data["is_test"].sum()
    rows = [
        summary(*row, [runs[(*row, seed, max_epochs)] for seed in range(seeds)], majority)
        for row in PAPER
    ]
    rows.append(["RBF SVM on max-pooled pixels", "", 100 * svm_accuracy(data), "", 1, "", "", ""])
    header = ["Model", "k", "Accuracy, %", "Paper", "Runs", "Stuck", "Median epochs", "At the cap"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
