"""Records of what the drift tests have learned."""

from msgspec import Struct

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.saved.rows import ColumnRecord, TableRecord


class CentroidsRecord(Struct):
    medians: Doubles
    scales: Doubles


class BaselineRecord(Struct):
    moments: Doubles


class NoiseRecord(Struct):
    settled: Doubles
    held: Doubles
    last_totals: Doubles
    caution: Doubles
    wary_for: Doubles


class HabitsRecord(Struct):
    stillness: Doubles
    repeats: Doubles
    excused: Bools
    ranges: Doubles


class FeatureWatchRecord(Struct):
    columns: list[ColumnRecord]
    last_seen: Ints
    centroids: CentroidsRecord
    baseline: BaselineRecord
    noise: NoiseRecord
    habits: HabitsRecord
    statistics: Doubles
    typical_inflation: float
    n_windows: int
    age: int


class MixWatchRecord(Struct):
    baseline: BaselineRecord
    noise: NoiseRecord
    statistics: Doubles
    age: int


class LossWatchRecord(Struct):
    statistics: Doubles
    noise: NoiseRecord
    n_rows: float
    total: float
    squares: float
    age: int
    label_changes: float
    chance_changes: float


class WindowRecord(Struct):
    rows: TableRecord
    labels: Ints
    losses: Doubles
    n_blocks: int


class GathererRecord(Struct):
    waiting: list[WindowRecord]


class BlockMonitorRecord(Struct):
    false_alarm_rate: float
    n_rows: int
    levels: Floats
    measured_on: tuple[str, int | None] | None
    labelled: FeatureWatchRecord
    unlabelled: FeatureWatchRecord
    mix: MixWatchRecord
    loss: LossWatchRecord
    labelled_rows: GathererRecord
    unlabelled_rows: GathererRecord
    last_look: bool
    primer: list[WindowRecord]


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
