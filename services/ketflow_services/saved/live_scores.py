"""Records of the live scores and of the verdicts on drift."""

from msgspec import Struct

from ketflow_services.saved.scores import SavedClassCounts

_Label = bool | int | float | str

SavedTask = tuple[str, _Label | None, float | None, float | None]
"""The label's field, the class to flag, the threshold and the share to flag."""


class SavedLatestLabels(Struct):
    """Columns, by rising position."""

    positions: list[int]
    weights: list[int]
    probabilities: list[float]
    classes: list[_Label | None]
    labels: list[int]
    """For each row its truth, its prediction and the baseline's, as indexes into `classes`."""
    oldest: int
    thinning: int


class SavedPeriod(Struct):
    start: int
    counts: SavedClassCounts
    n_labels: list[int]
    """For each of the history's classes."""


class SavedClassHistory(Struct):
    classes: list[_Label]
    lateness: list[list[int]]
    periods: list[SavedPeriod]
    newest: int


class SavedJudgement(Struct, frozen=True):
    """What the labels since an alarm show."""

    verdict: str
    reason: str
    """Why it is not known. With "lower", "rare_class" says that only that class is; with "held",
    "no_level" says that the level was measured after the alarm."""
    healthy: float | None
    lowest: float | None
    latest: float | None
    n_labels: int
    """How many labels `latest` covers."""


class SavedEpisode(Struct):
    """An alarm, and what followed until the next one."""

    position: int
    """Of the first event after it."""
    time: float | None
    """The timestamp of the record that raised it, in seconds."""
    signal: str
    features: list[str]
    classes: list[str]
    movers: list[tuple[str, float]]
    has_level: bool
    """Whether accuracy was measured before it."""
    lowest: float | None
    outcome: SavedJudgement | None
    """Set once the labels up to the next alarm have come."""


class SavedLevel(Struct, frozen=True):
    """A score over the events from `first` to `last`."""

    measured: float
    share: float
    """For accuracy, the highest share of the commonest class that is no easier. For average
    precision, the class's rate."""
    first: int
    last: int
    weight: int
    late_hits: int = 0
    late_weight: int = 0
    """Of the labels of those events that have come since."""


class SavedVerdicts(Struct):
    task: SavedTask | None
    since: int
    """The position at which the task last changed."""
    levels: list[SavedLevel]
    """Accuracies, each the best when it was measured."""
    rare_class: tuple[_Label, SavedLevel] | None
    """A class too rare for accuracy to show its loss, and its healthy average precision."""
    episodes: list[SavedEpisode]
    n_alarms: int


class SavedRuns(Struct):
    label: _Label | None
    length: int
    n_changes: int
    longest: list[tuple[_Label, int]]


class SavedLiveScores(Struct):
    latest: SavedLatestLabels
    history: SavedClassHistory
    verdicts: SavedVerdicts
    predicted: list[_Label | None]
    first_classes: list[_Label]
    n_labels: int
    runs: SavedRuns
    lateness: list[int]
    """Of the latest labels to come."""
    longest_wait: tuple[int, int]
    """In events, and the position at which it ended."""
    newest_at_step: int
