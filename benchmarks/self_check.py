"""What the self-check raises on real streams. Goal: nothing that is untrue in 1,000 blocks of each.

A shorter stream is repeated. The check runs after every block, with labels at once or a block
late. Each problem is then put to a plain test of its own, on the file and the emitted predictions.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.common import argument_parser, print_table
from benchmarks.event_streams import BLOCK
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.selfcheck.check import self_check
from ketflow_services.selfcheck.recent import Recent
from ketflow_services.settings import Settings


class Run:
    def __init__(self, path: Path, n_blocks: int, is_late: bool) -> None:
        frame = pd.read_csv(path, na_values="?", dtype={"label": str})
        if path.name.startswith("spambase"):  # It is sorted by class.
            frame = frame.sample(frac=1, random_state=0)
        self.n_rows, self.is_late = len(frame), is_late
        self.labels = np.resize(frame.pop("label").to_numpy(object), n_blocks * BLOCK)
        rows = json.loads(frame.to_json(orient="records"))
        self.rows = list(islice(cycle(rows), len(self.labels)))
        self.pipeline, self.recent, self.emitted = Pipeline(Settings()), Recent(), []

    def problems(self) -> Iterator[tuple[str, bool]]:
        """Each that stands after each block, and whether it is true."""
        for start in range(0, len(self.rows), BLOCK):
            ids = range(start, start + BLOCK)
            events = [{"id": at, "features": self.rows[at]} for at in ids]
            labels = [{"id": at, "label": self.labels[at]} for at in ids]
            stream = events + labels if self.is_late else map(dict.__or__, events, labels)
            batch = self.pipeline.process([Record(msgspec.json.encode(each)) for each in stream])
            self.recent.add(batch)
            self.emitted += map(msgspec.json.decode, batch.predictions.messages())
            for each in self_check(self.pipeline, self.recent):
                if each.is_problem:
                    yield each.kind, self._is_true(each.kind, each.cause, ids.stop)

    def _is_true(self, kind: str, cause: str, end: int) -> bool:
        labels, rows = self.labels[:end], self.rows[end - 1000 : end]
        if kind == "one_class":
            return len(set(labels)) == 1
        if kind == "field_vanished":
            return any(all(row[name] is None for row in rows) for name in rows[0] if name in cause)
        if kind == "field_unused":  # A date that can be read both ways.
            dates = (row[name] for row in self.rows[:end] for name in row if repr(name) in cause)
            return any(re.match(r"(\d|1[012])/(\d|1[012])/", str(each)) for each in dates)
        if kind == "flags_most":
            predicted = Counter(each["prediction"] for each in self.emitted[-1000:])
            label, count = predicted.most_common(1)[0]
            return count - np.sum(labels[-1000:] == label) >= 400
        if kind == "no_skill":  # No class with 50 labels has an area under its ROC curve of 0.65.
            windows = self.pipeline.scores.by_class().values()
            n = max(each.n_labels for each in windows if each.n_own >= 50)
            return all(
                roc_auc_score(
                    labels[-n:] == label,
                    [each["probabilities"].get(label, 0) for each in self.emitted[-n:]],
                )
                < 0.65
                for label, count in Counter(labels[-n:]).items()
                if 50 <= count < n
            )
        return False


def rows(paths: list[Path], n_blocks: int, is_late: bool) -> Iterator[list[object]]:
    for path in paths:
        run = Run(path, n_blocks, is_late)
        found = list(run.problems())
        raised = ", ".join(f"{kind}: {n}" for kind, n in Counter(k for k, _ in found).items())
        n_untrue = sum(not is_true for _, is_true in found)
        yield [path.name.split(".")[0], run.n_rows // BLOCK, raised or "none", n_untrue]


def main() -> None:
    parser = argument_parser(__doc__, needs_data=True)
    parser.add_argument("--late", action="store_true", help="labels follow their block of events")
    parser.add_argument("--streams", nargs="+", default=["*"])
    arguments = parser.parse_args()
    paths = [p for name in arguments.streams for p in sorted(arguments.data.glob(f"{name}.csv.gz"))]
    header = ["Stream", "Blocks in the file", "Blocks with a problem", "Untrue"]
    print_table(header, rows(paths, 50 if arguments.quick else 1000, arguments.late))


if __name__ == "__main__":
    main()
