"""Records of what the default recipe has learned."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.drift import SavedBlockMonitor
from ketflow.saved.rows import SavedColumn, SavedField, SavedTable


class SavedEncoder(Struct):
    inputs: list[tuple[SavedColumn, int, int, float, float]]
    """Each input's column, shape, variant, centre and gain."""
    quantities: list[SavedColumn]
    codes: list[SavedColumn]
    counts: list[SavedColumn]
    others: list[SavedColumn]


class SavedEmbedding(Struct):
    ids: Ints
    rows: Floats
    """Each token's angles, Adagrad's sum of its squared gradients, and its sightings."""


class SavedNetwork(Struct):
    encoder: SavedEncoder
    to_angles: Floats
    weights: Floats
    readout: Floats
    gains: Floats
    embedding: SavedEmbedding


class SavedCalibration(Struct):
    inverse_temperature: float
    neighbour_distance: float
    bonus: Doubles
    last_inputs: Floats
    last_label: int


class SavedReplay(Struct):
    rows: SavedTable
    labels: Ints
    weights: Doubles
    times: Doubles
    lots: Doubles
    trust: Doubles
    own_angles: Floats
    n_seen: int
    total_weight: float


class SavedSchedule(Struct):
    noisy_rows: float
    calm_rows: int
    loss: float
    entropy: float
    averaging: float


class SavedRuns(Struct):
    label: int
    length: int
    changes_since_long: int
    is_sorted: bool
    counts: Doubles


class SavedReuploading(Struct, tag="default"):
    monitor: SavedBlockMonitor
    replay: SavedReplay
    network: SavedNetwork | None
    calibration: SavedCalibration
    schedule: SavedSchedule
    runs: SavedRuns
    fields: list[SavedField]
    fitted_at: int
    earlier_networks: list[SavedNetwork]
    since_drift: int
