"""Follows accuracy across each drift alarm, to tell whether the model recovered."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

from ketflow.drift.reading import Alarm
from ketflow_services.scoring.live import WINDOW

TOLERANCE = 0.03
"""About twice the sampling error of an accuracy over one window of labels."""
KEPT_ALARMS = 200

# An alarm comes some way into its drift, so the last labels before it do not count as "before".
_DETECTION_DELAY = 400
_MEMORY = 3 * WINDOW + _DETECTION_DELAY
# A gradual drift can do its harm well after the alarm, so a good verdict is not final at once.
_FOLLOWED = 5 * WINDOW
# A dip may begin and end inside one large batch.
_STEP = WINDOW // 4

Verdict = Literal["no_labels", "watching", "held", "recovered", "lower"]


@dataclass
class Episode:
    """An alarm, and accuracy from then until it has settled or the next alarm comes."""

    time: float
    alarm: Alarm
    movers: tuple[tuple[str, float], ...]
    before: float | None
    lowest: float | None = None
    latest: float | None = None
    labels_since: int = 0
    verdict: Verdict = "no_labels"


class EpisodeTracker:
    def __init__(self) -> None:
        self.episodes: deque[Episode] = deque(maxlen=KEPT_ALARMS)
        self._hits = bytearray()
        self._last_good: Episode | None = None

    def alarm(self, now: float, alarm: Alarm, movers: tuple[tuple[str, float], ...]) -> None:
        # A fall just before this alarm belongs to this drift, and not to the previous one.
        good, self._last_good = self._last_good, None
        if good and self.episodes[-1].labels_since - good.labels_since <= _DETECTION_DELAY + _STEP:
            self.episodes[-1] = good
        before = _share(self._hits[:-_DETECTION_DELAY])
        self.episodes.append(Episode(now, alarm, movers, before))

    def score(self, hits: bytes) -> None:
        """Take a byte for each newly scored label: 1 where the prediction was right."""
        for start in range(0, len(hits), _STEP):
            self._step(hits[start : start + _STEP])

    def _step(self, hits: bytes) -> None:
        self._hits += hits
        del self._hits[:-_MEMORY]
        if not self.episodes:
            return
        episode = self.episodes[-1]
        if episode.labels_since >= _FOLLOWED and episode.verdict != "lower":
            return
        episode.labels_since += len(hits)
        episode.latest = latest = _share(self._hits[-WINDOW:]) or 0.0
        episode.lowest = lowest = latest if episode.lowest is None else min(episode.lowest, latest)
        floor = (episode.before or 0.0) - TOLERANCE
        if episode.labels_since < WINDOW:
            episode.verdict = "watching"
        elif latest < floor:
            episode.verdict = "lower"
        else:
            episode.verdict = "held" if lowest >= floor else "recovered"
            self._last_good = replace(episode)


def _share(hits: bytearray) -> float | None:
    return hits.count(1) / len(hits) if hits else None
