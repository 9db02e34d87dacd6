"""Records of what the drift tests have learned."""

from msgspec import Struct

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.saved.rows import ColumnRecord, TableRecord


class CentroidsRecord(Struct):
    medians: Doubles
    scales: Doubles


class InflationRecord(Struct):
    accepted: Doubles
    pending: Doubles
    last_totals: Doubles


class MeanTestsRecord(Struct):
    baseline: Doubles
    statistics: Doubles
    inflation: InflationRecord
    log_penalty: Doubles
    repeat_countdown: Doubles


class TrendsRecord(Struct):
    trend_share: Doubles
    repeat_share: Doubles
    steps_expected: Bools
    ranges: Doubles


class FeatureDetectorRecord(Struct):
    columns: list[ColumnRecord]
    last_seen: Ints
    centroids: CentroidsRecord
    tests: MeanTestsRecord
    trends: TrendsRecord
    typical_inflation: float
    n_windows: int


class ClassShareDetectorRecord(Struct):
    tests: MeanTestsRecord


class LossDetectorRecord(Struct):
    statistics: Doubles
    inflation: InflationRecord
    n_rows: float
    total: float
    squares: float
    label_changes: float
    chance_changes: float


class WindowRecord(Struct):
    rows: TableRecord
    labels: Ints
    losses: Doubles
    n_blocks: int


class BlockMonitorRecord(Struct):
    false_alarm_rate: float
    n_rows: int
    levels: Floats
    measured_on: tuple[str, int | None] | None
    labelled: FeatureDetectorRecord
    unlabelled: FeatureDetectorRecord
    class_shares: ClassShareDetectorRecord
    loss: LossDetectorRecord
    waiting_labelled: list[WindowRecord]
    waiting_unlabelled: list[WindowRecord]
    reset_deferred: bool
    recent_labelled: list[TableRecord]


class ClassTestRecord(Struct):
    label: int
    centroid: tuple[float, float]
    mean_sse: float
    n_blocks: int
    statistics: Doubles


class PaperMonitorRecord(Struct):
    features: list[str]
    n_rows: int
    tests: list[ClassTestRecord]
