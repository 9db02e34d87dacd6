"""What has happened of late, so that a problem clears once its cause has gone."""

from collections import Counter, deque

from ketflow_services.classifier.results import (
    LABEL_RECORDS,
    RECORD_OUTCOMES,
    BatchResult,
    Counts,
    n_used,
)

_RECORDS, _LABELS = 500, 100
_INPUT = tuple(pair for pair in RECORD_OUTCOMES if pair[0] != "prediction")


class Recent:
    """A batch may hold a single event, so `add` only counts, and now and then marks the counts."""

    def __init__(self) -> None:
        self.counts: Counts = Counter()
        """Since the process began. Refusals are also under ("refused", reason)."""
        self.refusal_details: dict[str, str] = {}
        """The latest, by reason."""
        self.training_failure: str | None = None
        """Unless a training has succeeded since."""
        self.n_failures_in_a_row = 0
        self.n_defaults_in_a_row = 0
        self._record_marks, self._label_marks = (deque([Counts()], maxlen=2) for _ in range(2))
        self._windows = (
            (self._record_marks, _INPUT, _RECORDS),
            (self._label_marks, LABEL_RECORDS, _LABELS),
        )
        self._unmarked = 0

    def add(self, batch: BatchResult) -> None:
        counts = self.counts
        # A batch that fills a window by itself leaves nothing older in it.
        for marks, pairs, size in self._windows:
            if batch.counts.total() >= size and sum(batch.counts[pair] for pair in pairs) >= size:
                marks.append(counts.copy())
        for pair, n in batch.counts.items():
            counts[pair] += n
            self._unmarked += n
        for letter in batch.rejected:
            counts["refused", letter.reason] += 1
            self.refusal_details[letter.reason] = letter.detail
        for training in batch.trainings:
            self.training_failure = training.failure
            self.n_failures_in_a_row = self.n_failures_in_a_row + 1 if training.failure else 0
        if n_defaults := batch.counts.get(("waiting", "defaulted")):
            has_others = n_used(batch.counts) > n_defaults
            self.n_defaults_in_a_row = 0 if has_others else self.n_defaults_in_a_row + n_defaults
        if self._unmarked >= _LABELS:
            self._mark()

    @property
    def by_records(self) -> Counts:
        """Over the last 500 to 1,000 records, or the last batches if those are larger."""
        return self.counts - self._record_marks[0]

    @property
    def by_labels(self) -> Counts:
        """Over the last 100 to 200 labels, likewise."""
        return self.counts - self._label_marks[0]

    def _mark(self) -> None:
        self._unmarked = 0
        for marks, pairs, size in self._windows:
            if sum([self.counts.get(pair, 0) - marks[-1].get(pair, 0) for pair in pairs]) >= size:
                marks.append(self.counts.copy())
