"""How much more a channel's sum varies than it would if rows were independent.

Real streams are autocorrelated, at any range. So the inflation is estimated three times, from
rows, from batches of rows and from whole windows, and the largest stands.
"""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.storage import require

ROW_SQUARES, ROW_STEPS, BATCH_SQUARES, BATCH_STEPS, WINDOW_SQUARES, WINDOW_PAIRS, WINDOWS = range(7)
N_SUMS = 7

_BATCHES = 16
_MEMORY_WINDOWS = 60
# Windows are few, so their estimate starts from the others', with the weight of this many.
_PRIOR_WINDOWS = 4.0
_YOUTH_WINDOWS = 4.0


@dataclass
class Noise:
    """Sums over residuals, (sums, channels). They outlast alarms.

    While a channel looks as if it were drifting its sums are `held`, so that a change does not
    pass for noise and hide itself. They are `settled` if it calms down.
    """

    settled: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    held: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    last_totals: Doubles = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        shape = (N_SUMS, self.last_totals.size)
        fits = self.last_totals.ndim == 1 and self.settled.shape == self.held.shape == shape
        require(fits, "a drift noise estimate is out of shape")

    def inflation(self) -> Doubles:
        """Per channel, at least 1."""
        inflation = np.empty(len(self.last_totals))
        _estimate(self.settled, self.held, inflation)
        return inflation

    def hold(self, distances: Floats, groups: Ints, centres: Doubles) -> None:
        """Add a window, whose residuals are its distances less their class's centres."""
        _add_sums(distances, groups, centres, self.held, self.last_totals)

    def settle(self, channels: Bools) -> None:
        _settle(self.settled, self.held, channels)

    def discard_held(self) -> None:
        self.held[:] = self.last_totals[:] = 0.0


@njit(cache=True)  # type: ignore[untyped-decorator]
def _add_sums(
    distances: Floats, groups: Ints, centres: Doubles, sums: Doubles, last_totals: Doubles
) -> None:
    n_rows, n_channels = distances.shape
    work = np.zeros((6, n_channels))
    last, batch, last_batch, totals = work[0], work[1], work[2], work[3]
    squares, steps = work[4], work[5]
    for index in range(_BATCHES):
        for row in range(index * n_rows // _BATCHES, (index + 1) * n_rows // _BATCHES):
            cells, centre, weight = distances[row], centres[groups[row]], 1.0 if row else 0.0
            for channel in range(n_channels):
                residual = cells[channel] - centre[channel]
                residual = residual if abs(residual) > 1e-9 else 0.0  # a gap is 0 too
                squares[channel] += residual * residual
                steps[channel] += weight * (residual - last[channel]) ** 2
                batch[channel] += residual
                last[channel] = residual
        weight = _BATCHES / (_BATCHES - 1) if index else 0.0
        for channel in range(n_channels):
            sums[BATCH_SQUARES, channel] += batch[channel] ** 2
            sums[BATCH_STEPS, channel] += weight * (batch[channel] - last_batch[channel]) ** 2
            totals[channel] += batch[channel]
            last_batch[channel], batch[channel] = batch[channel], 0.0
    for channel in range(n_channels):
        sums[ROW_SQUARES, channel] += squares[channel]
        sums[ROW_STEPS, channel] += steps[channel]
        sums[WINDOW_SQUARES, channel] += totals[channel] ** 2
        sums[WINDOW_PAIRS, channel] += totals[channel] * last_totals[channel]
        sums[WINDOWS, channel] += squares[channel] > 0
        last_totals[channel] = totals[channel]


@njit(cache=True)  # type: ignore[untyped-decorator]
def _settle(settled: Doubles, held: Doubles, channels: Bools) -> None:
    for channel in range(len(channels)):
        if channels[channel]:
            kept = _MEMORY_WINDOWS / (_MEMORY_WINDOWS + held[WINDOWS, channel])
            for index in range(N_SUMS):
                settled[index, channel] = kept * settled[index, channel] + held[index, channel]
                held[index, channel] = 0.0


@njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _estimate(settled: Doubles, held: Doubles, inflation: Doubles) -> None:
    sums = np.zeros(N_SUMS)
    for channel in range(len(inflation)):
        # With little history, an excursion is more likely noise that had not been seen yet.
        trust = min(1.0, (_YOUTH_WINDOWS / (settled[WINDOWS, channel] + 1e-9)) ** 2)
        for index in range(N_SUMS):
            sums[index] = settled[index, channel] + trust * held[index, channel]
        squares, batches = sums[ROW_SQUARES], sums[BATCH_SQUARES]
        if squares <= 0:
            inflation[channel] = 1.0
            continue
        # For a first-order autoregression, 4 squares / steps - 1 is (1 + rho) / (1 - rho).
        tiny = 1e-9 * squares
        by_row = 4 * squares / (sums[ROW_STEPS] + tiny) - 1
        by_batch = batches / squares * (4 * batches / (sums[BATCH_STEPS] + tiny) - 1)
        finer = max(1.0, by_row, by_batch)
        prior = _PRIOR_WINDOWS / sums[WINDOWS]
        windows = sums[WINDOW_SQUARES] / squares + prior * finer
        rho = min(max(sums[WINDOW_PAIRS] / squares / (windows + prior * finer), 0.0), 0.99)
        inflation[channel] = max(finer, windows / (1 + prior) * (1 + rho) / (1 - rho))
