"""False alarms, detection and cost of the drift monitor, beside River's detectors.

Goals: at most 1 false alarm in 1,000 blocks; a one-sigma shift, a doubled spread and a label swap
caught within 2 blocks in 95% of runs, with the right feature named; accuracy back within 0.03 of
its old level 3 blocks after a swap; SEA's moved boundary and the change in INSECTS caught.
Text, times and 10,000 values are quiet too, and their replacement is caught within 2 blocks.
"""

from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from river import drift
from river.datasets import synth

from benchmarks import drift_events as events
from benchmarks import drift_streams as streams
from benchmarks.common import argument_parser, cpu_seconds, print_table
from benchmarks.streams import SCORED, read_stream
from ketflow import DriftMonitor, HybridQuantumClassifier
from ketflow.backends.registry import make_backend
from ketflow.data.rows import read_rows
from ketflow.data.table import concatenate
from ketflow.drift.block_monitor import BlockMonitor

BLOCK = 200
PEERS = {
    "ADWIN": drift.ADWIN,
    "KSWIN": partial(drift.KSWIN, seed=0),
    "Page-Hinkley": drift.PageHinkley,
}
INSECTS_CHANGE = 14_028
PEER_STREAMS = (
    "independent",
    "autocorrelated, 0.95",
    "heavy-tailed",
    "3% positives",
    "labels in runs of 20",
    "counters, dates and ids",
)


def peer_rows(make, series) -> list[int]:
    """The rows after which a River detector on this one series raised an alarm."""
    detector, rows = make(), []
    for row, value in enumerate(np.asarray(series, float).tolist(), 1):
        detector.update(value)
        if detector.drift_detected:
            rows.append(row)
    return rows


def classify(rows, labels):
    """The default classifier's alarms and, row by row, its errors."""
    outcome = HybridQuantumClassifier().process_many(rows, list(labels))
    predicted = np.array(outcome.classes)[outcome.probabilities.argmax(axis=1)]
    alarms = [reading.alarm for _, reading in outcome.readings if reading.alarm]
    return alarms, predicted != np.asarray(labels)


def caught(runs, change, blocks=2) -> str:
    hits = [any(change < row <= change + blocks * BLOCK for row in rows) for rows in runs]
    return f"{np.mean(hits):.0%}"


def rows_of(runs):
    return [[alarm.row for alarm in alarms] for alarms in runs]


def false_alarms(n_runs):
    def rate(make, size, backend=None):
        counts = np.zeros(2)
        for seed in range(100, 100 + n_runs):
            stream = make(np.random.default_rng(seed), 500 * size)
            counts += [len(streams.alarms(stream, size, each, backend)) for each in (True, False)]
        return "{:.2g} / {:.2g}".format(*counts * 1000 / (500 * n_runs))

    sizes = (16, 64, 200, 1024)
    print(f"\nFalse alarms per 1,000 blocks, labelled / unlabelled ({n_runs} runs of 500 blocks)")
    rows = [(name, make, None) for name, make in streams.QUIET.items()]
    rows += [("independent, 64 shots", streams.independent, make_backend(shots=64))]
    print_table(
        ["Quiet stream", *(f"Blocks of {size:,}" for size in sizes)],
        ([name, *(rate(make, size, backend) for size in sizes)] for name, make, backend in rows),
    )


def event_false_alarms(n_runs):
    sizes, n_rows = (64, BLOCK, 1024), 500 * BLOCK

    def row(name, make):
        counts = np.zeros((len(sizes), 2))
        for seed in range(100, 100 + n_runs):
            stream = make(np.random.default_rng(seed), n_rows)
            counts += [
                [len(streams.alarms(stream, size, each)) for each in (1, 0)] for size in sizes
            ]
        rates = counts * np.array(sizes)[:, None] * 1000 / (n_rows * n_runs)
        return [name, *("{:.2g} / {:.2g}".format(*pair) for pair in rates)]

    print(f"\nThe same for one field of text, times or codes ({n_runs} runs of {n_rows:,} rows)")
    header = ["Quiet field", *(f"Blocks of {size:,}" for size in sizes)]
    print_table(header, (row(name, make) for name, make in events.QUIET.items()))


