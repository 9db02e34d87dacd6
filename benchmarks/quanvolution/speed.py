"""Time per patch and filter, against stock simulators, on one thread.

Goals: without memoization, 100x the fastest compiled simulator; through `transform` with defaults,
200x on mnist_5k and 500x on MiraBest; and memoization at most 20% slower on noise.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from qiskit import qasm3
from qiskit.circuit.library import zz_feature_map
from threadpoolctl import threadpool_limits

from benchmarks.common import argument_parser, cpu_seconds, print_table
from benchmarks.quanvolution.images import load
from benchmarks.quanvolution.peers import PEERS
from ketflow import Quanvolution
from ketflow.quanvolution.decoding import compile_angles
from ketflow.quanvolution.online import QuanvolutionFeatures
from ketflow_services.quanvolution.sidecar import Sidecar
from ketflow_services.settings import Settings


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def microseconds(images: np.ndarray, repeats: int, **parameters) -> float:
    """Per patch and filter. Every call has a new layer, so its memo table starts empty."""
    seconds = cpu_seconds(lambda: Quanvolution(**parameters).transform(images), repeats)
    return 1e6 * seconds / images.size / parameters.get("n_filters", 8)


def peer_microseconds(prepare, count: int, repeats: int, **parameters) -> float:
    """Peers are handed ready angles, and must agree with ketflow. Compiling is not timed."""
    layer = Quanvolution(padding="valid", **parameters)
    size, filters = layer.filter_bank.spec.kernel_size, layer.filter_bank.filters
    patches = noise(count, size, size)
    pixels = np.ascontiguousarray(layer.quantize(patches).reshape(count, -1).T)
    angles = [np.ascontiguousarray(compile_angles(each).of(pixels)) for each in filters]
    jobs = [partial(prepare(each), own) for each, own in zip(filters, angles, strict=True)]
    expected = layer.transform(patches[..., None])[:, :, 0, 0].T
    np.testing.assert_allclose([job() for job in jobs], expected, atol=2e-5)
    return 1e6 * cpu_seconds(lambda: [job() for job in jobs], repeats) / count / len(jobs)


def against_peers(data, repeats: int) -> None:
    times = {
        name: min(peer_microseconds(prepare, count, repeats) for count in counts)
        for name, (prepare, counts) in PEERS.items()
    }
    fastest = min(times.values())
    times["ketflow, memoization off, noise"] = microseconds(
        noise(1000, 28, 28), repeats, memoize=False
    )
    for name in ("mnist_5k", "mirabest_30", "breastmnist") if data else ():
        times[f"ketflow, defaults, {name}"] = microseconds(load(data, name)["images"], repeats)
    rows = ([name, f"{time:.3g}", fastest / time] for name, time in times.items())
    print_table(["k = 3, 4 qubits", "µs per patch and filter", "Times the fastest peer"], rows)


def sidecar_microseconds(images: np.ndarray, circuits: list, repeats: int) -> float:
    """From a .npy and OpenQASM files to pooled rows in Parquet, on one worker."""
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name, "images.npy"), Path(name, "rows.parquet")
        np.save(source, images)
        paths = [f"{name}/{index}.qasm" for index in range(len(circuits))]
        for path, circuit in zip(paths, circuits, strict=True):
            Path(path).write_text(qasm3.dumps(circuit))
        settings = Settings(circuit=paths, workers=1, memo_mb=0)
        seconds = cpu_seconds(lambda: Sidecar(source, out, settings).run(lambda _: None), repeats)
    return 1e6 * seconds / images.size / len(circuits)


def own_circuits(repeats: int) -> None:
    def row(n_qubits: int, n_images: int, counts: tuple[int, ...]) -> list:
        circuit, images = zz_feature_map(n_qubits), noise(n_images, 28, 28)
        peer = min(
            peer_microseconds(PEERS[name][0], count, repeats, circuits=[circuit])
            for name in ("PennyLane, JAX", "TensorCircuit-NG, JAX")
            for count in counts
        )
        library = microseconds(images, repeats, circuits=[circuit] * 8, memoize=False)
        sidecar = sidecar_microseconds(images, [circuit] * 8, repeats)
        times = (f"{time:.3g}" for time in (peer, library, sidecar))
        return [f"`zz_feature_map({n_qubits})`", *times, peer / library, peer / sidecar]

    header = ["µs per patch and filter", "Faster JAX peer", "Library", "Sidecar"]
    rows = (row(*case) for case in [(4, 2000, (2000, 8000)), (9, 100, (100, 500))])
    print_table([*header, "Library's lead", "Sidecar's lead"], rows)


def memo_overhead(repeats: int, counts: list[int]) -> None:
    def row(name: str, parameters: dict) -> list:
        ratios = []
        for count in counts:
            time = partial(microseconds, noise(count, 28, 28), 1, **parameters)
            # In turns, so that a change in the machine's load falls on both.
            on, off = np.min([(time(), time(memoize=False)) for _ in range(repeats)], axis=0)
            ratios.append(f"{on / off:.2f}")
        return [name, *ratios]

    cases = {
        "Defaults": {},
        "k = 2": {"kernel_size": 2},
        "No quantization": {"levels": None},
        "One filter": {"n_filters": 1},
    }
    header = ["Time with memoization over time without", *(f"{n:,} noise images" for n in counts)]
    print_table(header, (row(*case) for case in cases.items()))


def other_circuits(repeats: int) -> None:
    cases = {
        "Rotational, 4 qubits": (200, {"encoding": "rotational", "kernel_size": 2}),
        "Rotational, 9 qubits": (20, {"encoding": "rotational"}),
        "Rotational, 16 qubits": (1, {"encoding": "rotational", "kernel_size": 4}),
        "Higher order, 9 qubits": (20, {"encoding": "higher_order"}),
        "Integrated, k = 5, 8 qubits": (10, {"kernel_size": 5, "n_qubits": 8}),
        "Integrated, 1,000 shots": (20, {"shots": 1000}),
    }
    rows = (
        [name, f"{microseconds(noise(count, 28, 28), repeats, memoize=False, **options):.3g}"]
        for name, (count, options) in cases.items()
    )
    print_table(["Memoization off", "µs per patch and filter"], rows)


def one_at_a_time(repeats: int) -> None:
    images, layer = noise(200, 28, 28), Quanvolution(memoize=False)
    step = QuanvolutionFeatures(Quanvolution(pool=7, memoize=False))
    jobs = {
        "`transform`, all at once": lambda: layer.transform(images),
        "`transform`, one image a call": lambda: [layer.transform(i[None]) for i in images],
        "River's `transform_one`": lambda: [step.transform_one({"image": i}) for i in images],
    }
    rows = ([name, 1e6 * cpu_seconds(job, repeats) / len(images)] for name, job in jobs.items())
    print_table(["Memoization off", "µs per 28x28 image"], rows)


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    repeats = 1 if arguments.quick else 3
    with threadpool_limits(1):
        against_peers(arguments.data, repeats)
        own_circuits(repeats)
        memo_overhead(repeats, [10, 200] if arguments.quick else [10, 200, 2000])
        other_circuits(repeats)
        one_at_a_time(repeats)


if __name__ == "__main__":
    main()
