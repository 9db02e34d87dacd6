"""Times every interface to the classifier but Kafka, on generated streams of several shapes.

Goals: `ketflow run` costs at most 1.5x the library's mini-batch time on a million rows; `--help`
starts within 2x of a bare typer program; a warm start reaches its first prediction within 1.5x of
`import qiskit_machine_learning`; ten times the rows cost no more per row; wide events cost at most
1.5x the same rows in a frame, and a late label at most 1.4x a prompt one.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from river import forest

from benchmarks.common import (
    argument_parser,
    cpu_seconds,
    predict_then_learn,
    print_table,
    seconds_in_turns,
)
from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings

SHAPES = {
    "8 x 2": (8, 2),
    "8 x 2, mixed": (8, 2, True),
    "8 x 30": (8, 30),
    "200 x 2": (200, 2),
    "200 x 30": (200, 30),
}
NARROW = SHAPES["8 x 2"]
KETFLOW = Path(sys.executable).with_name("ketflow")
BLOCK, POLL = 200, 2000
# A warm start has its bytecode. Idle BLAS threads, which `ketflow` turns off, would count as CPU.
WARM = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
FIRST_PREDICTION = """
import sys
from ketflow import HybridQuantumClassifier
HybridQuantumClassifier.load(sys.argv[1]).predict_one({"f0": 1})
"""
BARE_TYPER = """
import typer
app = typer.Typer()
app.command("a")(lambda: None)
app.command("b")(lambda: None)
app()
"""


@dataclass
class Stream:
    features: pl.DataFrame
    labels: pl.Series

    @classmethod
    def generate(
        cls, n_rows: int, n_features: int, n_classes: int, mixed: bool = False
    ) -> "Stream":
        """Overlapping clouds, one a class, with features on scales from 0.1 to 1,000.

        If `mixed`, two features are text, and each of the others is missing in one row of twenty.
        """
        rng = np.random.default_rng(0)
        centres = rng.normal(size=(n_classes, n_features)) * 3 / n_features**0.5
        scales = 10 ** rng.uniform(-1, 3, n_features)
        labels = rng.integers(n_classes, size=n_rows)
        values = (centres[labels] + rng.normal(size=(n_rows, n_features))) * scales
        frame = pl.DataFrame(values.round(4), schema=[f"f{at}" for at in range(n_features)])
        if mixed:
            bands = "band " + (pl.col("f0", "f1").rank() * 10 // n_rows).cast(pl.String)
            gaps = (
                pl.when(pl.Series(rng.random(n_rows) > 0.05)).then(name)
                for name in frame.columns[2:]
            )
            frame = frame.with_columns(bands.name.keep(), *gaps)
        return cls(frame, "class " + pl.Series(labels).cast(pl.String))

    def __len__(self) -> int:
        return len(self.labels)

    def parts(self, size: int) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for start in range(0, len(self), size):
            yield self.features[start : start + size], self.labels[start : start + size]

    def write(self, path: Path) -> Path:
        table = self.features.with_columns(label=self.labels)
        writers = {".csv": "write_csv", ".jsonl": "write_ndjson", ".parquet": "write_parquet"}
        getattr(table, writers[path.suffix])(path)
        return path

    def records(self, label_delay: int = 0) -> list[Record]:
        events, labels = [], self.labels.to_list()
        for at, features in enumerate(self.features.iter_rows(named=True)):
            label = {} if label_delay else {"label": labels[at]}
            events.append({"id": f"e{at}", "features": features} | label)
            if 0 < label_delay <= at:
                events.append({"id": f"e{at - label_delay}", "label": labels[at - label_delay]})
        return [Record(msgspec.json.encode(event)) for event in events]


def mini_batches(stream: Stream) -> None:
    model = HybridQuantumClassifier()
    for features, labels in stream.parts(BLOCK):
        model.predict_proba_many(features)
        model.learn_many(features, labels)


def in_step(stream: Stream) -> HybridQuantumClassifier:
    """The very work that the commands ask of the model."""
    model = HybridQuantumClassifier()
    for features, labels in stream.parts(8192):
        model.process_many(features, labels.to_list())
    return model


def through_pipeline(records: list[Record]) -> None:
    pipeline = Pipeline(Settings())
    for start in range(0, len(records), POLL):
        pipeline.process(records[start : start + POLL]).predictions.messages()


def forest_job(rows: Sequence[dict], labels: list[str]) -> Callable[[], None]:
    """River's forest must be told of text features, and takes a missing one as an absent key."""
    text = [name for name, value in rows[0].items() if isinstance(value, str)]
    make_forest = partial(forest.ARFClassifier, seed=0, nominal_attributes=text or None)
    present = [{name: value for name, value in row.items() if value is not None} for row in rows]
    return partial(predict_then_learn, make_forest, present, labels)


def command_seconds(*command: object, repeats: int = 1) -> float:
    """The best CPU time of a whole process, over all its threads."""

    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            list(map(str, command)),
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | WARM,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(repeats))


