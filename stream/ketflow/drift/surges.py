"""Finds a value that has become much more common, with a CUSUM for each value."""

import math

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints, ShortInts
from ketflow.compiled.jit import kernel
from ketflow.drift.inflation import MEMORY_WINDOWS, suspect_weight
from ketflow.drift.page_hinkley import TOLERANCE
from ketflow.drift.watched import COLUMN

# Per column: its rows since the last alarm, its windows, and the logarithm of the widening below.
ROWS, WINDOWS, LOG_SWING = range(3)

CLASS_BINS = 16
_DECAY = 1 - 1 / MEMORY_WINDOWS
_DECAYS = _DECAY ** np.arange(10 * MEMORY_WINDOWS)
# A value may swing up to this many times its mean count. A surge is twice that count, and a share
# of the rows more. Each alarm widens the swing of that column, for a few hundred windows.
_SWING = 2.0
_SWING_DECAY = 1 - 1 / (4 * MEMORY_WINDOWS)
_SURGE_SHARE = 0.0125
_LEAST_SHARE = 0.001
_SURGE_WINDOWS = 2.5
_SUSPECT = 1.2
_LEAST_WEIGHT = 0.05


@kernel
def mix_factor(groups: Ints, class_rows: Doubles) -> float:
    """The most that a change in the classes' shares can have raised any value's share by."""
    now, total, factor = np.zeros(CLASS_BINS), class_rows.sum(), 1.0
    for group in groups:
        now[group % CLASS_BINS] += 1
    for at in range(CLASS_BINS):
        usual = (class_rows[at] + 1) / (total + 1) * len(groups)
        factor = max(factor, (now[at] - 2 * math.sqrt(now[at])) / usual)
        class_rows[at] = _DECAY * class_rows[at] + now[at]
    return factor


@kernel
def follow_values(
    tokens: Ints,
    slots: Ints,
    firsts: Ints,
    in_window: ShortInts,
    values: tuple[ShortInts, Floats, Floats],
    places: Ints,
    n_rows: Ints,
    inflation: Doubles,
    history: Doubles,
    class_factor: float,
    window: int,
    threshold: float,
) -> Doubles:
    """Test and count each value of the window. Return each column's highest statistic.

    `places` has each watched column's place in `n_rows`, `inflation` and `history`.
    """
    last_seen, counts, statistics = values
    peaks = np.zeros(len(n_rows))
    for token in firsts:
        slot, column = slots[token], places[tokens[token, COLUMN]]
        seen, gap, size = in_window[slot], window - last_seen[slot], n_rows[column]
        count = counts[slot] * _DECAYS[np.uint64(min(gap, len(_DECAYS)) - 1)]
        statistic = float(statistics[slot])
        weight, share = 1.0, size / (history[ROWS, column] + 1e-9)
        if statistic > 0 or seen > 1 + _SWING * count * share:
            # Page's test for a Poisson count, against an upper bound on its usual mean.
            swing = _SWING * math.exp(history[LOG_SWING, column])
            usual = max((swing * count + 2 * math.sqrt(count) + 3) * share, _LEAST_SHARE * size)
            usual *= class_factor
            excess = usual + _SURGE_SHARE * size
            rise = (seen * math.log1p(excess / usual) - excess) / inflation[column]
            statistic = max(statistic - (gap - 1) * excess / (2 * TOLERANCE), 0.0)
            # No one window decides, since a burst of one value is no drift.
            statistic = max(
                statistic + min(rise / (2 * TOLERANCE), threshold / _SURGE_WINDOWS), 0.0
            )
            statistic *= inflation[column] < np.inf
            peaks[column] = max(peaks[column], statistic)
            # A suspect count is held back, but one that is only high by chance must be learned.
            if class_factor < _SWING:
                weight = max(
                    suspect_weight(1 / share), min(1.0, _SUSPECT - statistic), _LEAST_WEIGHT
                )
        counts[slot] = _DECAY * count + weight * seen + (1 - weight) * count * share
        last_seen[slot], statistics[slot] = window, statistic
    for column in range(len(n_rows)):
        history[ROWS, column] = _DECAY * history[ROWS, column] + n_rows[column]
        history[LOG_SWING, column] *= _SWING_DECAY
        history[WINDOWS, column] += n_rows[column] > 0
    return peaks
