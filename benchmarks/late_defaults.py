"""Calibration when only fraud is reported, 1 to 7 days late, and the rest gets a default label.

Goal: over the last third of the events, the mean probability is within 25% of the true rate.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.common import argument_parser, print_table
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.files.process import process_file
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.settings import Settings


def measure(path: Path, timeout: str, seed: int) -> tuple[float, ...]:
    with path.open() as lines:
        frauds = {each["id"] for each in map(json.loads, lines) if "label" in each}
    settings = Settings(time="time", label_timeout=timeout, default_label="ok", seed=seed)
    answers = [
        json.loads(message)
        for batch, _ in process_file(path, Pipeline(settings), ReadOptions())
        for message in batch.predictions.messages()
    ]
    last = answers[-len(answers) // 3 :]
    chances = np.array([each["probabilities"].get("fraud", 0.0) for each in last])
    is_fraud = np.array([each["id"] in frauds for each in last])
    rate, mean = float(is_fraud.mean()), float(chances.mean())
    return 100 * rate, 100 * mean, mean / rate, float(average_precision_score(is_fraud, chances))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--cases", type=Path, help="has chargebacks_only.jsonl, if --data has not")
    arguments = parser.parse_args()
    path = (arguments.cases or arguments.data) / "chargebacks_only.jsonl"
    seeds = range(1 if arguments.quick else 3)
    print_table(
        ["Timeout", "Seed", "True rate, %", "Mean probability, %", "Ratio", "Average precision"],
        ((each, seed, *measure(path, each, seed)) for each in ("8d", "30d") for seed in seeds),
    )


if __name__ == "__main__":
    main()