def library_rows(sizes: Sequence[int]) -> Iterator[list[object]]:
    for name, shape in SHAPES.items():
        for size in sizes:
            stream = Stream.generate(size, *shape)
            rows, labels = stream.features.to_dicts(), stream.labels.to_list()
            jobs = [
                partial(predict_then_learn, HybridQuantumClassifier, rows, labels),
                partial(mini_batches, stream),
                partial(in_step, stream),
                partial(through_pipeline, stream.records()),
                partial(through_pipeline, stream.records(label_delay=BLOCK)),
            ]
            # On the long streams, ARF would take most of the benchmark's time.
            jobs += [forest_job(rows, labels)] if size == sizes[0] else []
            costs = [each / size * 1e6 for each in seconds_in_turns(jobs, 2)]
            single, batched, frames, events, late, *arf = costs
            leads = [f"{arf[0] / each:.1f}x" if arf else "" for each in (single, batched)]
            ratios = *leads, f"{events / frames:.2f}", f"{late / events:.2f}"
            yield [name, f"{size:,}", *(arf or [""]), *costs[:5], *ratios]


def command_rows(sizes: Sequence[int], folder: Path) -> Iterator[list[object]]:
    for name, shape in SHAPES.items():
        for size in sizes:
            stream = Stream.generate(size, *shape)
            files = [stream.write(folder / f"rows.{kind}") for kind in ("csv", "parquet", "jsonl")]
            runs = [command_seconds(KETFLOW, "run", file, "--label", "label") for file in files]
            evaluate = command_seconds(KETFLOW, "evaluate", files[0], "--baselines", "none")
            model, path = in_step(stream), folder / "model.ketflow"
            save = cpu_seconds(partial(model.save, path), repeats=3) * 1e3
            load = cpu_seconds(partial(HybridQuantumClassifier.load, path), repeats=3) * 1e3
            inspect, kilobytes = (
                command_seconds(KETFLOW, "inspect", path),
                path.stat().st_size / 1e3,
            )
            yield [
                name,
                f"{size:,}",
                *runs,
                evaluate,
                inspect,
                save,
                load,
                kilobytes,
            ]


def goal_rows(n_rows: int, folder: Path) -> Iterator[list[object]]:
    def row(what: str, ours: float, peer: str, theirs: float, goal: object) -> list[object]:
        return [what, ours, peer, theirs, f"{ours / theirs:.2f}", str(goal)]

    stream = Stream.generate(n_rows, *NARROW)
    run = command_seconds(KETFLOW, "run", stream.write(folder / "long.csv"), "--label", "label")
    what = f"`ketflow run`, {n_rows:,} rows"
    batched, frames = seconds_in_turns([partial(mini_batches, stream), partial(in_step, stream)], 1)
    yield row(what, run, "mini-batches", batched, 1.5)
    yield row(what, run, "`process_many`", frames, "")

    bare = command_seconds(sys.executable, "-c", BARE_TYPER, "--help", repeats=5)
    yield row(
        "`ketflow --help`", command_seconds(KETFLOW, "--help", repeats=5), "bare typer", bare, 2
    )

    model, peer = folder / "warm.ketflow", "import qiskit_machine_learning"
    in_step(Stream.generate(1000, *NARROW)).save(model)
    one_row = Stream.generate(1, *NARROW).write(folder / "one.csv")
    theirs = command_seconds(sys.executable, "-c", peer, repeats=3)
    starts = {
        "Python": (sys.executable, "-c", FIRST_PREDICTION, model),
        "`ketflow run --model`": (KETFLOW, "run", one_row, "--model", model),
    }
    for name, command in starts.items():
        ours = command_seconds(*command, repeats=3)
        yield row(f"Warm start, {name}", ours, f"`{peer}`", theirs, 1.5)


def main() -> None:
    parser = argument_parser(__doc__)
    parts = ("goals", "library", "commands")
    parser.add_argument("--only", choices=parts, help="run one of the three tables")
    arguments = parser.parse_args()
    wanted = [arguments.only] if arguments.only else parts
    sizes = (400, 4000) if arguments.quick else (8000, 80_000)
    mini_batches(Stream.generate(1000, *NARROW))  # compiles or loads the kernels
    in_step(Stream.generate(1000, *NARROW))
    stream_columns = ["Features x classes", "Rows"]
    with tempfile.TemporaryDirectory() as folder:
        if "goals" in wanted:
            header = ["Job", "CPU s", "Peer", "Peer's CPU s", "Ratio", "Goal"]
            print_table(header, goal_rows(100_000 if arguments.quick else 1_000_000, Path(folder)))
        if "library" in wanted:
            print("\nCPU microseconds to predict and learn one row:")
            jobs = ["ARF", "Single rows", "Mini-batches", "`process_many`", "Events", "Late labels"]
            ratios = ["ARF / single", "ARF / mini-batches", "Events / frames", "Late / events"]
            print_table([*stream_columns, *jobs, *ratios], library_rows(sizes))
        if "commands" in wanted:
            print("\nCPU time of whole commands, start-up included, and of saving and loading:")
            jobs = ["run CSV", "run Parquet", "run JSON Lines", "evaluate", "inspect"]
            header = [*(f"{job}, s" for job in jobs), "save, ms", "load, ms", "Model, KB"]
            print_table(stream_columns + header, command_rows(sizes, Path(folder)))


if __name__ == "__main__":
    main()
