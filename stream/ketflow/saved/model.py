"""Records of a classifier, and of a drift monitor on its own."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.container import Format
from ketflow.saved.drift import BlockMonitorRecord, PaperMonitorRecord
from ketflow.saved.reuploading import ReuploadingRecord
from ketflow.saved.rows import BlocksRecord, ColumnRecord, TableRecord


class BackendRecord(Struct):
    """It holds no credential."""

    name: str
    shots: int | None
    gradient: str
    budget: int | None
    seed: int
    spent_circuits: int
    spent_shots: int


class PaperRecord(Struct, tag="paper"):
    monitor: PaperMonitorRecord
    selected: list[ColumnRecord]
    lows: Doubles
    spans: Doubles
    weights: Floats
    previous: TableRecord
    previous_labels: Ints


class ParametersRecord(Struct):
    n_qubits: int
    n_layers: int
    block_size: int
    seed: int
    retrain: str
    false_alarm_rate: float
    epochs: int
    replay: float
    entangle: bool
    recipe: str


class ModelRecord(Struct):
    parameters: ParametersRecord
    backend: BackendRecord
    blocks: BlocksRecord
    learner: ReuploadingRecord | PaperRecord
    n_blocks: int
    version: int
    n_drifts: int
    n_failures: int
    drift_pending: bool


class MonitorRecord(Struct):
    backend: BackendRecord
    blocks: BlocksRecord
    monitor: BlockMonitorRecord
    losses: list[float]
    n_alarms: int


MODEL = Format("model", 2, ModelRecord)
MONITOR = Format("drift monitor", 2, MonitorRecord)
