"""Records of what the default recipe has learned."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.drift import SavedBlockMonitor
from ketflow.saved.rows import SavedColumn, SavedField, SavedTable


class SavedEncoder(Struct):
    inputs: list[tuple[SavedColumn, int, int, float, float]]
    """Each input's column, kind, variant, centre and gain."""
    quantities: list[SavedColumn]
    codes: list[SavedColumn]
    counts: list[SavedColumn]


class SavedEmbedding(Struct):
    ids: Ints
    rows: Floats
    """Each token's angles, Adagrad's sum of its squared gradients, and its sightings."""


class SavedNetwork(Struct):
    encoder: SavedEncoder
    to_angles: Floats
    readout: Floats
    embedding: SavedEmbedding


class SavedCalibration(Struct):
    inverse_temperature: float
    neighbour_distance: float
    bonus: Doubles
    last_inputs: Floats
    last_label: int
    offsets: Doubles
    curvature: float


class SavedReplay(Struct):
    rows: SavedTable
    labels: Ints
    weights: Doubles
    arrivals: Ints
    ages: Ints
    trust: Doubles
    n_seen: int
    own: Floats


class SavedPriors(Struct):
    totals: Doubles


class SavedReuploading(Struct, tag="default"):
    monitor: SavedBlockMonitor
    network: SavedNetwork | None
    calibration: SavedCalibration
    replay: SavedReplay
    priors: SavedPriors
    fields: list[SavedField]
    n_rows: int
    settled: float
    fitted_at: int
    earlier_networks: list[SavedNetwork]
    since_drift: int
