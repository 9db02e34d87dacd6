"""The image sets, and the classical features that quanvolution is compared with."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def load(data: Path, name: str) -> dict[str, np.ndarray]:
    with np.load(data / f"{name}.npz") as archive:
        return dict(archive)


def random_filters(images: np.ndarray, kernel_size: int, seed: int, n_filters: int = 8):
    """Fixed Gaussian convolutions and a ReLU, padded and shaped as a quanvolution is."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(0, 1 / kernel_size, (n_filters, kernel_size, kernel_size))
    margins = (kernel_size // 2, (kernel_size - 1) // 2)
    padded = np.pad(images / np.float32(255), ((0, 0), margins, margins))
    patches = sliding_window_view(padded, (kernel_size, kernel_size), axis=(1, 2))
    maps = np.einsum("nyxij,fij->nfyx", patches, weights.astype(np.float32), optimize=True)
    return np.ascontiguousarray(maps.clip(min=0))
