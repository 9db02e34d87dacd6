"""The *inflation*: how much more a channel's sum varies than it would if rows were independent.

Real streams are autocorrelated, at any range. So the inflation is estimated from neighbouring
rows, then from batches of rows, then from whole windows, and each estimate corrects the last.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.drift.channels import pick
from ketflow.saved.container import require

ROW_SQUARES, ROW_STEPS, BATCH_SQUARES, BATCH_STEPS, WINDOW_SQUARES, WINDOW_PAIRS, WINDOWS = range(7)
N_SUMS = 7

_BATCHES = 16
_MEMORY_WINDOWS = 60
_LONGEST_HOLD = 10
_YOUTH_WINDOWS = 3.0
_DOUBT = 2.8
_OVERSHOOT = 1.5
_SEASONED_WINDOWS = 20.0
_REPEAT_WINDOWS = 4
_AUTOCORRELATED = 4.0


@dataclass
class Noise:
    """Sums over residuals, (sums, channels). They outlast alarms.

    While a channel looks as if it were drifting its sums are `held`, so that a change does not
    pass for noise and hide itself. They are `settled` if it calms down.
    """

    settled: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    held: Doubles = field(default_factory=lambda: np.zeros((N_SUMS, 0)))
    last_totals: Doubles = field(default_factory=lambda: np.zeros(0))
    caution: Doubles = field(default_factory=lambda: np.zeros(0))
    """The logarithm of a factor on the inflation, which doubtful alarms raise and time lowers."""
    wary_for: Doubles = field(default_factory=lambda: np.zeros(0))
    """For how many more windows an alarm would count as a repeat."""

    def __post_init__(self) -> None:
        channels = (self.last_totals.size,)
        require(
            self.last_totals.shape == self.caution.shape == self.wary_for.shape == channels
            and self.settled.shape == self.held.shape == (N_SUMS, *channels),
            "a drift noise estimate is out of shape",
        )

    @staticmethod
    def blank(n_channels: int) -> "Noise":
        return Noise().rearranged(np.full(n_channels, -1))

    def inflation(self, typical: float = 1.0) -> Doubles:
        """Per channel, at least 1, and at least what it borrows from a `typical` inflation."""
        inflation = np.exp(self.caution)
        _estimate(self.settled, self.held, typical, inflation)
        return inflation

    def hold(self, distances: Floats, groups: Ints, centres: Doubles) -> None:
        """Add a window, whose residuals are its distances less their class's centres."""
        _add_sums(distances, groups, centres, self.held, self.last_totals)
        self.caution *= 1 - 1 / _MEMORY_WINDOWS
        self.wary_for -= 1

    def settle(self, calm: Bools) -> None:
        _settle(self.settled, self.held, calm)

    def note_alarm(self, ringing: Bools, inflation: Doubles) -> None:
        """What rings again at once, or was hard to judge, may be noisier than was thought."""
        doubts = 2 * (self.wary_for >= 0) + (inflation > _AUTOCORRELATED)
        self.caution = np.minimum(self.caution + math.log(2) * doubts * ringing, 10.0)
        self.wary_for[ringing] = _REPEAT_WINDOWS
        self.settle(~ringing)
        self.discard_held()

    def discard_held(self) -> None:
        self.held[:] = self.last_totals[:] = 0.0

    def rearranged(self, channels: Ints) -> "Noise":
        arrays = (self.settled, self.held, self.last_totals, self.caution, self.wary_for)
        return Noise(*(pick(array, channels) for array in arrays))


@kernel
def pool(inflation: Doubles, n_windows: int, stillness: Doubles, starts: Ints) -> float:
    """Let estimates warn each other, in place, and return the typical column's inflation.

    A slow wander can hide from one channel for a while, but seldom from a whole stream.
    """
    logs = count = 0.0
    for column in range(len(starts) - 1):
        first, end = starts[column] + 1, starts[column + 1]
        largest = 1.0
        for channel in range(first, end):
            largest = max(largest, inflation[channel])
        for channel in range(first, end):
            inflation[channel] = largest
        if stillness[first] < 0.5:
            logs += math.log(min(largest, 1000.0))
            count += 1
    typical = math.exp(logs / max(count, 1))
    for column in range(len(starts) - 1):
        first, end = starts[column] + 1, starts[column + 1]
        own = inflation[first]
        # A column that shows no autocorrelation of its own borrows little.
        floor = min(_borrowed(typical, n_windows), own**3 * (1 + 10 / (n_windows + 1)))
        for channel in range(first, end):
            inflation[channel] = max(own, floor)
    return typical


@inline
def _borrowed(typical: float, n_windows: float) -> float:
    """The least inflation to assume in such a stream, after this much history of one's own."""
    return math.pow(typical, min(1.0, 0.5 + 6 / (n_windows + 1)))


@kernel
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


@kernel
def _settle(settled: Doubles, held: Doubles, calm: Bools) -> None:
    for channel in range(len(calm)):
        if not calm[channel] and held[WINDOWS, channel] <= _LONGEST_HOLD:
            continue
        kept = _MEMORY_WINDOWS / (_MEMORY_WINDOWS + held[WINDOWS, channel])
        for index in range(N_SUMS):
            settled[index, channel] = kept * settled[index, channel] + held[index, channel]
            held[index, channel] = 0.0


@kernel
def _estimate(settled: Doubles, held: Doubles, typical: float, inflation: Doubles) -> None:
    sums = np.zeros(N_SUMS)
    for channel in range(len(inflation)):
        weight = trust(settled[WINDOWS, channel])
        for index in range(N_SUMS):
            sums[index] = settled[index, channel] + weight * held[index, channel]
        squares, batches, n_windows = sums[ROW_SQUARES], sums[BATCH_SQUARES], sums[WINDOWS]
        floor = _borrowed(typical, settled[WINDOWS, channel])
        if not squares > 0:
            inflation[channel] *= floor
            continue
        # For a first-order autoregression the inflation is (1 + rho) / (1 - rho), which equals
        # 4 squares / steps - 1.
        tiny = 1e-9 * squares
        by_row = 4 * squares / (sums[ROW_STEPS] + tiny) - 1
        by_batch = batches / squares * (4 * batches / (sums[BATCH_STEPS] + tiny) - 1)
        rho = max(sums[WINDOW_PAIRS], 0.0) / (sums[WINDOW_SQUARES] * (1 + 4 / n_windows) + tiny)
        by_window = sums[WINDOW_SQUARES] / squares * (1 + rho) / max(1 - rho, 0.01)
        finer = _step_up(max(by_row, 1.0), by_batch, _BATCHES * n_windows)
        # A daily cycle is smooth from row to row, yet averages out over a window.
        ceiling = 2 * max(by_window, 1.0) * (1 + (_SEASONED_WINDOWS / n_windows) ** 2)
        inflation[channel] *= max(floor, min(_step_up(finer, by_window, n_windows), ceiling))


@inline
def _step_up(finer: float, coarser: float, n_samples: float) -> float:
    """Believe the part of a rise that its sampling error cannot explain.

    An estimate that still rises from one scale to the next has further to go, so overshoot it.
    """
    ratio = coarser / finer / (1 + _DOUBT / math.sqrt(n_samples))
    return finer * math.pow(ratio, _OVERSHOOT) if ratio > 1 else finer


@inline
def trust(n_windows: float) -> float:
    """The weight of a suspicious window. With little history, it is more likely just noise."""
    return min(1.0, _YOUTH_WINDOWS**2 / (n_windows * n_windows + 1e-9))
