"""Accuracy on raw events beside Vowpal Wabbit and refitted LightGBM, with labels a block late.

Goals: each stream's average precision, with log loss no worse than the better peer's. Where the
rare class is under 1%, mean probability is within 15% of its rate, and no band of 100 rows or more
is off by more than its sampling error.
"""

from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.metrics import average_precision_score

from benchmarks.common import print_table
from benchmarks.event_peers import refitted_lightgbm, vowpal_wabbit
from benchmarks.event_streams import blocks_of, chosen_streams, read_raw, stream_parser
from ketflow import HybridQuantumClassifier
from ketflow_services.evaluation.stream import FileStream
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.settings import Settings

PEERS = {"vw": vowpal_wabbit, "lightgbm": refitted_lightgbm}
TITLES = {"ketflow": "ketflow", "vw": "Vowpal Wabbit", "lightgbm": "LightGBM"}
RARE = 0.01
BANDS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
# The same floor as `ketflow evaluate` has.
SMALLEST = 1e-15


def ketflow(path: Path, classes: list[str], seed: int) -> np.ndarray:
    """Each row's probabilities, from the file as `ketflow evaluate` reads it with no flags."""
    rows, labels = [], []
    for part in FileStream(path, ReadOptions(), Settings()):
        rows += part.dicts
        labels += map(str, part.labels)
    model, shares = HybridQuantumClassifier(seed=seed), np.zeros((len(rows), len(classes)))
    for block in blocks_of(len(rows)):
        answers = model.predict_proba_many(rows[block])
        shares[block] = [[answer.get(label, 0.0) for label in classes] for answer in answers]
        model.learn_many(rows[block], labels[block])
    return shares


def ranking_and_loss(shares: np.ndarray, is_class: np.ndarray) -> tuple[float, float]:
    """Average precision of the rarer of two classes, or its mean over more; and log loss."""
    ranked = [_rarest(is_class)] if is_class.shape[1] == 2 else np.flatnonzero(is_class.any(axis=0))
    precision = np.mean([average_precision_score(is_class[:, c], shares[:, c]) for c in ranked])
    return float(precision), float(-np.log(np.maximum(shares[is_class], SMALLEST)).mean())


def _has_known_class(labels: list[str]) -> np.ndarray:
    known, seen = np.zeros(len(labels), bool), set()
    for block in blocks_of(len(labels)):
        known[block] = [label in seen for label in labels[block]]
        seen.update(labels[block])
    return known


def _rarest(is_class: np.ndarray) -> int:
    return int(is_class.sum(axis=0).argmin())


def reliability_rows(chances: np.ndarray, is_positive: np.ndarray):
    """A band's sampling error is the 95% range of its positives, if its probabilities are true."""
    bands = np.digitize(chances, BANDS[1:-1])
    for band in np.unique(bands):
        inside = bands == band
        n_rows, n_positive = int(inside.sum()), int(is_positive[inside].sum())
        expected = float(chances[inside].sum())
        low, high = stats.binom.interval(0.95, n_rows, expected / n_rows)
        verdict = "too few rows" if n_rows < 100 else "yes" if low <= n_positive <= high else "no"
        name = f"{BANDS[band]:.1%} to {BANDS[band + 1]:.1%}"
        yield (
            name,
            f"{n_rows:,}",
            f"{expected:.1f}",
            f"{low:.0f} to {high:.0f}",
            n_positive,
            verdict,
        )


def print_calibration(name: str, shares: dict[str, np.ndarray], is_class: np.ndarray) -> None:
    rare = _rarest(is_class)
    rate = is_class[:, rare].mean()
    means = {TITLES[learner]: each[:, rare].mean() for learner, each in shares.items()}
    rows = [(title, f"{mean:.3%}", f"{mean / rate:.2f}") for title, mean in means.items()]
    print_table([name, "Mean probability", f"Over the true rate, {rate:.3%}"], rows)
    for learner, each in shares.items():
        title = f"{TITLES[learner]} on {name}"
        header = [title, "Rows", "Expected positives", "95% range", "Positives", "Within it"]
        print_table(header, reliability_rows(each[:, rare], is_class[:, rare]))


def main() -> None:
    parser = stream_parser(__doc__)
    parser.add_argument("--learners", nargs="+", choices=TITLES, help="score only these")
    parser.add_argument("--seed", type=int, default=0, help="ketflow's seed")
    arguments = parser.parse_args()
    learners = arguments.learners or (["ketflow", "vw"] if arguments.quick else list(TITLES))
    chosen, rarest = list(chosen_streams(arguments)), {}

    def rows():
        for name, stream, path in chosen:
            frame, labels = read_raw(path)
            classes, scored = sorted(set(labels)), slice(stream.first_scored, None)
            is_class = np.equal.outer(labels[scored], classes)
            shares = {
                learner: PEERS[learner](frame, labels, stream)[scored]
                if learner in PEERS
                else ketflow(path, classes, arguments.seed)[scored]
                for learner in learners
            }
            if len(classes) == 2 and is_class.mean(axis=0).min() < RARE:
                rarest[name] = shares, is_class
            scores = [ranking_and_loss(each, is_class) for each in shares.values()]
            yield name, f"{stream.goal or ''}", *(f"{ap:.3f}, {loss:.4f}" for ap, loss in scores)
            # Vowpal Wabbit is told every class at the start, and the others cannot be.
            is_known = _has_known_class(labels)[scored]
            if not is_known.all():
                known = (
                    ranking_and_loss(each[is_known], is_class[is_known]) for each in shares.values()
                )
                title = f"The same, without rows of a class not yet given ({sum(~is_known)})"
                yield title, "", *(f"{ap:.3f}, {loss:.4f}" for ap, loss in known)

    print_table(["Average precision, log loss", "Goal", *map(TITLES.get, learners)], rows())
    for name, (shares, is_class) in rarest.items():
        print_calibration(name, shares, is_class)


if __name__ == "__main__":
    main()
