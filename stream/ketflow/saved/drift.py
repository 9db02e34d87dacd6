"""Records of what the drift tests have learned."""

from msgspec import Struct

from ketflow.arrays import Bools, Doubles, Floats, Ints, ShortInts
from ketflow.saved.rows import SavedColumn, SavedTable


class SavedCentroids(Struct):
    medians: Doubles
    scales: Doubles


class SavedInflation(Struct):
    accepted: Doubles
    pending: Doubles
    last_totals: Doubles


class SavedMeanTests(Struct):
    baseline: Doubles
    statistics: Doubles
    inflation: SavedInflation
    log_penalty: Doubles
    repeat_countdown: Doubles
    calm: Doubles


class SavedTrends(Struct):
    trend_share: Doubles
    repeat_share: Doubles
    steps: Doubles
    ranges: Doubles


class SavedWatchedColumns(Struct):
    columns: list[SavedColumn]
    last_seen: Ints


class SavedValueCounts(Struct):
    tags: ShortInts
    last_seen: ShortInts
    counts: Floats
    statistics: Floats


class SavedVocabulary(Struct):
    has_tokens: Bools
    history: Doubles
    novelty: SavedMeanTests
    values: SavedValueCounts
    class_rows: Doubles
    n_windows: int


class SavedFeatureDetector(Struct):
    watched: SavedWatchedColumns
    centroids: SavedCentroids
    tests: SavedMeanTests
    trends: SavedTrends
    vocabulary: SavedVocabulary
    typical_inflation: float
    n_windows: int


class SavedClassShareDetector(Struct):
    tests: SavedMeanTests


class SavedLossDetector(Struct):
    statistics: Doubles
    inflation: SavedInflation
    n_rows: float
    total: float
    squares: float
    label_changes: float
    chance_changes: float


class SavedWindow(Struct):
    rows: SavedTable
    labels: Ints
    losses: Doubles
    n_blocks: int


class SavedBlockMonitor(Struct):
    false_alarm_rate: float
    n_rows: int
    levels: Floats
    measured_on: tuple[str, int | None] | None
    labelled: SavedFeatureDetector
    unlabelled: SavedFeatureDetector
    class_shares: SavedClassShareDetector
    loss: SavedLossDetector
    waiting_labelled: list[SavedWindow]
    waiting_unlabelled: list[SavedWindow]
    reset_deferred: bool
    recent_labelled: list[SavedTable]


class SavedClassTest(Struct):
    label: int
    centroid: tuple[float, float]
    mean_sse: float
    n_blocks: int
    statistics: Doubles


class SavedPaperMonitor(Struct):
    features: list[str]
    n_rows: int
    tests: list[SavedClassTest]
