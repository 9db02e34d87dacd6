"""Live scores, against the predictions that were really emitted, each at its event's place.

The state depends on the order of the pairs and the alarms alone. Pairs may be counted at any time,
since counting adds up; whatever measures or forgets happens at fixed numbers of labels.
"""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label
from ketflow_services.saved.live_scores import (
    SavedEpisode,
    SavedJudgement,
    SavedLiveScores,
    SavedTask,
)
from ketflow_services.scoring.class_history import ClassHistory, ClassWindow
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.latest_labels import KEPT, LabelRows, LatestLabels
from ketflow_services.scoring.pairs import Pairs
from ketflow_services.scoring.runs import Runs
from ketflow_services.scoring.scores import Scored, Tally
from ketflow_services.scoring.verdicts import Reason, Verdicts

WINDOW = 1000

_STEP = 1000
_STRAGGLERS = 0.01
# Labels have stopped after this many times the longest wait, which is kept for ten times itself.
# A good verdict lapses after one.
_WAITS_TO_STOP, _WAITS_TO_FORGET = 3, 10


@dataclass(frozen=True)
class Scores:
    """Over `n` labels whose event had a prediction. None until two classes have come."""

    n: int = 0
    accuracy: float | None = None
    macro_f1: float | None = None
    log_loss: float | None = None
    baseline_accuracy: float | None = None
    baseline_macro_f1: float | None = None
    predicted_mix: dict[str, float] = field(default_factory=dict)
    """Each class's share of the latest predictions, labelled or not."""
    effective_n: float = 0.0
    """Less than `n` where labels have different weights."""


