"""From rows to probabilities."""

from typing import Any

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.backends.native import kernels as engine
from ketflow.backends.native.backend import exact_plan
from ketflow.backends.native.plan import Plan
from ketflow.compiled.jit import kernel
from ketflow.compiled.products import affine
from ketflow.data.table import Table
from ketflow.learning.reuploading.calibration import Calibration, calibrated
from ketflow.learning.reuploading.embedding import look_up
from ketflow.learning.reuploading.encoding import encode
from ketflow.learning.reuploading.network import AVERAGE, Network


def predict(
    network: Network,
    calibration: Calibration,
    program: Program,
    rows: Table,
    labels: Ints,
    n_classes: int,
) -> Doubles:
    if network.weights.size or (plan := exact_plan(program, len(rows.spans))) is None:
        encoded = network.encode(rows)
        logits = network.logits(program, encoded)
        return calibration.probabilities(logits, encoded.inputs, labels, n_classes)
    layers = network.to_angles, network.readout, network.gains
    parts = network.encoder.plan, layers, network.embedding.arrays, calibration.arrays
    shares, inputs = _predict_natively(plan, rows.arrays, labels, n_classes, *parts)
    if len(inputs) == 1:
        rows.encoded = network.encoder, inputs
    return shares


@kernel
def _predict_natively(
    plan: Plan,
    rows: Any,
    labels: Ints,
    n_classes: int,
    encoder: Any,
    layers: Any,
    embedding: Any,
    calibration: Any,
) -> tuple[Doubles, Floats]:
    """The same steps in one call. For a single row, each call costs more than its work."""
    to_angles, readout, gains = layers[0][AVERAGE], layers[1][AVERAGE], layers[2][0]
    inputs, starts, ids, heights, groups = encode(rows, encoder, labels[:0])
    angles = affine(inputs, to_angles)
    if len(ids):
        look_up(angles, starts, ids, heights, groups, gains, embedding)
    logits = affine(engine.evaluate(plan, angles, engine.BY_ROW), readout)
    return calibrated(logits, inputs, labels, n_classes, calibration), inputs
