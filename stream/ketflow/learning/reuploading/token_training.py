"""Trains the tokens of one draw by Adagrad, and the gain of each kind of token."""

from typing import Any

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.jit import inline, kernel
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading.embedding import SQUARES, add_tokens
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Draw
from ketflow.learning.reuploading.tokens import Tokens

_RATE = np.float32(0.01)
_FIRST_SQUARES = np.float32(0.1)
# Adagrad forgets a little at each step, so that a common token can still follow a drift.
_KEPT_SQUARES = np.float32(1 - 0.0008)

_GAIN_RATE = 0.15
_GAIN_MEMORY = 20_000  # rows
_GAIN_RANGE = 0.05, 3.0


class TokenTrainer:
    """Works on a copy of the tokens' rows, until `finish`."""

    def __init__(self, network: Network, tokens: Tokens, draw: Draw) -> None:
        self._network, self._tokens, self._draw = network, tokens, draw
        self._excerpt = excerpt = network.embedding.excerpt(tokens.ids, tokens.starts[draw.n_new])
        self._before = excerpt.rows.copy()
        self._heights = tokens.heights * network.gains[0].take(tokens.groups)
        self._arrays = (
            tokens.starts,
            excerpt.positions,
            self._heights,
            excerpt.rows,
            draw.own_angles,
        )
        self._slopes: list[Floats] = []

    def add_to(self, angles: Floats, chosen: Ints) -> None:
        """The chosen rows' tokens, less what each row has itself taught them.

        Otherwise a rare token would give a replayed row's label away, and be trusted for it.
        """
        _add_tokens(angles, chosen, *self._arrays)

    def step(self, slopes: Floats, chosen: Ints) -> None:
        """`slopes` is the gradient of the chosen rows' mean loss, in their angles."""
        _adagrad_step(slopes, chosen, *self._arrays)
        self._slopes.append(slopes)

    def finish(self) -> None:
        """Gains follow how well the tokens, as they were, served the new rows.

        So a field of noise fades, and one that changes from day to day comes to learn faster.
        """
        tokens, draw, gains = self._tokens, self._draw, self._network.gains.reshape(2, -1)
        if not draw.is_sorted:
            shown = np.concatenate(self._slopes), draw.order, draw.n_new
            _step_gains(gains, tokens.groups, *shown, *self._arrays[:3], self._before)
        if not np.isfinite(self._excerpt.rows.sum() + gains.sum()):
            raise DivergedError("training diverged")
        self._network.embedding.absorb(self._excerpt)


@inline
def add_scaled(out: Floats, at: int, source: Floats, row: int, scale: Any) -> None:
    width, start = source.shape[1], at * out.shape[1]
    for lane in range(0, width, simd.LANES):
        term = simd.load_first(source, row * width + lane, width - lane)
        total = simd.fma(term, scale, simd.load_first(out, start + lane, width - lane))
        simd.store_first(out, start + lane, total, width - lane)


@inline
def dot(slopes: Floats, at: int, other: Floats, row: int) -> Any:
    width, total = slopes.shape[1], simd.splat(0)
    for lane in range(0, width, simd.LANES):
        term = simd.load_first(other, row * other.shape[1] + lane, width - lane)
        total = simd.fma(simd.load_first(slopes, at * width + lane, width - lane), term, total)
    return simd.total(total)


@kernel
def _add_tokens(
    angles: Floats,
    chosen: Ints,
    starts: Ints,
    positions: Ints,
    heights: Floats,
    rows: Floats,
    own_angles: Floats,
) -> None:
    for at, row in enumerate(chosen):
        add_scaled(angles, at, own_angles, row, np.float32(-1))
        add_tokens(angles, at, positions, heights, starts[row], starts[row + 1], rows)


@kernel
def _adagrad_step(
    slopes: Floats,
    chosen: Ints,
    starts: Ints,
    positions: Ints,
    heights: Floats,
    rows: Floats,
    own_angles: Floats,
) -> None:
    width, n_rows = np.float32(slopes.shape[1]), np.float32(len(chosen))
    for at, row in enumerate(chosen):
        # The tiny term keeps the sums from decaying into subnormal numbers, which are slow.
        square = dot(slopes, at, slopes, at) * n_rows * n_rows / width + np.float32(1e-20)
        own_step = np.float32(0)
        for token in range(starts[row], starts[row + 1]):
            position, height = positions[token], heights[token]
            if position >= 0:
                total = rows[position, SQUARES] * _KEPT_SQUARES + square * height * height
                step = -_RATE * n_rows * height / np.sqrt(total + _FIRST_SQUARES)
                add_scaled(rows, position, slopes, at, step)
                rows[position, SQUARES], own_step = total, own_step + step * height
        add_scaled(own_angles, row, slopes, at, own_step)


@kernel
def _step_gains(
    gains: Floats,
    groups: Ints,
    slopes: Floats,
    order: Ints,
    n_new: int,
    starts: Ints,
    positions: Ints,
    heights: Floats,
    rows: Floats,
) -> None:
    """One Adagrad step in the gains' logarithms, on the first showing of each new row."""
    gradients, squares = np.zeros(gains.shape[1]), np.zeros(gains.shape[1])
    is_shown = np.zeros(n_new, np.bool_)
    for at, row in enumerate(order):
        if row < n_new and not is_shown[row]:
            is_shown[row] = True
            for token in range(starts[row], starts[row + 1]):
                if positions[token] >= 0:
                    gradient = dot(slopes, at, rows, positions[token]) * heights[token]
                    gradients[groups[token]] += gradient
                    squares[groups[token]] += gradient * gradient
    for group in range(gains.shape[1]):
        if squares[group] > 1e-30:
            gains[1, group] = gains[1, group] * np.exp(-n_new / _GAIN_MEMORY) + squares[group]
            step = _GAIN_RATE * min(max(gradients[group] / np.sqrt(gains[1, group]), -2), 2)
            gain = gains[0, group] * np.exp(-step)
            gains[0, group] = min(max(gain, _GAIN_RANGE[0]), _GAIN_RANGE[1])
