"""How near `--flag-share` comes to its share, and how true and how costly `--explain 3` is.

Goals: the top reason is the field whose absence costs most on 90% of confident predictions, and a
prediction with reasons costs at most twice one without.
"""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from benchmarks.event_streams import chosen_streams, read_raw, stream_parser
from benchmarks.streams import SCORED, read_stream
from ketflow import HybridQuantumClassifier
from ketflow.data import cells
from ketflow.data.words import split_words
from ketflow.learning.reasons import LAST_LABEL
from ketflow_services.classifier.events import Event, Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.options import read_options
from ketflow_services.files.process import process_file
from ketflow_services.settings import Settings

CONFIDENT = 0.8
RARE_SHARE = 0.02
SHARES = 0.001, 0.01, 0.1
SHARE_STREAMS = "talkingdata_clicks", "nyc_flights", "bank_marketing", "elec2", "payments"


def log_odds(model: HybridQuantumClassifier, rows: object, classes: np.ndarray) -> np.ndarray:
    probabilities = model.predict_outcome(rows).probabilities
    is_own = classes[:, None] == np.arange(probabilities.shape[1])
    return np.log(probabilities[is_own]) - np.log((probabilities * ~is_own).sum(axis=1))


def top_reasons(model: HybridQuantumClassifier, rows: pd.DataFrame) -> list[dict | None]:
    """Each row's first reason that is a field, as `--explain 3` writes it."""
    events = [Event(at, row) for at, row in enumerate(rows.to_dict("records"))]
    batch = Pipeline(Settings(explain=3), model, role="scorer").process_events(events)
    reasons = (json.loads(message)["reasons"] for message in batch.predictions.messages())
    return [next((one for one in each if one["field"] != LAST_LABEL), None) for each in reasons]


def agreements(model: HybridQuantumClassifier, rows: pd.DataFrame) -> list[bool]:
    """Where no field's absence costs anything, there must be no reason."""
    classes = model.predict_outcome(rows).decisions
    whole = log_odds(model, rows, classes)
    losses = pd.DataFrame(
        {name: whole - log_odds(model, rows.drop(columns=name), classes) for name in rows}
    )
    expected = losses.idxmax(axis=1).where(losses.max(axis=1) >= 0.0005, "")
    found = [each["field"] if each else "" for each in top_reasons(model, rows)]
    return list(expected == found)


def word_agreements(model: HybridQuantumClassifier, rows: pd.DataFrame) -> list[bool]:
    found = []
    for row, reason in zip(rows.to_dict("records"), top_reasons(model, rows), strict=True):
        if reason and "words" in reason:
            name, decided = reason["field"], model.predict_outcome([row]).decisions
            words = list(dict.fromkeys(split_words(row[name])))
            others = [row | {name: " ".join(w for w in words if w != each)} for each in words]
            weakest = log_odds(model, others, decided.repeat(len(words))).argmin()
            found.append(words[weakest] == next(iter(reason["words"])))
    return found


def costs(model: HybridQuantumClassifier, rows: pd.DataFrame) -> Iterator[str]:
    """Microseconds a row without reasons, and the ratio with them: on a scorer, then for `run`."""
    records = [
        Record(json.dumps({"features": row.dropna().to_dict()}).encode())
        for _, row in rows.astype(object).iterrows()
    ]
    with TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "rows.csv"), index=False)

        def score(pipeline: Pipeline) -> None:
            for start in range(0, len(records), 2000):
                pipeline.process(records[start : start + 2000]).predictions.messages()

        def run(pipeline: Pipeline) -> None:
            for batch, _ in process_file(path, pipeline, read_options(Settings(), model)):
                batch.predictions.lines()

        for job, role in ((score, "scorer"), (run, "all")):
            both = [Pipeline(Settings(explain=n, freeze=True), model, role=role) for n in (0, 3)]
            plain, explained = np.min([[timed(job, each) for each in both] for _ in range(5)], 0)
            yield f"{plain / len(rows) * 1e6:.1f}"
            yield f"{explained / plain:.2f}"


def timed(job: Callable[[Pipeline], None], pipeline: Pipeline) -> float:
    cells._cached.__self__.clear()  # A stream's texts have not been read a moment before.
    started = time.process_time()
    job(pipeline)
    return time.process_time() - started


def reasons_row(name: str, rows: pd.DataFrame, labels: list, n_rows: int) -> list[object]:
    """A model learns three quarters of the stream, and is asked about the rows after them."""
    rows, labels = rows[:n_rows], labels[:n_rows]
    model, cut = HybridQuantumClassifier(), len(rows) * 3 // 4
    model.learn_many(rows[:cut], labels[:cut])
    later = rows[cut:].reset_index(drop=True)
    chances = model.predict_proba_many(later)
    confident = later[chances.max(axis=1) >= CONFIDENT][:2000].reset_index(drop=True)
    rarest = min(model.classes, key=labels.count)
    first = [name, len(rows.columns), percent(agreements(model, confident))]
    timings = list(costs(model.serving_copy(), rows[-10_000:]))
    model.set_decision(rarest, threshold=min(chances[rarest].quantile(1 - RARE_SHARE), CONFIDENT))
    flagged = later[model.predict_many(later) == rarest][:2000].reset_index(drop=True)
    words = percent(word_agreements(model, flagged[:300])) if name == "sms_spam" else ""
    return [*first, percent(agreements(model, flagged)), words, *timings]


def percent(hits: list[bool]) -> str:
    return f"{np.mean(hits):.1%} of {len(hits):,}"


def share_row(name: str, rows: pd.DataFrame, labels: list) -> Iterator[str]:
    rarest = min(set(labels), key=labels.count)
    yield f"{name}, {len(rows):,} rows"
    for share in SHARES:
        outcome = HybridQuantumClassifier(positive=rarest, flag_share=share).process_many(
            rows, labels
        )
        yield f"{(outcome.decisions == outcome.classes.index(rarest)).mean():.3%}"


def main() -> None:
    parser = stream_parser(__doc__, needs_data=True)
    parser.add_argument("--only", choices=["reasons", "shares"])
    arguments = parser.parse_args()
    folder: Path = arguments.data
    numeric = ((name, read_stream(folder, name)) for name in SCORED)
    streams = {name: (rows, labels.tolist()) for name, (rows, labels) in numeric}
    streams |= {name: read_raw(path) for name, _, path in chosen_streams(arguments)}
    n_rows = 20_000 if arguments.quick else 100_000
    if arguments.only != "shares":
        header = ["Stream", "Fields", "Confident", "Rarest class", "Top word"]
        print_table(
            [*header, "Scorer, µs", "With reasons", "run, µs", "With reasons"],
            (reasons_row(name, *stream, n_rows) for name, stream in streams.items()),
        )
    if arguments.only != "reasons":
        print_table(
            ["Stream", *(f"{share:.1%}" for share in SHARES)],
            (
                list(share_row(name, rows[:n_rows], labels[:n_rows]))
                for name, (rows, labels) in streams.items()
                if name in SHARE_STREAMS
            ),
        )


if __name__ == "__main__":
    main()
