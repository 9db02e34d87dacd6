"""Finds the channels that have long been far calmer than their variance inflation says.

A step that raised no alarm, such as one in the first window, is taken for noise. It stays in the
baseline too, so every later window seems to confirm that noise, and would hide the next change.
"""

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift.channels import COUNT, SQUARES, TOTAL
from ketflow.drift.inflation import MEMORY_WINDOWS

# A run of windows is calm if their means differ no more than their rows explain. It has a length,
# a mean, a sum of squares, and the mean variance that its rows explain. The last figure is the
# number of windows in all.
LENGTH, _MEAN, _SQUARES, _VARIANCE, _AGE = range(5)
N_FIGURES = 5

_LEAST_WINDOWS = 6
_MOST_SPREAD = 1.5
_SLACK_WINDOWS = 7
_LEAST_EXCESS = 4.0


@kernel
def settled(
    window: Doubles,
    steps: Doubles,
    inflation: Doubles,
    parts: Ints,
    trend_share: Doubles,
    calm: Doubles,
) -> Bools:
    """Add a window to the runs. A part has settled if all of its channels are calm, and one has
    far more inflation than the rows within this window show."""
    is_calm, is_excessive = (
        np.zeros(len(trend_share), np.bool_),
        np.zeros(len(trend_share), np.bool_),
    )
    for part in parts:
        is_calm[part] = True
    for channel, part in enumerate(parts):
        count = total = squares = explained = 0.0
        for group in range(window.shape[1]):
            size, own = window[COUNT, group, channel], window[TOTAL, group, channel]
            count, total = count + size, total + own
            squares += window[SQUARES, group, channel]
            explained += own * own / max(size, 1.0)
        length = calm[LENGTH, channel]
        if count > 1:
            within = max(4 * (squares - explained) / (steps[channel] + 1e-6) - 1, 1.0)
            variance = (squares - total * total / count) * within / count**2 + 1e-9
            gap, length = total / count - calm[_MEAN, channel], length + 1
            spread = calm[_SQUARES, channel] + gap * gap * (length - 1) / length
            # A window with a step in it must not make those after it seem calm.
            usual = calm[_VARIANCE, channel] + (variance - calm[_VARIANCE, channel]) / length
            usual = min(usual, 4 * variance)
            if length == 1 or spread > _MOST_SPREAD * (length + _SLACK_WINDOWS) * usual:
                length, spread, usual = 1.0, 0.0, variance
            calm[_VARIANCE, channel] = usual
            calm[_MEAN, channel] += gap / length
            calm[LENGTH, channel], calm[_SQUARES, channel] = length, spread
            calm[_AGE, channel] += 1
            is_excessive[part] |= inflation[channel] > _LEAST_EXCESS * within
        # The longer it was seen to wander, the longer it must be calm. One that is mostly constant
        # may only be between two bursts.
        needed = min(_LEAST_WINDOWS + calm[_AGE, channel] - length, MEMORY_WINDOWS)
        is_calm[part] &= length >= (MEMORY_WINDOWS if trend_share[part] > 0.5 else needed)
    for part in range(len(is_calm)):
        is_calm[part] &= is_excessive[part]
    return is_calm
