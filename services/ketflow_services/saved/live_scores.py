"""Records of the live scores and of the verdicts on drift."""

from msgspec import Struct

from ketflow_services.saved.scores import SavedClassCounts

_Label = bool | int | float | str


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
    """Why it is not known, or "rare_class" where that class and not accuracy is lower."""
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


class SavedVerdicts(Struct):
    levels: list[tuple[int, float]]
    """Each best accuracy so far, after the position at which it was measured."""
    rare_class: tuple[_Label, float] | None
    """A class too rare for accuracy to show its loss, and its healthy average precision."""
    episodes: list[SavedEpisode]
    n_alarms: int


class SavedLiveScores(Struct):
    latest: SavedLatestLabels
    history: SavedClassHistory
    verdicts: SavedVerdicts
    predicted: list[_Label | None]
    first_classes: list[_Label]
    n_labels: int
    arrivals: list[int]
    """The positions of the latest labels to come."""
    lateness: list[int]
    longest_wait: tuple[int, int]
    """In events, and the position at which it ended."""
    newest_at_step: int
