"""Whether accuracy has held or recovered since a drift alarm, or that this is not known yet.

Accuracy is compared with its healthy level: the best that it has kept up. That level never falls,
or a slide would become the measure of itself.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ketflow.data.values import Label
from ketflow_services.saved.live_scores import SavedEpisode, SavedJudgement, SavedVerdicts
from ketflow_services.scoring.class_history import ClassWindow
from ketflow_services.scoring.intervals import Estimate, wilson
from ketflow_services.scoring.latest_labels import KEPT, LabelRows

Verdict = Literal["unknown", "held", "recovered", "lower"]
Reason = Literal["", "no_labels", "few_labels", "no_level", "stale", "unclear", "rare_class"]

TOLERANCE = 0.03
"""Accuracy that is surely further than this under its healthy level is lower."""
LIMIT = 0.05
"""Accuracy has held or recovered only if it is surely within this."""
KEPT_ALARMS = 100

_WINDOWS = (50, 100, 200, 500, 1000, 2000, 4000, KEPT)
_FEWEST_FOR_GOOD = 1000
_FEWEST_FOR_LEVEL = _DIP_LABELS = 500
_FEWEST_AGAINST_LOWER = 200
# Verdicts are asked for all the time, so "surely" is three standard errors, and not `wilson`'s two.
# Over few labels it is four, since there are many more such stretches.
_THREE_ERRORS, _FOUR_ERRORS = (1.96 / 3) ** 2, (1.96 / 4) ** 2
# The best of many noisy measurements is too high. One less sure than this is marked down.
_LEVEL_MARGIN = 0.01
# An alarm comes some way into its drift, whose onset must not count against the alarm before.
_DETECTION_LABELS = 400
_KEPT_LEVELS = 32
_DOMINANT_SHARE = 0.9
_FEWEST_RARE = 30
_RARE_SHARE_KEPT = 0.8

Windows = Callable[[int], dict[Label, ClassWindow]]
"""The scores by class from a position on."""


class Verdicts:
    """Every method takes the settled labels."""

    def __init__(self, saved: SavedVerdicts | None = None) -> None:
        self.state = saved or SavedVerdicts([], None, [], 0)
        self.given_level: float | None = None
        """The operator's, in place of the measured ones."""

    @property
    def healthy(self) -> float | None:
        measured = self.state.levels[-1][1] if self.state.levels else None
        return measured if self.given_level is None else self.given_level

    def revise(self, position: int) -> None:
        """Labels still come from this position on, so a level there had only the quicker ones.

        Those from before the last alarm stand: a backfill must not wipe out its verdict.
        """
        state = self.state
        limit = max(position, state.episodes[-1].position if state.episodes else 0)
        state.levels = [each for each in state.levels if each[0] < limit]

    def measure(self, rows: LabelRows, windows: Windows) -> None:
        state, level = self.state, _level(rows)
        if level is not None and not (state.levels and level <= state.levels[-1][1]):
            state.levels = [*state.levels[1 - _KEPT_LEVELS :], (int(rows.positions[-1]), level)]
        newest = int(rows.positions[-1]) if len(rows.hits) else -1
        episodes = state.episodes
        for at, episode in enumerate(episodes):
            if episode.outcome or newest < episode.position - 1:
                continue
            end = episodes[at + 1].position if at + 1 < len(episodes) else None
            own = rows if end is None else _before(rows, end).take(slice(-_DETECTION_LABELS))
            has_level = episode.has_level or _level(_before(rows, episode.position)) is not None
            episode = replace(episode, has_level=has_level, lowest=_lowest(own, episode))
            if end is not None and newest >= end - 1:
                episode.outcome = outcome = self._judge(episode, own, windows, False)
                if outcome.verdict not in ("held", "recovered"):  # The fall goes on.
                    episodes[at + 1] = replace(episodes[at + 1], lowest=outcome.lowest)
            episodes[at] = episode

    def alarm(self, episode: SavedEpisode, rows: LabelRows, windows: Windows) -> None:
        state = self.state
        episode.has_level = bool(state.levels)
        state.episodes = [*state.episodes[1 - KEPT_ALARMS :], episode]
        state.n_alarms += 1
        self.measure(rows, windows)
        self._measure_rare_class(windows(0))

    def judge(self, rows: LabelRows, windows: Windows, is_stale: bool) -> SavedJudgement:
        """Since the last alarm or, with none, since the start."""
        episodes = self.state.episodes
        return self._judge(episodes[-1] if episodes else None, rows, windows, is_stale)

    def _judge(
        self, last: SavedEpisode | None, rows: LabelRows, windows: Windows, is_stale: bool
    ) -> SavedJudgement:
        healthy = self.healthy
        since = last.position if last else 0
        after = rows.take(slice(rows.count_to(since - 1), None))
        lowest = _lowest(rows, last) if last else None
        n_labels = min(len(after.hits), _FEWEST_FOR_GOOD)
        latest = after.take(slice(-n_labels, None)).accuracy()[0] if n_labels else None

        verdict: Verdict = "unknown"
        reason: Reason = "few_labels" if n_labels < _FEWEST_FOR_GOOD else "unclear"
        if not n_labels:
            reason = "no_labels"
        elif healthy is None or (last and not last.has_level and self.given_level is None):
            reason = "no_level"
        elif found := _compare(after, healthy):
            is_good, latest, n_labels = found
            if not is_good:
                verdict, reason = "lower", ""
            elif is_stale:
                reason = "stale"
            elif last and (doubt := self._rare_class_verdict(windows, since)):
                verdict, reason = doubt, "rare_class"
            else:
                verdict, reason = "recovered" if _is_dip(lowest, healthy) else "held", ""
        return SavedJudgement(verdict, reason, healthy, lowest, latest, n_labels)

    def _measure_rare_class(self, windows: dict[Label, ClassWindow]) -> None:
        """Where one class is nearly all, accuracy holds even if the next is no longer found."""
        rates = {label: rate.value for label, w in windows.items() if (rate := w.scores.rate)}
        if len(rates) < 2 or max(rates.values()) < _DOMINANT_SHARE:
            self.state.rare_class = None
            return
        known = self.state.rare_class
        label, best = known or (sorted(rates, key=rates.__getitem__)[-2], 0.0)
        if precision := _average_precision(windows.get(label)):
            self.state.rare_class = label, max(best, precision.low)

    def _rare_class_verdict(self, windows: Windows, since: int) -> Verdict | None:
        """None if that class gives no cause for doubt."""
        if self.state.rare_class is None or self.given_level is not None:
            return None
        label, healthy = self.state.rare_class
        precision = _average_precision(windows(since).get(label))
        if precision and precision.value >= _RARE_SHARE_KEPT * healthy:
            return None
        return "lower" if precision and precision.high < healthy else "unknown"


