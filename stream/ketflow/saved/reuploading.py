"""Records of what the default recipe has learned."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.drift import SavedBlockMonitor
from ketflow.saved.rows import SavedColumn, SavedTable


class SavedEncoder(Struct):
    inputs: list[tuple[SavedColumn, int, int, float, float]]
    """Each input's column, kind, variant, centre and gain."""


class SavedNetwork(Struct):
    encoder: SavedEncoder
    to_angles: Floats
    readout: Floats


class SavedCalibration(Struct):
    inverse_temperature: float
    neighbour_distance: float
    bonus: Doubles
    last_inputs: Floats
    last_label: int


class SavedReplay(Struct):
    rows: SavedTable
    labels: Ints
    arrivals: Ints
    trust: Doubles
    n_seen: int


class SavedReuploading(Struct, tag="default"):
    monitor: SavedBlockMonitor
    network: SavedNetwork | None
    calibration: SavedCalibration
    replay: SavedReplay
    n_rows: int
    fitted_at: int
    earlier_networks: list[SavedNetwork]
    since_drift: int
