import json
import subprocess
import sys
from pathlib import Path

from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend


def test_estimate_counts_what_the_run_would_spend_and_ignores_the_budget(tmp_path):
    rows = [{"x": i % 7, "y": i % 3} for i in range(50)]
    labels = [row["x"] > 3 for row in rows]
    path = tmp_path / "events.jsonl"
    lines = (json.dumps(row | {"label": label}) for row, label in zip(rows, labels, strict=True))
    path.write_text("\n".join(lines))
    flags = "--qubits 2 --block-size 20 --backend aer --shots 64 --gradient adjoint --budget 10"
    command = [Path(sys.executable).with_name("ketflow"), "estimate", path, *flags.split()]
    estimate = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    backend = make_backend("aer", shots=64, gradient="adjoint")
    HybridQuantumClassifier(2, block_size=20, backend=backend).process_many(rows, labels)
    assert estimate == {
        "backend": "aer",
        "gradient": "adjoint",
        "circuits": backend.usage.circuits,
        "shots": backend.usage.shots,
        "budget": 10,
        "within_budget": False,
    }