def _estimates(rows: LabelRows, fewest: int = 0) -> Iterator[tuple[int, Estimate]]:
    """Accuracy over ever more of the latest labels, after their number."""
    for n_labels in sorted({min(size, len(rows.hits)) for size in _WINDOWS if size >= fewest}):
        accuracy, effective = rows.take(slice(-n_labels, None)).accuracy()
        scale = _THREE_ERRORS if n_labels >= _FEWEST_FOR_GOOD else _FOUR_ERRORS
        yield n_labels, wilson(accuracy, effective * scale)


def _compare(rows: LabelRows, healthy: float) -> tuple[bool, float, int] | None:
    """Whether accuracy is good, what it is and over how many labels, by the fewest that can tell.

    Newer labels that point the other way leave it open.
    """
    floor, may_be_good, may_be_lower = healthy - TOLERANCE, True, True
    for n_labels, accuracy in _estimates(rows):
        if may_be_lower and accuracy.high < floor:
            return False, accuracy.value, n_labels
        if accuracy.value < floor:
            is_noise = n_labels < _FEWEST_FOR_GOOD and accuracy.high >= healthy - _LEVEL_MARGIN
            may_be_good &= is_noise and (
                n_labels < _DIP_LABELS or accuracy.value >= healthy - LIMIT
            )
        elif may_be_good and n_labels >= _FEWEST_FOR_GOOD and accuracy.low >= healthy - LIMIT:
            return True, accuracy.value, n_labels
        elif n_labels >= _FEWEST_AGAINST_LOWER:
            may_be_lower = False
    return None


def _level(rows: LabelRows) -> float | None:
    """None for too few labels, and for a run of one class, on which any model is right."""
    truths = rows.labels[-_FEWEST_FOR_GOOD:, 0]
    if len(truths) < _FEWEST_FOR_LEVEL or (truths == truths[-1:]).all():
        return None
    found = _estimates(rows, _FEWEST_FOR_GOOD)
    return max(min(each.value, each.low + _LEVEL_MARGIN) for _, each in found)


def _before(rows: LabelRows, position: int) -> LabelRows:
    return rows.take(slice(rows.count_to(position - 1)))


def _lowest(rows: LabelRows, episode: SavedEpisode) -> float | None:
    """Of any `_DIP_LABELS` in a row that end at the alarm or later."""
    rows = rows.take(slice(max(0, rows.count_to(episode.position - 1) - _DIP_LABELS), None))
    if len(rows.hits) <= _DIP_LABELS:
        return episode.lowest
    hits, weights = np.cumsum([rows.weights * rows.hits, rows.weights], axis=1)
    size = _DIP_LABELS
    lowest = float(((hits[size:] - hits[:-size]) / (weights[size:] - weights[:-size])).min())
    return lowest if episode.lowest is None else min(lowest, episode.lowest)


def _is_dip(lowest: float | None, healthy: float) -> bool:
    if lowest is None or lowest >= healthy - LIMIT:
        return False
    return wilson(lowest, _DIP_LABELS * _FOUR_ERRORS).high < healthy


def _average_precision(window: ClassWindow | None) -> Estimate | None:
    return window.scores.average_precision if window and window.n_own >= _FEWEST_RARE else None
