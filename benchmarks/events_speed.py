"""Predict-then-learn speed on raw events beside Vowpal Wabbit's Python API, on one thread.

Goal: in mini-batches, 2x its events per second on the streams with text or categories, with
feature preparation counted for both.
"""

from functools import partial

import polars as pl

from benchmarks.common import print_table, seconds_in_turns
from benchmarks.event_peers import VowpalWabbit
from benchmarks.event_streams import blocks_of, chosen_streams, read_raw, stream_parser
from ketflow import HybridQuantumClassifier

N_QUICK = 10_000


def vowpal_wabbit(make, batches) -> None:
    model = make()
    for rows, labels in batches:
        if isinstance(rows, list):
            columns = {name: [row[name] for row in rows] for name in rows[0]}
        else:
            columns = rows.to_dict(as_series=False)
        model.predict_then_learn(columns, labels)


def two_calls(batches) -> None:
    model = HybridQuantumClassifier()
    for rows, labels in batches:
        model.predict_proba_many(rows)
        model.learn_many(rows, labels)


def one_call(batches) -> None:
    model = HybridQuantumClassifier()
    for rows, labels in batches:
        model.process_many(rows, labels)


def speed_rows(chosen, n_rows: int | None, repeats: int):
    for name, stream, path in chosen:
        raw, labels = (part[:n_rows] for part in read_raw(path))
        dictionaries = raw.astype(object).where(raw.notna(), None).to_dict("records")
        frame = pl.DataFrame(dictionaries, infer_schema_length=None)
        peer = partial(vowpal_wabbit, partial(VowpalWabbit, raw, stream, sorted(set(labels))))
        for form, rows in (("Dictionaries", dictionaries), ("Frame", frame)):
            batches = [(rows[block], labels[block]) for block in blocks_of(len(labels))]
            for job in (jobs := (peer, two_calls, one_call)):
                job(batches[:10])  # compiles the kernels
            seconds = seconds_in_turns([partial(job, batches) for job in jobs], repeats)
            theirs, two, one = (each / len(labels) * 1e6 for each in seconds)
            cells = [f"{theirs:.1f}", f"{two:.1f}", f"{theirs / two:.1f}x"]
            yield name, form, *cells, f"{one:.1f}", f"{theirs / one:.1f}x"


def main() -> None:
    parser = stream_parser(__doc__)
    parser.add_argument("--repeats", type=int, help="3, or 1 with --quick")
    arguments = parser.parse_args()
    n_rows, repeats = (N_QUICK, 1) if arguments.quick else (None, 3)
    header = ["Stream", "Rows as", "Vowpal Wabbit, µs", "Two calls, µs", "Speed-up"]
    rows = speed_rows(list(chosen_streams(arguments)), n_rows, arguments.repeats or repeats)
    print_table([*header, "process_many, µs", "Speed-up"], rows)


if __name__ == "__main__":
    main()
