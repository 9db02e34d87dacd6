"""Time and peak memory of `ketflow quanvolve`, at a usual size and ten times that.

Goal: 70,000 images of 28x28 in under 1 GB. The images are mnist_5k's, shifted by up to two pixels
and dimmed by up to a fifth, so that no copy is answered whole from the memo table.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import argument_parser, print_table
from benchmarks.quanvolution.images import load
from tools.kafka.harness import KETFLOW


def varied(digits: np.ndarray, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    copies = [
        (np.roll(digits, rng.integers(-2, 3, 2), (1, 2)) * rng.uniform(0.8, 1)).astype(np.uint8)
        for _ in range(-(-count // len(digits)))
    ]
    return np.concatenate(copies)[:count]


def measure(source: Path, out: Path) -> list[float]:
    """Wall seconds, CPU seconds and the peak resident set in megabytes, as Linux counts it."""
    start = time.monotonic()
    job = subprocess.Popen([*KETFLOW, "quanvolve", source, "--out", out], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"ketflow quanvolve {source} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return [time.monotonic() - start, cpu, usage.ru_maxrss * 1024 / 1e6]


def rows(digits: np.ndarray, counts: list[int]):
    for count in counts:
        images = varied(digits, count)
        for kind, suffix in [("npy", "npz"), ("npy", "zarr"), ("npy", "parquet"), ("PNG", "npz")]:
            with tempfile.TemporaryDirectory() as scratch:
                source = Path(scratch, f"images.{kind}")
                if kind == "npy":
                    np.save(source, images)
                else:
                    source.mkdir()
                    for index, image in enumerate(images):
                        Image.fromarray(image).save(source / f"{index}.png")
                yield [f"{count:,}", kind, suffix, *measure(source, Path(scratch, f"out.{suffix}"))]


def main() -> None:
    arguments = argument_parser(__doc__, needs_data=True).parse_args()
    digits = load(arguments.data, "mnist_5k")["images"]
    header = ["Images", "In", "Out", "Wall seconds", "CPU seconds", "Peak MB"]
    print_table(header, rows(digits, [7000] if arguments.quick else [7000, 70_000]))


if __name__ == "__main__":
    main()
