"""Seeded images, and features worked out the slow way with Qiskit."""

import numpy as np
from PIL import Image
from qiskit.quantum_info import Statevector

from ketflow_services.quanvolution.sidecar import Sidecar
from ketflow_services.settings import Settings


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def bars(count, side=12, seed=0):
    """Images of one bar on black, and labels that say whether it lies or stands."""
    rng = np.random.default_rng(seed)
    images, labels = np.zeros((count, side, side), np.uint8), rng.integers(2, size=count)
    for image, stands in zip(images, labels, strict=True):
        (image.T if stands else image)[rng.integers(side)] = rng.integers(128, 256, side)
    return images, labels


def write_folder(folder, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{index:03}.png")
    return folder


def qiskit_state(layer, index, patch):
    return Statevector(layer.to_qiskit(index).assign_parameters(np.ravel(patch).astype(float)))


def chances_of_one(state):
    return np.array([state.probabilities([qubit])[1] for qubit in range(state.num_qubits)])


def run_sidecar(images, out, report=lambda step: None, force=False, **settings):
    """Run a job in this process. Return its progress and, for a .npz, its arrays."""
    settings = Settings(**{"workers": 1} | settings, given=frozenset(settings))
    progress = Sidecar(images, out, settings, force).run(report)
    if out.suffix != ".npz" or not out.exists():
        return progress, None
    with np.load(out) as arrays:
        return progress, dict(arrays)