class LiveScores:
    """One thread adds, and any may read."""

    def __init__(self, saved: SavedLiveScores | None = None) -> None:
        self._latest = LatestLabels(saved.latest if saved else None)
        self._history = ClassHistory(saved.history if saved else None)
        self.verdicts = Verdicts(saved.verdicts if saved else None)
        self.predicted = saved.predicted if saved else []
        self.first_classes: list[Label] = saved.first_classes if saved else []
        """The first two among the labels. With one alone, any model is always right."""
        self.n_labels = saved.n_labels if saved else 0
        self.n_events = 0
        """Set after their labels have been added. The join's count runs ahead during a batch."""
        self._runs = Runs(saved.runs if saved else None)
        self._lateness = np.array(saved.lateness if saved else [], np.int64)
        self._longest_wait = saved.longest_wait if saved else (0, 0)
        self._newest_at_step = saved.newest_at_step if saved else 0
        self._uncounted: list[Pairs] = []
        self._windows: dict[Label, ClassWindow] | None = None
        self.lock = threading.RLock()

    def add(
        self,
        pairs: Pairs,
        alarms: Sequence[tuple[int, SavedEpisode]],
        events_by: Callable[[int], int],
    ) -> None:
        """Each alarm follows its source. `events_by` counts the stream's events up to a source."""
        with self.lock:
            start = 0
            for source, episode in alarms:
                end = bisect_right(pairs.sources, source)
                self._take(pairs[start:end], events_by)
                self.verdicts.alarm(episode, self._settled_rows(), self._window_since)
                start = end
            self._take(pairs[start:] if start else pairs, events_by)

    def set_task(self, task: SavedTask, position: int) -> None:
        if task != self.verdicts.state.task:
            with self.lock:
                self.verdicts.set_task(task, position)

    def add_predictions(self, predicted: list[Label | None]) -> None:
        if predicted:
            kept = self.predicted[max(0, len(self.predicted) + len(predicted) - WINDOW) :]
            kept += predicted[-WINDOW:]
            self.predicted = kept

    def window(self) -> LabelRows:
        """The latest settled labels or, where those are too few, the oldest that are kept."""
        with self.lock:
            end = max(len(self._settled_rows().hits), WINDOW)
            return self._latest.rows.take(slice(end - WINDOW, end))

    def summary(self) -> Scores:
        mix = [
            (label, n) for label, n in Counter(self.predicted).most_common() if label is not None
        ]
        total = sum(n for _, n in mix)
        shares = {class_name(label): n / total for label, n in mix}
        window, model, baseline = self.window(), Tally(), Tally()
        if not len(window.hits) or len(self.first_classes) < 2:
            return Scores(predicted_mix=shares)
        for weight in sorted(set(window.weights.tolist())):
            rows = window.take(window.weights == weight).scored()
            model += Tally.of(rows).repeated(weight)
            baseline += Tally.of(Scored(rows.truths, rows.baselines)).repeated(weight)
        return Scores(
            len(window.hits),
            model.accuracy,
            model.macro_f1,
            model.log_loss,
            baseline.accuracy,
            baseline.macro_f1,
            shares,
            window.accuracy()[1],
        )

    def by_class(self) -> dict[Label, ClassWindow]:
        """Empty until two classes have come."""
        with self.lock:
            self._count()
            if self._windows is None:
                has_two = len(self.first_classes) > 1
                self._windows = self._history.windows(self._usual_lateness()) if has_two else {}
            return self._windows

    def judgement(self) -> SavedJudgement:
        """On the last alarm or, with none, on the stream so far."""
        with self.lock:
            doubt: Reason = "one_class" if self.unusual_run() else ""
            if self._is_behind(1):
                doubt = "stale"
            return self.verdicts.judge(self._settled_rows(), self._window_since, doubt)

    def unusual_run(self) -> tuple[Label, int] | None:
        """The class that all the latest labels have, and their number, if that is unusual."""
        with self.lock:
            self._count()
            return self._runs.unusual

    def n_unscored(self) -> int:
        """How many of the stream's events are newer than any that has been scored."""
        with self.lock:
            self._count()
            return max(0, self.n_events - 1 - self._history.newest)

    def labels_have_stopped(self) -> bool:
        """Whether they have fallen much further behind the events than they ever were of late."""
        is_known = self._longest_wait[0] > 0  # A migrated snapshot has no wait yet.
        return is_known and self._is_behind(_WAITS_TO_STOP)

    def to_record(self) -> SavedLiveScores:
        with self.lock:
            self._count()
            verdicts = self.verdicts.state
            return SavedLiveScores(
                self._latest.to_record(),
                self._history.to_record(),
                msgspec.structs.replace(verdicts, episodes=list(verdicts.episodes)),
                self.predicted,
                self.first_classes,
                self.n_labels,
                self._runs.to_record(),
                self._lateness.tolist(),
                self._longest_wait,
                self._newest_at_step,
            )

    def _take(self, pairs: Pairs, events_by: Callable[[int], int]) -> None:
        if len(self.first_classes) < 2:
            truths = dict.fromkeys([*self.first_classes, *pairs.scored.truths])
            self.first_classes = [label for label in truths if label is not None][:2]
        start, n_pairs = 0, len(pairs)
        while start < n_pairs:
            # The first steps double, so that the usual wait is known from the first label on.
            done = self.n_labels
            room = min(1 << done.bit_length(), done - done % _STEP + _STEP) - done
            part = pairs if n_pairs <= room and not start else pairs[start : start + room]
            self._uncounted.append(part)
            self.n_labels += len(part)
            start += len(part)
            if len(part) == room:
                self._step(events_by(part.sources[-1]), part.positions[-1])

    def _step(self, n_events: int, position: int) -> None:
        """`position` is that of the step's last label, which may have had no prediction."""
        self.verdicts.measure(self._settled_rows(), self._window_since)
        newest = self._history.newest
        self._latest.trim(self._history.settled(self._usual_lateness()), newest)
        self._learn_wait(n_events, max(newest, position))

    def _learn_wait(self, n_events: int, newest: int) -> None:
        """A delay counts in full. A gap may be an outage, so it counts only as far as it passed."""
        delay = n_events - newest + _exceeded_by(self._lateness[-_STEP:], 0.5)
        gap = min(n_events - self._newest_at_step, _WAITS_TO_STOP * self._usual_wait)
        wait, (longest, ended) = max(delay, gap), self._longest_wait
        if wait > longest or n_events - ended > _WAITS_TO_FORGET * longest:
            self._longest_wait = wait, n_events
        self._newest_at_step = newest

    @property
    def _usual_wait(self) -> int:
        return max(self._longest_wait[0], _STEP)

    def _is_behind(self, n_waits: int) -> bool:
        with self.lock:
            return self.n_unscored() > n_waits * self._usual_wait and self._history.newest >= 0

    def _count(self) -> None:
        if not self._uncounted:
            return
        pairs, self._uncounted, self._windows = Pairs.joined(self._uncounted), [], None
        # An event that had no prediction is neither a hit nor a miss.
        if pairs := pairs.having(pairs.scored.predicted):
            rows = self._latest.rows_of(pairs)
            newest = np.maximum(np.maximum.accumulate(rows.positions), self._history.newest)
            lateness = newest - rows.positions
            self._lateness = np.concatenate([self._lateness, lateness])[-KEPT:]
            if lateness.any():
                self.verdicts.correct(rows.take(lateness > 0))
            self._runs.add(pairs.scored.truths, rows.codes)
            self._latest.add(rows)
            self._history.add(pairs, rows.positions, rows.weights, lateness)

    def _usual_lateness(self) -> int:
        """The greatest, but for a few stragglers. It rises sooner than it falls, since after a gap
        in the labels only the quick ones come."""
        return max(_exceeded_by(self._lateness[-n:], _STRAGGLERS) for n in (_STEP, KEPT))

    def _settled_rows(self) -> LabelRows:
        self._count()
        return self._latest.up_to(self._history.settled(self._usual_lateness()))

    def _window_since(self, label: Label, position: int) -> ClassWindow | None:
        return self._history.windows(self._usual_lateness(), position, label).get(label)


def _exceeded_by(values: Ints, share: float) -> int:
    """The value that at most this share of them exceeds."""
    at = len(values) - 1 - int(share * len(values))
    return int(np.partition(values, at)[at]) if values.any() else 0
