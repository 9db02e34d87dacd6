"""Fill numba's cache by running ketflow's commands on small inputs. The image's build runs this."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

COMMANDS = (
    "demo --http-port 0",
    "run events.jsonl",
    "run events.jsonl --field kind=category",
    "run events.jsonl --positive 1 --flag-share 0.1 --explain 3",
    "run words.jsonl --explain 3",
    "run runs.jsonl",
    "run events.jsonl --shots 64 --gradient spsa",
    "run events.jsonl --feature-map map.qasm --observable XZ",
    "quanvolve bytes.npy --out rows.parquet",
    "quanvolve floats.npy --out maps.npz --shots 64",
    "quanvolve bytes.npy --out own.npz --circuit filter.qasm",
)
FEATURE_MAP = """OPENQASM 3; include "stdgates.inc"; input float a; input float b;
qubit[2] q; h q; rz(a) q[0]; cp(a * b) q[0], q[1];"""
FILTER = """OPENQASM 3; include "stdgates.inc"; input float a; qubit q; ry(a * a) q;"""


def write_inputs(folder: Path) -> None:
    """Images of two pixel types, and enough events to fill the replay memory, with a drift.

    Other events have a word that decides their label, so that its shift of the angles grows large.
    Yet others have labels in runs, for the prior.
    """
    rng = np.random.default_rng(0)
    with (folder / "events.jsonl").open("w") as file:
        for at in range(16_000):
            label = int(rng.integers(3))
            x = rng.normal(label + 5 * (at >= 8000))
            event = {"x": x, "y": x if at % 9 else None, "kind": "abc"[at % 3]}
            event["note"] = f"some words about order {at % 50}"
            print(json.dumps(event | {"label": label if at % 2 else None}), file=file)
    with (folder / "words.jsonl").open("w") as file:
        for label in rng.integers(2, size=3000).tolist():
            note = "some words" + " urgent" * label
            print(json.dumps({"note": note, "label": label}), file=file)
    with (folder / "runs.jsonl").open("w") as file:
        for label in rng.integers(2, size=200).repeat(10).tolist():
            print(json.dumps({"x": rng.normal(), "label": label}), file=file)
    (folder / "map.qasm").write_text(FEATURE_MAP)
    (folder / "filter.qasm").write_text(FILTER)
    images = rng.integers(256, size=(4, 12, 12), dtype=np.uint8)
    np.save(folder / "bytes.npy", images)
    np.save(folder / "floats.npy", images / 255)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for command in COMMANDS:
            arguments = ["ketflow", *command.split()]
            subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
