"""One training of a network on a draw of rows."""

from functools import cache
from typing import Any

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.base import Program
from ketflow.backends.native import kernels as engine
from ketflow.backends.native.backend import exact_plan
from ketflow.backends.native.plan import Plan
from ketflow.compiled.jit import kernel
from ketflow.learning.learner import DivergedError
from ketflow.learning.randomness import Randomness
from ketflow.learning.reuploading import minibatch
from ketflow.learning.reuploading.minibatch import NOISE_STARTS, Descent, Examples
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Draw
from ketflow.learning.reuploading.schedule import Rates
from ketflow.learning.reuploading.token_training import NO_TOKEN_ROWS, TokenRows, TokenTrainer

_WIDE_ROW = 64  # inputs


def fit(
    network: Network, program: Program, draw: Draw, rates: Rates, rng: Randomness
) -> Floats | None:
    """Take the rows in their order, in mini-batches. Return the new rows' own angles, if any.

    The embedding and the memory change only if all else has gone well.
    """
    (inputs, tokens), order = network.encoder.encode(draw.rows), draw.order
    trainer = TokenTrainer(network, tokens, draw) if len(tokens.ids) else None
    n_steps = -(-len(order) // min(rates.batch_size, len(inputs)))
    noise = _noise(inputs.shape[1] // NOISE_STARTS + 3)
    jitter, seed = network.encoder.is_continuous * np.float32(rates.jitter), rng.seed()
    examples = Examples(inputs, draw.labels, draw.weights, order, n_steps, noise, jitter, seed)
    # Adam moves every weight by about the rate, so a wide row would move the angles too far.
    width = max(1, network.encoder.n_active / _WIDE_ROW)
    descents = (
        Descent(rates.angles / width**0.5, l1=rates.l1 * width ** (1 / 3)),
        Descent(rates.angles),
        Descent(rates.readout, l2=rates.l2),
    )
    layers = network.to_angles, network.weights, network.readout
    job = layers, descents, examples, trainer.rows if trainer else NO_TOKEN_ROWS, rates.averaging
    plan = exact_plan(program, len(order), rates.batch_size)
    if not (_train(program, *job) if plan is None else _train_natively(plan, *job)):
        raise DivergedError("training diverged")
    return trainer.finish() if trainer else None


def _train(
    program: Program,
    layers: Any,
    descents: Any,
    examples: Examples,
    tokens: TokenRows,
    averaging: float,
) -> bool:
    batch = minibatch.start(layers, descents, examples)
    angles = batch.angles[: layers[0].shape[2] + layers[1].shape[2]].T
    n_outputs = layers[2].shape[1] - 1
    for step in range(examples.n_steps):
        n_rows = minibatch.fill_angles(batch, examples, tokens, step)
        batch.expectations.T[:n_rows, :n_outputs], pullback = program.differentiate(
            angles[:n_rows].copy()
        )
        minibatch.differentiate_loss(batch, examples, step)
        angles[:n_rows] = pullback(batch.by_expectation.T[:n_rows, :n_outputs].copy())
        minibatch.descend(batch, examples, tokens, step)
    return minibatch.finish(batch, layers, averaging)


@kernel
def _train_natively(
    plan: Plan, layers: Any, descents: Any, examples: Examples, tokens: TokenRows, averaging: float
) -> bool:
    """`_train` without a return to Python, which would take as long as the steps."""
    batch = minibatch.start(layers, descents, examples)
    scratch = engine.scratch_for(plan, batch.angles.shape[1])
    for step in range(examples.n_steps):
        n_rows = minibatch.fill_angles(batch, examples, tokens, step)
        engine.forward(plan, batch.angles, batch.expectations, scratch, n_rows, engine.BY_COLUMN)
        minibatch.differentiate_loss(batch, examples, step)
        engine.backward(plan, batch.by_expectation, batch.angles, scratch, n_rows, engine.BY_COLUMN)
        minibatch.descend(batch, examples, tokens, step)
    return minibatch.finish(batch, layers, averaging)


@cache
def _noise(n_parts: int) -> Floats:
    """Reading a fixed table from random starts is far cheaper than drawing fresh normals."""
    return np.random.default_rng(0).standard_normal(n_parts * NOISE_STARTS, np.float32)
