"""What the benchmarks share: arguments, timing and tables."""

import argparse
import gc
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def argument_parser(
    description: str | None, *, needs_data: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    about = "folder with the streams and image sets, which docs/benchmarks.md lists"
    parser.add_argument("--data", type=Path, required=needs_data, help=about)
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer repeats")
    return parser


def cpu_seconds(job: Callable[[], object], repeats: int = 5, at_least: float = 0.05) -> float:
    """The best CPU time of one call, after a call to warm up. Short jobs are run in loops."""
    job()
    best = float("inf")
    for _ in range(repeats):
        calls, start = 0, time.process_time()
        while (elapsed := time.process_time() - start) < at_least or not calls:
            job()
            calls += 1
        best = min(best, elapsed / calls)
    return best


def seconds_in_turns(jobs: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The best CPU time of each long job. They take turns, so a busy machine slows each alike."""
    gc.freeze()  # the collector would otherwise charge the jobs for walking their inputs
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for at, job in enumerate(jobs):
            start = time.process_time()
            job()
            best[at] = min(best[at], time.process_time() - start)
    gc.unfreeze()
    return best


def predict_then_learn(make_model: Callable, rows: Sequence[dict], labels: Sequence) -> None:
    model = make_model()
    for row, label in zip(rows, labels, strict=True):
        model.predict_one(row)
        model.learn_one(row, label)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 3}f}"
