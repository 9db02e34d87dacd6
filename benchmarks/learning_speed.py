"""Predict-then-learn speed beside River's ARF on one thread, and the model's size over time.

Goals: 10x ARF through the mini-batch methods, and 4x through single rows; on a stream of 8,000
rows, 8x and 3x. The size is flat from 100,000 to 1,000,000 events.
"""

from functools import partial

import numpy as np
import pandas as pd
from river.forest import ARFClassifier

from benchmarks import streams
from benchmarks.common import argument_parser, predict_then_learn, print_table, seconds_in_turns
from ketflow import HybridQuantumClassifier

BATCH = 200
SHORT = 8000


def by_batch(batches) -> None:
    model = HybridQuantumClassifier()
    for rows, labels in batches:
        model.predict_many(rows)
        model.learn_many(rows, labels)


def time_stream(stream: streams.Stream, repeats: int) -> np.ndarray:
    """CPU seconds of ARF, ketflow's mini-batches and ketflow's single rows, each from new."""
    frame, series = stream
    rows, labels = streams.as_dicts(frame), series.tolist()
    batches = [
        (frame[at : at + BATCH], series[at : at + BATCH]) for at in range(0, len(rows), BATCH)
    ]
    jobs = [
        partial(predict_then_learn, partial(ARFClassifier, seed=0), rows, labels),
        partial(by_batch, batches),
        partial(predict_then_learn, HybridQuantumClassifier, rows, labels),
    ]
    by_batch(batches[: SHORT // BATCH])  # compiles or loads the kernels
    return np.array(seconds_in_turns(jobs, repeats))


def speed_rows(chosen, repeats: int):
    def row(name, n_rows, seconds):
        arf, batched, single = (seconds / n_rows * 1e6).tolist()
        return (
            name,
            f"{n_rows:,}",
            arf,
            batched,
            f"{arf / batched:.1f}x",
            single,
            f"{arf / single:.1f}x",
        )

    total, n_total = np.zeros(3), 0
    for name, stream in chosen.items():
        seconds = time_stream(stream, repeats)
        total, n_total = total + seconds, n_total + len(stream[1])
        yield row(name, len(stream[1]), seconds)
    yield row("All", n_total, total)
    for name, (frame, labels) in chosen.items():
        if len(labels) > SHORT:
            seconds = time_stream((frame[:SHORT], labels[:SHORT]), repeats)
            yield row(f"The start of {name}", SHORT, seconds)


def size_rows(n_events: int):
    """A stream with drift, a category, a counter and an id that is new in every row."""
    rng, model, step = np.random.default_rng(0), HybridQuantumClassifier(), n_events // 10
    for part in range(1, 11):
        frame = pd.DataFrame(rng.normal(size=(step, 10)))
        frame["counter"] = np.arange(step) + part * step
        frame["id"] = "e" + frame["counter"].astype(str)
        frame["city"] = rng.choice(list("abcdefgh"), step)
        model.learn_many(frame, frame[part % 3] > 0)
        if part in (1, 2, 5, 10):
            yield f"{part * step:,}", len(model.to_bytes()) / 1000, model._raw_memory_usage / 1000


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    repeats = 1 if arguments.quick else 3
    header = [
        "Stream",
        "Rows",
        "ARF, µs",
        "Mini-batch, µs",
        "Speed-up",
        "Single rows, µs",
        "Speed-up",
    ]
    if arguments.data:
        print_table(header, speed_rows(streams.scored_streams(arguments.data), repeats))
    n_events = 100_000 if arguments.quick else 1_000_000
    print_table(["Events", "Saved, kB", "In memory, kB"], size_rows(n_events))


if __name__ == "__main__":
    main()
