"""Records of what the default recipe has learned."""

from msgspec import Struct

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.saved.drift import BlockMonitorRecord
from ketflow.saved.rows import ColumnRecord, TableRecord


class EncoderRecord(Struct):
    inputs: list[tuple[ColumnRecord, int, int, float, float]]
    """Each input's column, kind, variant, centre and gain."""


class NetworkRecord(Struct):
    encoder: EncoderRecord
    to_angles: Floats
    readout: Floats


class CalibrationRecord(Struct):
    inverse_temperature: float
    neighbour_distance: float
    bonus: Doubles
    last_inputs: Floats
    last_label: int


class ReplayRecord(Struct):
    rows: TableRecord
    labels: Ints
    arrivals: Ints
    trust: Doubles
    n_seen: int


class ReuploadingRecord(Struct, tag="default"):
    monitor: BlockMonitorRecord
    network: NetworkRecord | None
    calibration: CalibrationRecord
    replay: ReplayRecord
    n_rows: int
    fitted_at: int
    earlier_networks: list[NetworkRecord]
    since_drift: int
