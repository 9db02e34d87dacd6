"""Whether accuracy has held or recovered since a drift alarm, or that this is not known yet."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ketflow.data.values import Label
from ketflow_services.saved.live_scores import (
    SavedEpisode,
    SavedJudgement,
    SavedLevel,
    SavedTask,
    SavedVerdicts,
)
from ketflow_services.scoring import levels
from ketflow_services.scoring.class_history import ClassWindow
from ketflow_services.scoring.intervals import wilson
from ketflow_services.scoring.latest_labels import LabelRows
from ketflow_services.scoring.levels import STRETCH, value_of

Verdict = Literal["unknown", "held", "recovered", "lower"]
Reason = Literal[
    "", "no_labels", "few_labels", "no_level", "stale", "one_class", "unclear", "rare_class"
]

TOLERANCE = 0.03
"""Accuracy that is surely further than this under its healthy level is lower."""
LIMIT = 0.05
"""Accuracy has held or recovered only if it is surely within this."""
KEPT_ALARMS = 100

_FEWEST_FOR_LEVEL = _DIP_LABELS = 500
_FEWEST_AGAINST_LOWER = 200
# An alarm comes some way into its drift, whose onset must not count against the alarm before.
_DETECTION_LABELS = 400
_KEPT_LEVELS = 32
_DOMINANT_SHARE = 0.9
_RARE_SHARE_KEPT = 0.8

Windows = Callable[[Label, int], ClassWindow | None]
"""A class's scores from a position on."""


