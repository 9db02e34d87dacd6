"""Accuracy beside River's learners and LightGBM, with labels a block late and at once.

Goals on the seven scored streams. A block late: mean macro-F1 of 0.77, no stream more than 0.02
under its best River model, and mean accuracy above ARF's. At once: mean macro-F1 of 0.83.
"""

from collections import deque
from collections.abc import Mapping
from statistics import mean

import lightgbm
import numpy as np
import pandas as pd
from river import ensemble, forest, linear_model, preprocessing, tree

from benchmarks import streams
from benchmarks.common import argument_parser, print_table
from ketflow import HybridQuantumClassifier
from ketflow_services.evaluation.baselines import RiverContender, make_baseline
from ketflow_services.evaluation.evaluation import Result, score
from ketflow_services.evaluation.protocol import Protocol, Rows

BLOCK_LATE = Protocol(label_batch=200, warm_up=200)
AT_ONCE = Protocol(warm_up=200)
# Labels that are late but not in step with the model's own blocks.
SLIDING = Protocol(label_delay=200, warm_up=200)

LARGE = {"large-development": streams.LARGE_DEVELOPMENT, "large-held-out": streams.LARGE_HELD_OUT}
# Where nothing drifts, forgetting old rows only costs.
WHOLE_HISTORY = "LightGBM-all"

PEERS = {
    "ARF": lambda: make_baseline("arf", 0),
    "AMF": lambda: _Numeric(forest.AMFClassifier(seed=0)),
    "SRP": lambda: _Numeric(ensemble.SRPClassifier(seed=0)),
    "Hoeffding": lambda: _Numeric(tree.HoeffdingTreeClassifier()),
    "Softmax": lambda: _Numeric(preprocessing.StandardScaler() | linear_model.SoftmaxRegression()),
    "LightGBM": lambda: _Numeric(_RefittedLightGBM()),
    WHOLE_HISTORY: lambda: _Numeric(_RefittedLightGBM(window=None)),
    "Last label": lambda: make_baseline("no-change", 0),
}
# A peer with this after its name also gets the previous row's label as a feature.
WITH_LAST = "+last"
BLOCK_LATE_LEARNERS = ["ketflow", "ARF", "AMF", "SRP", "Hoeffding", "Softmax", "LightGBM"]
AT_ONCE_LEARNERS = [
    "ketflow",
    "ARF",
    "ARF+last",
    "AMF",
    "AMF+last",
    "SRP",
    "SRP+last",
    "Last label",
]


class _Numeric(RiverContender):
    """For learners that take only numbers: a category becomes an indicator."""

    def __init__(self, model):
        encoder = preprocessing.OneHotEncoder()

        def prepare(row):
            text = {name: cell for name, cell in row.items() if isinstance(cell, str)}
            encoder.learn_one(text)
            return {k: v for k, v in row.items() if k not in text} | encoder.transform_one(text)

        super().__init__(model, prepare)


class _RefittedLightGBM:
    """Default LightGBM on the latest rows, refitted after blocks 1 to 5, then every fifth."""

    def __init__(self, window: int | None = 4000) -> None:
        self.window, self.n_rows, self.model = deque(maxlen=window), 0, None

    def learn_one(self, x: dict, y: int) -> None:
        self.window.append((x, y))
        self.n_rows += 1
        if self.n_rows % (200 if self.n_rows < 1000 else 1000) == 0:
            rows, labels = zip(*self.window, strict=True)
            frame = pd.DataFrame(rows, dtype=float)
            self.columns = list(frame.columns)
            self.model = lightgbm.LGBMClassifier(n_jobs=1, random_state=0, verbose=-1)
            self.model.fit(frame.to_numpy(), np.array(labels))

    def predict_proba_one(self, x: dict) -> dict:
        if not self.model:
            return {}
        row = np.array([[x.get(name, np.nan) for name in self.columns]], float)
        shares = self.model.booster_.predict(row, num_threads=1)[0]
        shares = shares if np.ndim(shares) else [1 - shares, shares]
        # After a window of one class, there is a second share with no class.
        return dict(zip(self.model.classes_.tolist(), shares, strict=False))


def run(stream: streams.Stream, contender, protocol: Protocol) -> Result:
    rows = [Rows(streams.as_dicts(stream[0]), stream[1].tolist())]
    return score(rows, {"it": contender}, protocol)["it"]


def measure(learner: str, stream: streams.Stream, protocol: Protocol, n_seeds: int) -> Result:
    if learner == "ketflow":
        models = (RiverContender(HybridQuantumClassifier(seed=seed)) for seed in range(n_seeds))
        results = [vars(run(stream, model, protocol)).values() for model in models]
        return Result(*map(mean, zip(*results, strict=True)))
    frame, labels = stream
    if learner.endswith(WITH_LAST):
        frame = frame.assign(last_label=("class " + labels.astype(str)).shift(fill_value="none"))
    return run((frame, labels), PEERS[learner.removesuffix(WITH_LAST)](), protocol)


def table_rows(
    chosen: Mapping[str, streams.Stream], protocol: Protocol, learners: list[str], n_seeds: int
):
    by_stream = []
    for name, stream in chosen.items():
        by_stream.append([measure(learner, stream, protocol, n_seeds) for learner in learners])
        yield [name, *(result.macro_f1 for result in by_stream[-1])]
    fields = {"macro-F1": "macro_f1", "accuracy": "accuracy", "log loss": "log_loss"}
    for title, field in fields.items():
        columns = [[getattr(each, field) for each in of] for of in zip(*by_stream, strict=True)]
        yield [f"Mean {title}", *("" if None in each else mean(each) for each in columns)]


def main() -> None:
    parser = argument_parser(__doc__)
    groups = ["scored", "development", "held-out", *LARGE]
    parser.add_argument("--streams", choices=groups, default="scored")
    names = list(dict.fromkeys(BLOCK_LATE_LEARNERS + AT_ONCE_LEARNERS))
    parser.add_argument(
        "--learners", nargs="+", choices=[*names, WHOLE_HISTORY], help="score only these"
    )
    arguments = parser.parse_args()
    wanted = arguments.learners or (["ketflow", "ARF"] if arguments.quick else names)
    tables = [(BLOCK_LATE, BLOCK_LATE_LEARNERS)]
    if arguments.streams in ("scored", *LARGE) and not arguments.data:
        parser.error(f"--streams {arguments.streams} needs --data")
    if arguments.streams in LARGE:
        large = LARGE[arguments.streams]
        chosen = {name: streams.read_stream(arguments.data, name) for name in large}
        wanted = arguments.learners or ["ketflow", "LightGBM", WHOLE_HISTORY]
        tables = [(BLOCK_LATE, [*BLOCK_LATE_LEARNERS, WHOLE_HISTORY])]
    elif arguments.streams == "scored":
        chosen = streams.scored_streams(arguments.data)
        tables += [(AT_ONCE, AT_ONCE_LEARNERS), (SLIDING, ["ketflow", "ARF"])]
    elif arguments.streams == "held-out":
        chosen = streams.held_out_streams()
    else:
        chosen = {name: make() for name, make in streams.DEVELOPMENT.items()}
    for protocol, shown in tables:
        if learners := [name for name in shown if name in wanted]:
            print(f"\n{protocol.describe()}")
            rows = table_rows(chosen, protocol, learners, 1 if arguments.quick else 3)
            print_table(["Macro-F1", *learners], rows)


if __name__ == "__main__":
    main()
