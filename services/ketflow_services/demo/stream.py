"""Image segments from a camera whose colour channels get mixed up now and then.

The data is UCI's Statlog (Image Segmentation), which River bundles: 2,310 patches of outdoor
photographs, in seven classes. The drift is ours.
"""

import math
import random
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from ketflow_services.classifier.events import Event

DRIFT = "the camera's colour channels rotate (red to green to blue)"

_CHANNELS = (
    ("rawred-mean", "rawgreen-mean", "rawblue-mean"),
    ("exred-mean", "exgreen-mean", "exblue-mean"),
)
_TICK_SECONDS = 0.1
_UNPACED_EVENTS = 200


class DriftingStream:
    """Eras of shuffled passes over the segments. Each era turns the colours one step further.

    The demo proper has two eras of one pass each, so no event repeats an earlier one.
    """

    def __init__(self, seed: int, *, endless: bool = False, passes: int = 1) -> None:
        from river.datasets import ImageSegments

        self._segments: list[Any] = list(ImageSegments())
        self._seed, self._passes = seed, passes
        self.era_length = passes * len(self._segments)
        self.length = None if endless else 2 * self.era_length

    def __iter__(self) -> Iterator[Event]:
        return islice(self._events(), self.length)

    def _events(self) -> Iterator[Event]:
        shuffler, ids = random.Random(self._seed), count()
        for era in count():
            segments = [(_rotated(features, era), label) for features, label in self._segments]
            for _ in range(self._passes):
                shuffler.shuffle(segments)
                for features, label in segments:
                    yield Event(f"segment-{next(ids)}", features, label)


def paced(events: Iterator[Event], rate: float) -> Iterator[list[Event]]:
    """Batches at `rate` events a second, or at once for 0. A slow reader gets no burst later."""
    size = min(math.ceil(rate * _TICK_SECONDS), 10_000) or _UNPACED_EVENTS
    due = time.monotonic()
    while batch := list(islice(events, size)):
        yield batch
        if rate:
            now = time.monotonic()
            due = max(due + len(batch) / rate, now)
            time.sleep(due - now)


def _rotated(features: dict[str, float], steps: int) -> dict[str, float]:
    """What the features would have been, had each channel been read as the next one."""
    rotated, steps = dict(features), steps % 3
    if steps:
        for names in _CHANNELS:
            rotated |= {names[(at + steps) % 3]: features[name] for at, name in enumerate(names)}
        # Hue is an angle, with red at 0 and green a third of a turn further.
        hue = math.remainder(features["hue-mean"] + steps * math.tau / 3, math.tau)
        rotated["hue-mean"] = round(hue, 7)
    return rotated
