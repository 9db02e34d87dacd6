"""Time and peak memory of `ketflow quanvolve`, at a usual size and ten times that.

Goal: 70,000 images of 28x28 in under 1 GB. The images are mnist_5k's, shifted by up to two pixels
and dimmed by up to a fifth, so that no copy is answered whole from the memo table. Memory is the
sum of the resident sets of the command and its workers, which counts shared pages twice.
"""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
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
    """Wall seconds, CPU seconds and peak megabytes."""
    start, before, peak = time.monotonic(), psutil.Process().cpu_times(), 0
    job = psutil.Popen([*KETFLOW, "quanvolve", source, "--out", out], stderr=subprocess.DEVNULL)
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [job, *job.children()]))
        time.sleep(0.05)
    if job.returncode:
        raise SystemExit(f"ketflow quanvolve {source} failed")
    after = psutil.Process().cpu_times()
    spent = after.children_user + after.children_system
    return [
        time.monotonic() - start,
        spent - before.children_user - before.children_system,
        peak / 1e6,
    ]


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
    arguments = argument_parser(__doc__).parse_args()
    digits = load(arguments.data, "mnist_5k")["images"]
    header = ["Images", "In", "Out", "Wall seconds", "CPU seconds", "Peak MB"]
    print_table(header, rows(digits, [7000] if arguments.quick else [7000, 70_000]))


if __name__ == "__main__":
    main()
