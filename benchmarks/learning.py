"""Accuracy beside River's learners, with labels a block late and with each label at once.

Goals on the seven scored streams. A block late: mean macro-F1 of 0.76, no stream more than 0.02
under its best River model, and mean accuracy above ARF's. At once: mean macro-F1 of 0.81.
"""

from collections.abc import Callable, Mapping
from statistics import mean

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

PEERS = {
    "ARF": lambda: make_baseline("arf", 0),
    "AMF": lambda: _Numeric(forest.AMFClassifier(seed=0)),
    "SRP": lambda: _Numeric(ensemble.SRPClassifier(seed=0)),
    "Hoeffding": lambda: _Numeric(tree.HoeffdingTreeClassifier()),
    "Softmax": lambda: _Numeric(preprocessing.StandardScaler() | linear_model.SoftmaxRegression()),
}


class _Numeric(RiverContender):
    """For learners that take only numbers: a category becomes an indicator."""

    def __init__(self, model):
        encoder = preprocessing.OneHotEncoder()

        def prepare(row):
            text = {name: cell for name, cell in row.items() if isinstance(cell, str)}
            encoder.learn_one(text)
            return {k: v for k, v in row.items() if k not in text} | encoder.transform_one(text)

        super().__init__(model, prepare)


def run(stream: streams.Stream, contender, protocol: Protocol) -> Result:
    rows = [Rows(streams.as_dicts(stream[0]), stream[1].tolist())]
    return score(rows, {"it": contender}, protocol)["it"]


def over_seeds(stream: streams.Stream, make: Callable, protocol: Protocol, n_seeds: int) -> Result:
    results = [run(stream, RiverContender(make(seed=seed)), protocol) for seed in range(n_seeds)]
    return Result(*map(mean, zip(*(vars(each).values() for each in results), strict=True)))


def compare(
    chosen: Mapping[str, streams.Stream], protocol: Protocol, peers: list[str], n_seeds: int
):
    results = {
        name: [
            over_seeds(stream, HybridQuantumClassifier, protocol, n_seeds),
            *(run(stream, PEERS[peer](), protocol) for peer in peers),
        ]
        for name, stream in chosen.items()
    }
    rows = [[name, *(each.macro_f1 for each in row)] for name, row in results.items()]
    by_learner = list(zip(*results.values(), strict=True))
    for title, field in (
        ("macro-F1", "macro_f1"),
        ("accuracy", "accuracy"),
        ("log loss", "log_loss"),
    ):
        rows.append(
            [f"Mean {title}", *(mean(getattr(r, field) for r in each) for each in by_learner)]
        )
    print(f"\n{protocol.describe()}")
    print_table(["Macro-F1", "ketflow", *peers], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--streams", choices=["scored", "development", "held-out"], default="scored"
    )
    arguments = parser.parse_args()
    n_seeds, peers = (1, ["ARF"]) if arguments.quick else (3, list(PEERS))
    if arguments.streams == "scored":
        if not arguments.data:
            parser.error("the scored streams need --data")
        chosen = streams.scored_streams(arguments.data)
        compare(chosen, SLIDING, ["ARF"], n_seeds)
    else:
        makers = streams.HELD_OUT if arguments.streams == "held-out" else streams.DEVELOPMENT
        chosen = {name: make() for name, make in makers.items()}
    compare(chosen, BLOCK_LATE, peers, n_seeds)
    compare(chosen, AT_ONCE, peers[:3], n_seeds)


if __name__ == "__main__":
    main()
