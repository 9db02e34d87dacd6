"""Feature maps averaged over a coarse grid, and the names of the resulting columns."""

import itertools

import numpy as np

from ketflow.arrays import Floats
from ketflow.compiled.jit import kernel

DEFAULT_GRID = 7
"""Cells a side, where features must be one short row per image."""


def pool(maps: Floats, grid: int) -> Floats:
    """Average (..., height, width) maps over grid x grid cells, as adaptive pooling does.

    >>> pool(np.arange(16, dtype=np.float32).reshape(4, 4), 2)
    array([[ 2.5,  4.5],
           [10.5, 12.5]], dtype=float32)
    """
    pooled = np.empty((*maps.shape[:-2], grid, grid), np.float32)
    _average_cells(maps.reshape(-1, *maps.shape[-2:]), pooled.reshape(-1, grid, grid))
    return pooled


def feature_names(fingerprint: str, shape: tuple[int, ...]) -> list[str]:
    """Names for flattened (maps, rows, columns) features. No two banks share a name.

    >>> feature_names("3fa9c1d07b52", (2, 1, 1))
    ['q3fa9c1d0_m0_r0_c0', 'q3fa9c1d0_m1_r0_c0']
    """
    return [
        f"q{fingerprint[:8]}_m{index}_r{row}_c{column}"
        for index, row, column in itertools.product(*map(range, shape))
    ]


@kernel
def _average_cells(maps: Floats, pooled: Floats) -> None:
    # Not a matrix product: its order of addition, and so its last bit, varies with the batch.
    _, height, width = maps.shape
    grid = pooled.shape[1]
    cells = np.arange(grid)
    tops, bottoms = cells * height // grid, -(-(cells + 1) * height // grid)
    lefts, rights = cells * width // grid, -(-(cells + 1) * width // grid)
    sums = np.empty(width)
    for index in range(len(maps)):
        for row in range(grid):
            sums[:] = 0
            for y in range(tops[row], bottoms[row]):
                line = maps[index, y]
                for x in range(width):
                    sums[x] += line[x]
            for column in range(grid):
                total = 0.0
                for x in range(lefts[column], rights[column]):
                    total += sums[x]
                area = (bottoms[row] - tops[row]) * (rights[column] - lefts[column])
                pooled[index, row, column] = total / area
