"""Records of a classifier, and of a drift monitor on its own."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.circuit import SavedCustomCircuit
from ketflow.saved.container import Format
from ketflow.saved.drift import SavedBlockMonitor, SavedPaperMonitor
from ketflow.saved.reuploading import SavedReuploading
from ketflow.saved.rows import SavedBlocks, SavedColumn, SavedField, SavedTable


class SavedUsage(Struct):
    circuits: int
    shots: int
    jobs: int
    seconds: float


class SavedBackend(Struct):
    """It holds no credential."""

    name: str
    shots: int | None
    gradient: str
    budget: int | None
    seed: int
    spent: SavedUsage


class SavedPaper(Struct, tag="paper"):
    monitor: SavedPaperMonitor
    selected: list[SavedColumn]
    lows: Doubles
    spans: Doubles
    weights: Floats
    previous: SavedTable
    previous_labels: Ints
    previous_weights: Doubles
    fields: list[SavedField]


class SavedParameters(Struct):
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
    fields: dict[str, str]
    positive: bool | int | float | str | None
    threshold: float | None
    flag_share: float | None
    custom: SavedCustomCircuit | None


class SavedRecentProbabilities(Struct):
    values: Doubles
    n_seen: int
    surplus: float


class SavedNoiseFit(Struct):
    noise_id: str
    sums: Doubles
    interval: int
    due: int


class SavedModel(Struct):
    parameters: SavedParameters
    backend: SavedBackend
    blocks: SavedBlocks
    learner: SavedReuploading | SavedPaper
    recent: SavedRecentProbabilities
    n_blocks: int
    version: int
    n_drifts: int
    n_failures: int
    drift_pending: bool
    noise: SavedNoiseFit | None


class SavedMonitor(Struct):
    backend: SavedBackend
    blocks: SavedBlocks
    monitor: SavedBlockMonitor
    fields: dict[str, str]
    losses: list[float]
    errors: list[bool]
    n_alarms: int
    is_warning: bool


MODEL = Format("model", 2, SavedModel)
MONITOR = Format("drift monitor", 2, SavedMonitor)
