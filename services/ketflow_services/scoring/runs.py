"""Runs of labels of one class, in the order in which the labels came."""

from collections.abc import Sequence

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label
from ketflow_services.saved.live_scores import SavedRuns
from ketflow_services.scoring.class_counts import MAX_CLASSES

# Once the class has changed this often, chance makes a run five times its longest in under 1 of
# 1,000 streams, however rare the other classes are.
_FEWEST_CHANGES, _TIMES_LONGEST = 20, 5
_ALWAYS_USUAL = 200


class Runs:
    def __init__(self, saved: SavedRuns | None = None) -> None:
        saved = saved or SavedRuns(None, 0, 0, [])
        self._label, self._length, self._n_changes = saved.label, saved.length, saved.n_changes
        self._longest = dict(saved.longest)

    def add(self, truths: Sequence[Label | None], codes: Ints) -> None:
        """`codes` are equal where the truths are."""
        has_changed = bool(self._length) and truths[0] != self._label
        ends = np.flatnonzero(np.append(has_changed, codes[1:] != codes[:-1]))
        lengths = np.diff(ends, prepend=-self._length, append=len(truths))
        for at in np.flatnonzero(lengths[:-1] > _ALWAYS_USUAL).tolist():
            label, length = truths[ends[at] - 1] if ends[at] else self._label, int(lengths[at])
            assert label is not None
            if self._n_changes + at >= _FEWEST_CHANGES:  # One fault must not hide the next.
                length = min(length, self._limit(label))
            if label in self._longest or len(self._longest) < MAX_CLASSES:
                self._longest[label] = max(length, self._longest.get(label, 0))
        self._label, self._length = truths[-1], int(lengths[-1])
        self._n_changes += len(ends)

    @property
    def unusual(self) -> tuple[Label, int] | None:
        """The class and length of the current run, if that is far longer than its earlier ones."""
        label, length = self._label, self._length
        if label is None or self._n_changes < _FEWEST_CHANGES or length < self._limit(label):
            return None
        return label, length

    def to_record(self) -> SavedRuns:
        return SavedRuns(self._label, self._length, self._n_changes, list(self._longest.items()))

    def _limit(self, label: Label) -> int:
        return _TIMES_LONGEST * self._longest.get(label, _ALWAYS_USUAL)
