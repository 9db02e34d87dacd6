"""What quantization costs in error and saves in circuit runs, for a set of images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ketflow.errors import InputError
from ketflow.quanvolution.axes import Channels, as_stack
from ketflow.quanvolution.memo import MAX_MEMO_MB, MemoTable
from ketflow.quanvolution.patches import Packing, Patches
from ketflow.quanvolution.pixels import dequantize, intensities, quantize
from ketflow.quanvolution.spec import BankSpec

DEFAULT_LEVELS = (2, 3, 5, 10, 15, 20, 30, 50, 100, 256)
DEFAULT_TOLERANCE = 0.002

_BATCH = 1 << 18


@dataclass(frozen=True)
class Tradeoff:
    """`relative_error` is the mean squared error over the variance of the pixels."""

    levels: int
    mean_squared_error: float
    relative_error: float
    patches: int
    distinct_patches: int

    @property
    def savings(self) -> float:
        """The share of circuit runs that memoization saves."""
        return 1 - self.distinct_patches / self.patches


def measure_quantization(
    images: ArrayLike,
    levels: Iterable[int] = DEFAULT_LEVELS,
    kernel_size: int = 3,
    max_value: float | None = None,
    channels: Channels | None = None,
) -> list[Tradeoff]:
    """The error and the savings at each number of levels, over unpadded patches.

    >>> stripes = np.tile(np.uint8([0, 255]), (10, 6, 3))
    >>> [(row.patches, row.distinct_patches) for row in measure_quantization(stripes, [2])]
    [(160, 2)]
    """
    stack = as_stack(images, channels)
    if not len(stack):
        raise InputError("there are no images to measure")
    values = intensities(np.moveaxis(stack, 3, 1).reshape(-1, *stack.shape[1:3]), max_value)
    variance = float(values.var(dtype=np.float64))
    tradeoffs = []
    for count in sorted(set(levels)):
        spec = BankSpec(kernel_size=kernel_size, levels=count, padding="valid")
        codes = quantize(values, count)
        error = float(np.square(dequantize(codes, count) - values).mean(dtype=np.float64))
        patches = Patches(codes, spec)
        relative = error / variance if variance else 0.0
        distinct = _count_distinct(patches, Packing.of(spec).n_words)
        tradeoffs.append(Tradeoff(count, error, relative, len(patches), distinct))
    return tradeoffs


def suggest_levels(tradeoffs: Sequence[Tradeoff], tolerance: float = DEFAULT_TOLERANCE) -> int:
    """The fewest levels whose relative error is within `tolerance`; failing that, the most."""
    close = [row.levels for row in tradeoffs if row.relative_error <= tolerance]
    return min(close) if close else max(row.levels for row in tradeoffs)


def _count_distinct(patches: Patches, n_words: int) -> int:
    megabytes = MemoTable.megabytes_for(len(patches), n_words, n_values=0)
    if megabytes > MAX_MEMO_MB:
        raise InputError(f"{len(patches):,} patches are too many to count; measure a sample")
    table = MemoTable("", n_words, 0, megabytes)
    for start in range(0, len(patches), _BATCH):
        # The table has room for every patch, so it never evicts one.
        table.look_up(patches.keys(start, start + _BATCH), lambda keys, values: None)
    return len(table)