def class_runs(n_runs):
    def row(size):
        make, found = streams.QUIET["7 labels in runs of 500"], []
        for seed in range(100, 100 + n_runs):
            stream = make(np.random.default_rng(seed), 1000 * size)
            found += [alarm.row // size for alarm in streams.alarms(stream, size, labelled=False)]
        counts = np.histogram(found, [0, 100, 1001])[0]
        return [size, *(counts * [10, 10 / 9] / n_runs).round(1).tolist()]

    print("\nAlarms per 1,000 unlabelled blocks, with classes in runs of 500")
    print_table(["Block size", "First 100 blocks", "Next 900"], map(row, (64, BLOCK, 1024)))


def peer_false_alarms(n_blocks):
    def rate(stream, name):
        blocks = n_blocks // 100 if name == "KSWIN" else n_blocks  # it is 500 times as slow
        columns = stream.values[: blocks * BLOCK].T
        alarmed = {(row - 1) // BLOCK for each in columns for row in peer_rows(PEERS[name], each)}
        return round(1000 * len(alarmed) / blocks)

    def row(name):
        stream = streams.QUIET[name](np.random.default_rng(0), n_blocks * BLOCK)
        alarms, _ = classify(next(stream.blocks(n_blocks * BLOCK))[0], stream.labels)
        return [name, 1000 * len(alarms) // n_blocks, *(rate(stream, peer) for peer in PEERS)]

    print(f"\nBlocks in 1,000 with a false alarm, over {n_blocks}. River's watch every feature")
    print_table(["Quiet stream", "ketflow's classifier", *PEERS], map(row, PEER_STREAMS))


def planted(make, plant, change, n_runs, blocks_after=2):
    for seed in range(100, 100 + n_runs):
        rng = np.random.default_rng(seed)
        stream = make(rng, change + (blocks_after + 1) * BLOCK)
        plant(stream, slice(change, None), rng)
        yield stream


def feature_changes(n_runs):
    def row(name, plant):
        change = 10 * BLOCK
        runs = list(planted(streams.independent, plant, change, n_runs))
        labelled, unlabelled = ([streams.alarms(r, BLOCK, kind) for r in runs] for kind in (1, 0))
        named = [a.features[:1] for alarms in labelled + unlabelled for a in alarms]
        early = planted(streams.independent, plant, 3 * BLOCK, n_runs)
        slow = planted(streams.autocorrelated(0.8), plant, change, n_runs, 6)
        series = [run.values[:, streams.MOVED] for run in runs[: max(n_runs // 20, 5)]]
        numeric = name not in ("20% go missing", "category mix")
        return [
            name,
            caught(rows_of(labelled), change),
            caught(rows_of(unlabelled), change),
            f"{named.count((f'x{streams.MOVED:03}',)) / len(named):.0%}",
            caught(rows_of(map(streams.alarms, early)), 3 * BLOCK),
            caught(rows_of(map(streams.alarms, slow)), change, blocks=6),
            *(
                caught([peer_rows(peer, each) for each in series], change) if numeric else "-"
                for peer in PEERS.values()
            ),
        ]

    print(f"\nCaught within 2 blocks, in {n_runs} runs. River's detectors watch the right feature")
    header = ["Change in one of ten features", "Labelled", "Unlabelled", "Named first"]
    header += ["After only 3 blocks", "Autocorrelated 0.8, within 6", *PEERS]
    print_table(header, (row(name, plant) for name, plant in streams.CHANGES.items()))


def event_changes(n_runs):
    change = 10 * BLOCK

    def row(name, make):
        runs = [make(np.random.default_rng(100 + k), 2 * change, change) for k in range(n_runs)]
        labelled, unlabelled = ([streams.alarms(r, BLOCK, kind) for r in runs] for kind in (1, 0))
        cells = (
            f"{caught(rows, change)} / {caught(rows, change, 10)}"
            for rows in map(rows_of, (labelled, unlabelled))
        )
        named = [
            alarm.features[0] != "size" for alarms in labelled + unlabelled for alarm in alarms
        ]
        return [name, *cells, f"{np.mean(named):.0%}"]

    print(f"\nCaught within 2 / 10 blocks, in {n_runs} runs")
    header = ["Change in a field of text, times or codes", "Labelled", "Unlabelled", "Named first"]
    print_table(header, (row(name, make) for name, make in events.CHANGES.items()))


def sea(first, second, noise, seed, change):
    before, after = synth.SEA(first, noise, seed), synth.SEA(second, noise, seed + 1000)
    return zip(*islice(before, change), *islice(after, 15 * BLOCK), strict=True)


def concept_changes(n_runs):
    change = 20 * BLOCK
    swapped = planted(streams.independent, streams.swap_labels, change, n_runs, 14)
    cases = {"label swap": [classify(pd.DataFrame(run.values), run.labels) for run in swapped]}
    for noise in (0.0, 0.1):
        for first, second, name in ((0, 1, "8 to 9"), (2, 3, "7 to 9.5")):
            runs = (sea(first, second, noise, seed, change) for seed in range(n_runs))
            cases[f"SEA {name}, {noise:.0%} noise"] = [classify(*run) for run in runs]

    def row(name, runs):
        ours = rows_of(alarms for alarms, _ in runs)
        theirs = ([peer_rows(peer, errors) for _, errors in runs[:5]] for peer in PEERS.values())
        cells = (f"{caught(each, change)} / {caught(each, change, 15)}" for each in (ours, *theirs))
        return [name, *cells, sum(row <= change for rows in ours for row in rows)]

    print(f"\nCaught within 2 / 15 blocks, in {n_runs} runs. River's watch the model's errors in 5")
    header = ["Change", "ketflow", *PEERS, "ketflow's alarms before it"]
    print_table(header, (row(name, runs) for name, runs in cases.items()))

    hits = 1 - np.array([errors for _, errors in cases["label swap"]]).reshape(n_runs, -1, BLOCK)
    by_block = hits.mean(axis=(0, 2)).tolist()
    print("\nMean accuracy around the label swap")
    print_table(
        ["5 blocks before", *(f"Block {n} after" for n in range(1, 6))],
        [[float(np.mean(by_block[15:20])), *by_block[20:25]]],
    )


def real_streams(folder):
    def describe(rows):
        return "; ".join(f"{row:,}" for row in rows) or "none"

    def row(name):
        rows, labels = read_stream(folder, name)
        alarms, errors = classify(rows, labels)
        unlabelled = DriftMonitor().update_many(rows)
        theirs = [peer_rows(peer, errors) for peer in PEERS.values()]
        found = [*rows_of([alarms, unlabelled]), *theirs]
        if name.startswith("insects"):
            later = ([row for row in each if row > INSECTS_CHANGE] for each in found)
            insects.extend(min(each, default="none") for each in later)
        return [name, len(rows) // BLOCK, *map(describe, found[:2]), *map(len, theirs)]

    insects = []
    print("\nRows of ketflow's alarms on real streams, and how many River's detectors raised")
    print_table(["Stream", "Blocks", "Labelled", "Unlabelled", *PEERS], map(row, SCORED))
    print(f"\nFirst alarm after the published change in INSECTS, at row {INSECTS_CHANGE:,}")
    print_table(["Labelled", "Unlabelled", *PEERS], [insects])


def check_seconds(stream) -> float:
    """Per block, over the whole stream, so that the first block and the growth of tables count."""
    backend = make_backend()
    blocks = [(rows.compact(), labels) for rows, labels, _ in stream.blocks(BLOCK)]
    losses = np.random.default_rng(0).random((len(blocks), BLOCK))

    def check_all():
        monitor = BlockMonitor()
        for (rows, labels), each in zip(blocks, losses, strict=True):
            monitor.check(rows, backend, labels=labels, losses=each)

    return cpu_seconds(check_all) / len(blocks)


def cost(folder):
    def row(width):
        stream = streams.independent(np.random.default_rng(0), 100 * BLOCK, width)
        values, ours = stream.values[:BLOCK].T, check_seconds(stream)
        theirs = cpu_seconds(lambda: [peer_rows(drift.ADWIN, series) for series in values])
        return [width, ours * 1e6, theirs * 1e6, theirs / ours]

    print("\nCPU microseconds per block of 200")
    header = ["Features", "ketflow, every signal", "ADWIN on each feature", "Ratio"]
    print_table(header, map(row, (10, 70, 700)))

    kinds = ("10,000 skewed categories", "unique ids", "text", "a bag of words")
    others = {name: events.QUIET[name](np.random.default_rng(0), 100 * BLOCK) for name in kinds}
    for name in ("talkingdata_clicks", "nyc_flights", "bank_marketing") if folder else ():
        frame = pd.read_csv(folder / f"{name}.csv.gz")
        labels = pd.factorize(frame.pop("label"))[0]
        others[name] = events.Events(concatenate(read_rows(frame)), labels)
    print_table(
        ["Rows", "Cells in a row", "CPU microseconds per block"],
        (
            [name, round(each.rows.widths.mean()), check_seconds(each) * 1e6]
            for name, each in others.items()
        ),
    )


def main():
    arguments = argument_parser(__doc__).parse_args()
    quick = arguments.quick
    false_alarms(1 if quick else 4)
    event_false_alarms(1 if quick else 2)
    class_runs(1 if quick else 4)
    peer_false_alarms(200 if quick else 1000)
    feature_changes(20 if quick else 200)
    event_changes(10 if quick else 50)
    concept_changes(5 if quick else 20)
    if arguments.data:
        real_streams(arguments.data)
    cost(arguments.data)


if __name__ == "__main__":
    main()
