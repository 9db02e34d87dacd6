"""One training of a network on a draw of rows."""

from functools import cache

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.base import Program
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading import kernels
from ketflow.learning.reuploading.network import AVERAGE, LATEST, Network
from ketflow.learning.reuploading.replay import Draw
from ketflow.learning.reuploading.schedule import Rates
from ketflow.learning.reuploading.token_training import TokenTrainer

_NOISE_STARTS = 1 << 14
_WIDE_ROW = 64  # inputs


def fit(
    network: Network, program: Program, draw: Draw, rates: Rates, rng: np.random.Generator
) -> None:
    """Take the rows in their order, in mini-batches, at a learning rate that falls to a tenth.

    The embedding changes only if all else has gone well.
    """
    inputs, tokens = network.encoder.encode(draw.rows)
    trainer = TokenTrainer(network, tokens, draw) if len(tokens.ids) else None
    order, targets, weights = draw.order, draw.labels[draw.order], draw.weights[draw.order]
    noise = _noise(inputs.shape[1] // _NOISE_STARTS + 2)
    starts = rng.integers(_NOISE_STARTS, size=len(order))
    scale = network.encoder.is_continuous * np.float32(rates.jitter)
    # Adam moves every weight by about the rate, so a wide row would move the angles too far.
    width = max(1, network.encoder.n_active / _WIDE_ROW)
    angle_rate, l1 = rates.angles / width**0.5, rates.l1 * width ** (1 / 3)
    to_angles, readout = network.to_angles, network.readout
    n_steps = -(-len(order) // min(rates.batch_size, len(inputs)))
    for step in range(n_steps):
        part = slice(step * len(order) // n_steps, (step + 1) * len(order) // n_steps)
        chosen, fall = order[part], 1 - 0.9 * step / n_steps
        batch = kernels.noisy_rows(inputs, chosen, noise, starts[part], scale)
        angles = kernels.affine(batch, to_angles[LATEST])
        if trainer:
            trainer.add_to(angles, chosen)
        expectations, pullback = program.differentiate(network.with_weights(angles, LATEST))
        by_logit, by_expectation = kernels.cross_entropy_gradients(
            expectations, targets[part], weights[part], readout[LATEST]
        )
        by_angle = pullback(by_expectation)
        if network.weights.size:
            by_angle, by_weight = map(np.ascontiguousarray, np.hsplit(by_angle, angles.shape[1:]))
            no_inputs = np.empty((len(chosen), 0), np.float32)
            kernels.adam_step(network.weights, no_inputs, by_weight, rates.angles * fall, 0.0, 0.0)
        kernels.adam_step(readout, expectations, by_logit, rates.readout * fall, 0.0, rates.l2)
        kernels.adam_step(to_angles, batch, by_angle, angle_rate * fall, l1, 0.0)
        if trainer:
            trainer.step(by_angle, chosen)
    if not network.is_finite:
        raise DivergedError("training diverged")
    for layer in (to_angles, network.weights, readout):
        layer[AVERAGE] += (layer[LATEST] - layer[AVERAGE]) * np.float32(rates.averaging)
    if trainer:
        trainer.finish()


@cache
def _noise(n_parts: int) -> Floats:
    """Reading a fixed table from random starts is far cheaper than drawing fresh normals."""
    return np.random.default_rng(0).standard_normal(n_parts * _NOISE_STARTS, np.float32)
