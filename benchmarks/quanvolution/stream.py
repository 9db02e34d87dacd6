"""mnist_5k, shuffled, through the sidecar and Apache Kafka into `ketflow serve`.

Goal: at least 90% right over the last 2,000 images, each predicted before it is learned. Raw
pixels and random classical filters take the same route in the same order, by `ketflow send`.
"""

import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import argument_parser, print_table
from benchmarks.quanvolution.images import load, random_filters
from ketflow.quanvolution.pooling import DEFAULT_GRID, pool
from tools.kafka.broker import Broker
from tools.kafka.harness import KETFLOW, Instance, Topics

SCORED = 2000


def accuracy(feed: list, servers: str, labels: np.ndarray, folder: Path) -> tuple[float, list[int]]:
    """Run the command that feeds a new application, then its service. Also return the order."""
    application = f"quanvolution-{uuid.uuid4().hex[:8]}"
    flags = ["--bootstrap-servers", servers, "--application-id", application]
    subprocess.run([*KETFLOW, *map(str, feed), *flags], check=True, stderr=subprocess.DEVNULL)
    with Instance(flags, folder):
        predictions = Topics(servers).read_json(f"{application}-predictions", len(labels))
    order = [int(str(each["id"]).rpartition(":")[2]) for each in predictions]
    assert sorted(order) == list(range(len(labels)))
    right = np.array([each["prediction"] for each in predictions]) == labels[order]
    return 100 * right[-SCORED:].mean(), order


def scores(data: Path, seed: int, servers: str, folder: Path) -> dict[str, float]:
    digits = load(data, "mnist_5k")
    images, labels = digits["images"], digits["labels"]
    sidecar = ["quanvolve", data / "mnist_5k.npz", "--out", "kafka", "--shuffle", "--seed", seed]
    found = {}
    found["Quanvolution, pooled"], order = accuracy(sidecar, servers, labels, folder)
    pixels = images / np.float32(255)
    baselines = {
        "Random classical filters, pooled": pool(random_filters(images, 3, seed), DEFAULT_GRID),
        "Raw pixels": pixels,
        "Raw pixels, pooled": pool(pixels, DEFAULT_GRID),
    }
    for name, features in baselines.items():
        rows = pl.DataFrame(features[order].reshape(len(order), -1), orient="row")
        rows.with_columns(id=np.array(order), label=labels[order]).write_parquet(
            path := folder / "rows.parquet"
        )
        found[name], _ = accuracy(["send", path], servers, labels, folder)
    return found


def main() -> None:
    parser = argument_parser(__doc__, needs_data=True)
    parser.add_argument("--bootstrap-servers", help="a broker to use instead of starting one")
    arguments = parser.parse_args()
    seeds = range(1 if arguments.quick else 3)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = arguments.bootstrap_servers
        servers = servers or stack.enter_context(Broker(folder / "kafka")).bootstrap_servers
        runs = [scores(arguments.data, seed, servers, folder) for seed in seeds]
    rows = ([name, *(run[name] for run in runs)] for name in runs[0])
    print_table(["Accuracy, %", *(f"Seed {seed}" for seed in seeds)], rows)


if __name__ == "__main__":
    main()
