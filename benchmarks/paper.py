"""Rerun the continual-learning paper's experiment, and test its three claims.

A quarter of the rows, drawn at random, lose their labels and are scored. The others are learned
in order. The score is F1, averaged over the blocks of scored rows.
Spambase is also run with each value replaced by its rank, which takes away its outliers.
"""

from itertools import product

import numpy as np
from river import tree
from sklearn.metrics import f1_score

from benchmarks.common import argument_parser, print_table
from benchmarks.streams import read_stream
from ketflow import HybridQuantumClassifier

FILES = ("spambase", "ozone_onehr")
STREAMS = ("spambase", "spambase, ranks", "ozone_onehr")
QUBITS = (2, 5, 8)
BLOCK_SIZES = (100, 200, 400)
LEARNERS = ("Recipe", "Hoeffding tree", "Trained once")


def blocks_in_order(scored, size):
    """Blocks of row numbers, labelled and scored ones apart, in the order that they fill up.

    The last scored rows count even if they fill no block; the last labelled ones do not.
    """
    labelled, unlabelled = np.flatnonzero(~scored), np.flatnonzero(scored)
    blocks = [labelled[at : at + size] for at in range(0, len(labelled) - size + 1, size)]
    blocks += [unlabelled[at : at + size] for at in range(0, len(unlabelled), size)]
    return sorted(blocks, key=lambda block: block[-1])


def block_scores(truths, predicted):
    """F1 of the positive class, and the mean of both classes' F1."""
    both = f1_score(truths, predicted, labels=[1, 0], average=None, zero_division=0)
    return both[0], both.mean()


def run(rows, labels, n_qubits, size, seed):
    """Scores, (learners, 2), and the recipe's number of alarms."""
    scored = np.random.default_rng(seed).random(len(rows)) < 0.25
    blocks = blocks_in_order(scored, size)
    recipe = HybridQuantumClassifier.paper(n_qubits, size, seed)
    recipe.learn_many(rows.iloc[blocks[0]], labels[blocks[0]])
    chosen = rows[list(recipe.feature_names)]
    once = HybridQuantumClassifier.paper(n_qubits, int((~scored).sum()), seed)
    once.learn_many(chosen[~scored], labels[~scored])
    records = [row.dropna().to_dict() for _, row in chosen.iterrows()]
    classical, scores = tree.HoeffdingTreeClassifier(), []
    for number, block in enumerate(blocks):
        if scored[block[0]]:
            predictions = (
                recipe.predict_many(rows.iloc[block]),
                [classical.predict_one(records[row]) for row in block],
                once.predict_many(chosen.iloc[block]),
            )
            scores.append([block_scores(labels[block], each) for each in predictions])
            continue
        if number:
            recipe.learn_many(rows.iloc[block], labels[block])
        for row in block:
            classical.learn_one(records[row], int(labels[row]))
    return np.mean(scores, axis=0), recipe.n_drifts_detected()


def main():
    arguments = argument_parser(__doc__, needs_data=True).parse_args()
    seeds = range(2 if arguments.quick else 5)
    data = {name: read_stream(arguments.data, name) for name in FILES}
    data["spambase, ranks"] = data["spambase"][0].rank(pct=True), data["spambase"][1]
    results = {}

    def row(name, n_qubits, size):
        rows, labels = data[name]
        runs = [run(rows, labels.to_numpy(int), n_qubits, size, seed) for seed in seeds]
        scores = np.array([each for each, _ in runs])
        results[name, n_qubits, size] = means = scores.mean(axis=0)
        spreads = scores[:, :, 0].std(axis=0, ddof=1)
        cells = [
            f"{f1:.2f} ± {sd:.2f} ({macro:.2f})"
            for (f1, macro), sd in zip(means, spreads, strict=True)
        ]
        return [name, n_qubits, size, *cells, f"{np.mean([alarms for _, alarms in runs]):.1f}"]

    print(f"F1 of the positive class ± its standard deviation over {len(seeds)} seeds (macro-F1)")
    settings = product(STREAMS, QUBITS, BLOCK_SIZES)
    header = ["Stream", "Qubits", "Block", *LEARNERS, "Recipe's alarms"]
    print_table(header, (row(*setting) for setting in settings))

    def tally(name, score):
        table = np.array([[results[name, q, b][:, score] for b in BLOCK_SIZES] for q in QUBITS])
        recipe, classical, once = np.moveaxis(table, -1, 0)
        claims = (recipe >= classical, recipe > once, recipe[0] > recipe[-1])
        cells = (f"{claim.sum()} of {claim.size}" for claim in claims)
        return [name, ("F1", "macro-F1")[score], *cells]

    print("\nSettings in which each claim holds")
    claims = ["No worse than the tree", "Better than training once", "2 qubits better than 8"]
    print_table(["Stream", "Score", *claims], (tally(*each) for each in product(STREAMS, (0, 1))))


if __name__ == "__main__":
    main()
