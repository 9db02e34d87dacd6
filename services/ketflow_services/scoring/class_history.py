"""Scores by class, each over a window that is long enough to hold that class.

The stream is cut into periods by position. The newest hold 1,024 events, and older ones merge in
pairs, so their number grows with the logarithm of the stream's length. The cuts depend only on the
newest labelled position, so the order in which labels come changes no period.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.values import Label
from ketflow.saved.container import require
from ketflow_services.saved.live_scores import SavedClassHistory, SavedPeriod
from ketflow_services.scoring.class_counts import MAX_CLASSES, ClassCounts
from ketflow_services.scoring.class_scores import ClassScores
from ketflow_services.scoring.classes import columns_of
from ketflow_services.scoring.pairs import Pairs

OWN_LABELS = 100
"""Of its class, that a window grows to hold. Recall is then known to within 10 points."""
FEWEST_LABELS, MOST_LABELS = 2000, 1_000_000

_SHORTEST_PERIOD = 1024
_LATENESS_LABELS = 20
_COMPLETE = 0.999


@dataclass(frozen=True)
class ClassWindow:
    scores: ClassScores
    n_own: int
    n_labels: int
    """Of all classes."""
    first: int
    last: int
    """The positions that it covers."""


@dataclass(frozen=True)
class _Period:
    counts: ClassCounts
    n_labels: Counter[Label | None]
    """By class. Those beyond `MAX_CLASSES` are under None."""


class ClassHistory:
    def __init__(self, saved: SavedClassHistory | None = None) -> None:
        saved = saved or SavedClassHistory([], [], [], -1)
        require(len(saved.classes) == len(saved.lateness), "the scores by class are out of shape")
        self.newest = saved.newest
        """The position of the newest event that has been scored."""
        self._lateness = dict(zip(saved.classes, saved.lateness, strict=True))
        """For each class that is followed, that of its latest labels."""
        self._periods = {
            each.start: _Period(
                ClassCounts.from_record(each.counts),
                +Counter(dict(zip([None, *saved.classes], each.n_labels, strict=True))),
            )
            for each in saved.periods
        }

    def add(self, pairs: Pairs, positions: Ints, weights: Ints, lateness: Ints) -> None:
        """A label's lateness is how far its event lies behind the newest that had been scored."""
        probabilities, truths, predicted = self._follow_classes(pairs)
        self._note_lateness(truths, lateness)
        self.newest = max(self.newest, int(positions.max()))
        starts, classes = _period_starts(self.newest), list(self._lateness)
        parts: dict[int, list[_Period]] = {}
        old_places = starts.searchsorted(list(self._periods), side="right") - 1
        for start, period in zip(starts[old_places].tolist(), self._periods.values(), strict=True):
            parts.setdefault(start, []).append(period)

        places = starts.searchsorted(positions, side="right") - 1
        for place in np.flatnonzero(np.bincount(places)):
            rows = np.flatnonzero(places == place)
            own = probabilities.take(rows, axis=0), truths[rows], predicted[rows], weights[rows]
            counts, sizes = ClassCounts.of_columns(classes, *own), np.bincount(own[1] + 1).tolist()
            n_labels = +Counter(dict(zip([None, *classes], sizes, strict=False)))
            parts.setdefault(int(starts[place]), []).append(_Period(counts, n_labels))
        self._periods = {start: _merged(parts[start]) for start in sorted(parts)}

    def settled(self, lateness: int) -> int:
        """The position up to which labels of this lateness have come."""
        position, weight = self.newest - lateness, 0
        for start, period in reversed(self._periods.items()) if lateness else ():
            weight += period.counts.weight
            if start <= position:
                return self.newest if weight >= _COMPLETE * (self.newest + 1 - start) else position
        return position

    def windows(
        self, lateness: int, since: int = 0, only: Label | None = None
    ) -> dict[Label, ClassWindow]:
        """Of the periods from `since` on that are settled, for all labels and for the class's.

        Newer periods hold only the quicker labels, and would flatter the class that has them.
        """
        starts = [start for start in self._periods if start >= since]
        periods = [self._periods[start] for start in starts]
        ends = [*starts[1:], self.newest + 1]
        sizes = [period.n_labels.total() for period in periods]
        windows, totals = {}, dict[tuple[int, int], ClassCounts]()
        for label, own_lateness in self._lateness.items():
            if only not in (None, label):
                continue
            settled = self.settled(max([lateness, *own_lateness]))
            first = last = sum(end <= settled + 1 for end in ends[: len(periods)])
            n_own = n_labels = 0
            while first and (
                n_labels < FEWEST_LABELS or (n_own < OWN_LABELS and n_labels < MOST_LABELS)
            ):
                first -= 1
                n_own += periods[first].n_labels[label]
                n_labels += sizes[first]
            if n_labels:
                if (first, last) not in totals:
                    totals[first, last] = ClassCounts.total(p.counts for p in periods[first:last])
                span = starts[first], ends[last - 1] - 1
                windows[label] = ClassWindow(totals[first, last][label], n_own, n_labels, *span)
        return windows

    def to_record(self) -> SavedClassHistory:
        classes = list(self._lateness)
        periods = [
            SavedPeriod(
                start, each.counts.to_record(), [each.n_labels[c] for c in [None, *classes]]
            )
            for start, each in self._periods.items()
        ]
        return SavedClassHistory(classes, list(self._lateness.values()), periods, self.newest)

    def _follow_classes(self, pairs: Pairs) -> tuple[Doubles, Ints, Ints]:
        """A column for each class that is followed, from the first row that names it.

        Then the column of each truth, and of each prediction.
        """
        scored, followed, first_rows = pairs.scored, self._lateness, {}
        if len(followed) < MAX_CLASSES and {*scored.truths, *scored.predicted} - followed.keys():
            named = chain.from_iterable(zip(scored.truths, scored.predicted, strict=True))
            for at, label in enumerate(named):
                if label is not None and label not in followed and len(followed) < MAX_CLASSES:
                    followed[label], first_rows[label] = [], at // 2
        column_of = {label: column for column, label in enumerate(pairs.classes)}
        probabilities = np.zeros((len(pairs), len(followed)))
        for column, label in enumerate(followed):
            if label in column_of:
                rows = slice(first_rows.get(label, 0), None)
                probabilities[rows, column] = pairs.probabilities[rows, column_of[label]]
        classes = list(followed)
        return (
            probabilities,
            columns_of(scored.truths, classes),
            columns_of(scored.predicted, classes),
        )

    def _note_lateness(self, truths: Ints, lateness: Ints) -> None:
        """Each list starts at a label that was late, so a stream in order leaves them empty."""
        if not (lateness.any() or any(self._lateness.values())):
            return
        for column, (label, old) in enumerate(self._lateness.items()):
            new = lateness[truths == column][-_LATENESS_LABELS:].tolist()
            latest = (old + new)[-_LATENESS_LABELS:]
            first = next((at for at, each in enumerate(latest) if each), len(latest))
            self._lateness[label] = latest[first:]


def _period_starts(newest: int) -> Ints:
    """One or two periods of each length, which doubles towards the past."""
    length = _SHORTEST_PERIOD
    starts = [newest - newest % length]
    while starts[-1]:
        if starts[-1] % (2 * length) == 0 and newest - starts[-1] >= 2 * length:
            length *= 2
        starts.append(starts[-1] - length)
    return np.array(starts[::-1], np.int64)


def _merged(periods: list[_Period]) -> _Period:
    if len(periods) == 1:
        return periods[0]
    n_labels = sum((each.n_labels for each in periods), Counter[Label | None]())
    return _Period(ClassCounts.total(each.counts for each in periods), n_labels)