class Verdicts:
    """`rows` are always the settled labels."""

    def __init__(self, saved: SavedVerdicts | None = None) -> None:
        self.state = saved or SavedVerdicts(None, 0, [], None, [], 0)
        self.given_level: float | None = None
        """The operator's, in place of the measured ones."""

    @property
    def healthy(self) -> float | None:
        measured = value_of(best) if (best := self._best) else None
        return measured if self.given_level is None else self.given_level

    def set_task(self, task: SavedTask, position: int) -> None:
        """From this position on. Levels that were measured on another task say nothing of it."""
        state = self.state
        if state.task not in (None, task):
            state.since, state.levels, state.rare_class = position, [], None
        state.task = task

    def correct(self, late: LabelRows) -> None:
        """With labels that have come after those of newer events."""
        state = self.state
        state.levels = [levels.corrected(each, late) for each in state.levels]
        if state.rare_class:
            label, level = state.rare_class
            state.rare_class = label, levels.corrected(level, late.take(late.labels[:, 0] == label))

    def measure(self, rows: LabelRows, windows: Windows) -> None:
        rows = _since(rows, self.state.since)
        if len(rows.hits) >= _FEWEST_FOR_LEVEL:
            self._measure_accuracy(rows)
            self._measure_rare_class(rows, windows)
        newest = int(rows.positions[-1]) if len(rows.hits) else -1
        episodes = self.state.episodes
        for at, episode in enumerate(episodes):
            if episode.outcome or newest < episode.position - 1:
                continue
            end = episodes[at + 1].position if at + 1 < len(episodes) else None
            own = rows if end is None else _before(rows, end).take(slice(-_DETECTION_LABELS))
            episode = replace(episode, lowest=_lowest(own, episode))
            if not episode.has_level:
                before = _before(rows, episode.position)
                self._measure_accuracy(before)  # Even a few labels can show that it was higher.
                is_enough = len(before.hits) >= _FEWEST_FOR_LEVEL
                episode.has_level = is_enough and not levels.is_one_class(before)
            if end is not None and newest >= end - 1:
                doubt: Reason = "" if self._can_judge(episode) else "no_level"
                episode.outcome = outcome = self._judge(episode, own, windows, doubt)
                if outcome.verdict not in ("held", "recovered"):  # The fall goes on.
                    episodes[at + 1] = replace(episodes[at + 1], lowest=outcome.lowest)
            episodes[at] = episode

    def alarm(self, episode: SavedEpisode, rows: LabelRows, windows: Windows) -> None:
        state = self.state
        episode.has_level = bool(state.levels)
        state.episodes = [*state.episodes[1 - KEPT_ALARMS :], episode]
        state.n_alarms += 1
        self.measure(rows, windows)

    def judge(self, rows: LabelRows, windows: Windows, doubt: Reason) -> SavedJudgement:
        """Since the last alarm or, with none, since the start. A doubt rules out a good verdict.

        After an alarm with no level to go by, "held" has the reason "no_level": it compares with
        the level since, and says nothing of that alarm.
        """
        last = self.state.episodes[-1] if self.state.episodes else None
        found = self._judge(last, _since(rows, self.state.since), windows, doubt)
        if last and not self._can_judge(last) and found.verdict in ("held", "recovered"):
            return replace(found, verdict="held", reason="no_level")
        return found

    @property
    def _best(self) -> SavedLevel | None:
        return max(self.state.levels, key=value_of, default=None)

    def _can_judge(self, episode: SavedEpisode) -> bool:
        is_measured = episode.has_level and episode.position > self.state.since
        return is_measured or self.given_level is not None

    def _judge(
        self, last: SavedEpisode | None, rows: LabelRows, windows: Windows, doubt: Reason
    ) -> SavedJudgement:
        healthy = self.healthy
        since = max(last.position if last else 0, self.state.since)
        after = _since(rows, since)
        lowest = _lowest(rows, last) if last else None
        n_labels = min(len(after.hits), STRETCH)
        latest = after.last(n_labels).accuracy()[0] if n_labels else None

        verdict: Verdict = "unknown"
        reason: Reason = "few_labels" if n_labels < STRETCH else "unclear"
        if not n_labels:
            reason = "no_labels"
        elif healthy is None:
            reason = "no_level"
        elif found := _compare(after, healthy):
            is_good, latest, n_labels = found
            if not is_good:
                verdict, reason = "lower", ""
            elif doubt:
                reason = doubt
            elif rare := self._rare_class_verdict(rows, windows, since):
                verdict, reason = rare, "rare_class"
            else:
                verdict, reason = "recovered" if _is_dip(lowest, healthy) else "held", ""
        return SavedJudgement(verdict, reason, healthy, lowest, latest, n_labels)

    def _measure_accuracy(self, rows: LabelRows) -> None:
        """The runners-up are kept, since late labels may correct the best."""
        if level := levels.higher_accuracy(rows, self._best):
            self.state.levels = sorted([*self.state.levels, level], key=value_of)[-_KEPT_LEVELS:]

    def _measure_rare_class(self, rows: LabelRows, windows: Windows) -> None:
        """Where one class is nearly all, accuracy holds even if the next is no longer found."""
        (commonest, share), *others = rows.commonest()
        if share < _DOMINANT_SHARE or not others:
            return
        known = self.state.rare_class
        label, best = known if known and known[0] != commonest else (others[0][0], None)
        if level := levels.higher_precision(windows(label, self.state.since), best):
            self.state.rare_class = label, level

    def _rare_class_verdict(self, rows: LabelRows, windows: Windows, since: int) -> Verdict | None:
        """None if that class gives no cause for doubt."""
        if self.given_level is not None or rows.commonest()[0][1] < _DOMINANT_SHARE:
            return None
        if self.state.rare_class is None:
            return "unknown"
        label, level = self.state.rare_class
        window = windows(label, since)
        precision = levels.average_precision(window)
        if not (window and precision and (rate := window.scores.rate)):
            return "unknown"
        healthy = levels.precision_at(level, rate.high)
        if precision.value >= _RARE_SHARE_KEPT * healthy:
            return None
        return "lower" if precision.high < healthy else "unknown"


def _compare(rows: LabelRows, healthy: float) -> tuple[bool, float, int] | None:
    """Whether accuracy is good, what it is and over how many labels, by the fewest that can tell.

    Newer labels that point the other way leave it open.
    """
    floor, may_be_good, may_be_lower = healthy - TOLERANCE, True, True
    for n_labels, accuracy in levels.estimates(rows):
        if may_be_lower and accuracy.high < floor:
            return False, accuracy.value, n_labels
        if accuracy.value < floor:
            is_noise = n_labels < STRETCH and accuracy.high >= healthy - levels.MARGIN
            may_be_good &= is_noise and (
                n_labels < _DIP_LABELS or accuracy.value >= healthy - LIMIT
            )
        elif may_be_good and n_labels >= STRETCH and accuracy.low >= healthy - LIMIT:
            return True, accuracy.value, n_labels
        elif n_labels >= _FEWEST_AGAINST_LOWER:
            may_be_lower = False
    return None


def _before(rows: LabelRows, position: int) -> LabelRows:
    return rows.take(slice(rows.count_to(position - 1)))


def _since(rows: LabelRows, position: int) -> LabelRows:
    return rows.take(slice(rows.count_to(position - 1), None))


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
    return wilson(lowest, _DIP_LABELS * levels.FOUR_ERRORS).high < healthy
