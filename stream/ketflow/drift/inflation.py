"""Variance inflation: how much more a channel's sum varies than it would with independent rows.

The effective sample size is the number of rows divided by the inflation. Real streams are
autocorrelated at any range, so it is estimated at three scales: from neighbouring rows, from the
sums of batches of rows, and from the sums of whole windows. Each estimate corrects the last.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.drift.channels import pick
from ketflow.saved.container import require

# Sums of residuals: their squares, their squared steps, and the products of neighbouring pairs.
ROW_SQUARES, ROW_STEPS, BATCH_SQUARES, BATCH_STEPS, WINDOW_SQUARES, WINDOW_PAIRS, WINDOWS = range(7)
N_SUMS = 7
MEMORY_WINDOWS = 60

_BATCHES = 16
_WARM_UP_WINDOWS = 3.0
_SAMPLING_ERROR = 2.8
_EXTRAPOLATION = 1.5
_CEILING_WINDOWS = 20.0


@dataclass
class VarianceInflation:
    """The sums are (sums, channels).

    While a channel looks as if it were drifting its windows are `pending`, so that a change does
    not count as noise and go unseen. They are `accepted` if it turns out not to drift.
    """

    accepted: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    pending: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    last_totals: Doubles = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        fits = self.accepted.shape == self.pending.shape == (N_SUMS, *self.last_totals.shape)
        require(fits, "a variance inflation is out of shape")

    def estimate(self, typical: float = 1.0) -> Doubles:
        """Per channel: at least 1, and at least what it borrows from a `typical` inflation."""
        return estimate(self.accepted, self.pending, typical)

    def add(self, distances: Floats, groups: Ints, centres: Doubles) -> None:
        """Add a pending window, whose residuals are its distances less their class's centres."""
        add_sums(distances, groups, centres, self.pending, self.last_totals)

    def accept(self, channels: Bools) -> None:
        accept(self.accepted, self.pending, channels)

    def discard_pending(self) -> None:
        self.pending[:] = self.last_totals[:] = 0.0

    def forget(self, channels: Bools) -> None:
        self.accepted[:, channels] = self.pending[:, channels] = self.last_totals[channels] = 0.0

    def rearranged(self, channels: Ints) -> "VarianceInflation":
        arrays = self.accepted, self.pending, self.last_totals
        return VarianceInflation(*(pick(array, channels) for array in arrays))


@kernel
def pool(inflation: Doubles, counted: Bools, n_windows: int) -> float:
    """Raise each column's inflation toward that of the typical `counted` one, and return that.

    A slow wander can hide from one column's estimate for a while, but seldom from a whole stream's.
    """
    logs = count = 0.0
    for column in range(len(inflation)):
        logs += counted[column] * math.log(min(inflation[column], 1000.0))
        count += counted[column]
    typical = math.exp(logs / max(count, 1))
    borrowed = _borrowed(typical, n_windows)
    for column, own in enumerate(inflation):
        # A column that shows no autocorrelation of its own borrows little.
        inflation[column] = max(own, min(borrowed, own**3 * (1 + 10 / (n_windows + 1))))
    return typical


@inline
def suspect_weight(n_windows: float) -> float:
    """What a window that looks like drift counts for. After few windows it is likely just noise."""
    return min(1.0, _WARM_UP_WINDOWS**2 / (n_windows * n_windows + 1e-9))


@inline
def _borrowed(typical: float, n_windows: float) -> float:
    """The least inflation to assume in such a stream, after this many windows of one's own."""
    return 1.0 if typical == 1 else math.pow(typical, min(1.0, 0.5 + 6 / (n_windows + 1)))


@kernel
def add_sums(
    distances: Floats, groups: Ints, centres: Doubles, sums: Doubles, last_totals: Doubles
) -> Doubles:
    """Returns each channel's squared steps from row to row."""
    n_rows, n_channels = distances.shape
    work = np.zeros((5, n_channels))
    last, batch, last_batch, totals = work[0], work[1], work[2], work[3]
    squares, steps = work[4], np.zeros(n_channels)
    for index in range(_BATCHES):
        for row in range(index * n_rows // _BATCHES, (index + 1) * n_rows // _BATCHES):
            cells, centre, weight = distances[row], centres[groups[row]], 1.0 if row else 0.0
            for channel in range(n_channels):
                residual = cells[channel] - centre[channel]
                residual = residual if abs(residual) > 1e-9 else 0.0  # a missing cell is 0 too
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
    return steps


@kernel
def accept(accepted: Doubles, pending: Doubles, channels: Bools) -> None:
    for channel in range(len(channels)):
        if channels[channel]:
            kept = MEMORY_WINDOWS / (MEMORY_WINDOWS + pending[WINDOWS, channel])
            for index in range(N_SUMS):
                accepted[index, channel] = kept * accepted[index, channel] + pending[index, channel]
                pending[index, channel] = 0.0


@kernel
def estimate(accepted: Doubles, pending: Doubles, typical: float) -> Doubles:
    sums, inflation = np.zeros(N_SUMS), np.empty(accepted.shape[1])
    for channel in range(len(inflation)):
        weight = suspect_weight(accepted[WINDOWS, channel])
        for index in range(N_SUMS):
            sums[index] = accepted[index, channel] + weight * pending[index, channel]
        squares, batches, n_windows = sums[ROW_SQUARES], sums[BATCH_SQUARES], sums[WINDOWS]
        inflation[channel] = floor = _borrowed(typical, accepted[WINDOWS, channel])
        if not squares > 0:
            continue
        # For a first-order autoregression the inflation is (1 + rho) / (1 - rho), which equals
        # 4 squares / steps - 1.
        tiny = 1e-9 * squares
        by_row = 4 * squares / (sums[ROW_STEPS] + tiny) - 1
        by_batch = batches / squares * (4 * batches / (sums[BATCH_STEPS] + tiny) - 1)
        rho = max(sums[WINDOW_PAIRS], 0.0) / (sums[WINDOW_SQUARES] * (1 + 4 / n_windows) + tiny)
        by_window = sums[WINDOW_SQUARES] / squares * (1 + rho) / max(1 - rho, 0.01)
        finer = _corrected(max(by_row, 1.0), by_batch, _BATCHES * n_windows)
        # A daily cycle is smooth from row to row, yet averages out over a window.
        ceiling = 2 * max(by_window, 1.0) * (1 + (_CEILING_WINDOWS / n_windows) ** 2)
        inflation[channel] = max(floor, min(_corrected(finer, by_window, n_windows), ceiling))
    return inflation


@inline
def _corrected(finer: float, coarser: float, n_samples: float) -> float:
    """Take the part of a rise from one scale to the next that sampling error cannot explain.

    An estimate that still rises has not converged, so that part is extrapolated.
    """
    ratio = coarser / finer / (1 + _SAMPLING_ERROR / math.sqrt(n_samples))
    return finer * math.pow(ratio, _EXTRAPOLATION) if ratio > 1 else finer
