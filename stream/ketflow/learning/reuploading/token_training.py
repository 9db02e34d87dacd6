"""Trains the tokens of one draw by Adagrad, and the gain of each kind of token."""

from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.jit import inline, kernel
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading.embedding import SQUARES, add_tokens
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Draw
from ketflow.learning.reuploading.tokens import NO_TOKENS, Tokens

_RATE = np.float32(0.01)
_FIRST_SQUARES = np.float32(0.1)
# Adagrad forgets a little at each step, so that a common token can still follow a drift.
_KEPT_SQUARES = np.float32(1 - 0.0008)

_GAIN_RATE = 0.15
_GAIN_MEMORY = 20_000  # rows
_GAIN_RANGE = 0.05, 3.0


class TokenRows(NamedTuple):
    """Row `i` has the tokens from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    positions: Ints
    heights: Floats
    rows: Floats
    own_angles: Floats
    slopes: Floats
    """Each showing's gradient in its angles."""


_NO_ANGLES = np.empty((0, 0), np.float32)
NO_TOKEN_ROWS = TokenRows(*NO_TOKENS[:3], _NO_ANGLES, _NO_ANGLES, _NO_ANGLES)


class TokenTrainer:
    """Holds a copy of the tokens' `rows` to train, until `finish`."""

    def __init__(self, network: Network, tokens: Tokens, draw: Draw) -> None:
        self._network, self._groups, self._draw = network, tokens.groups, draw
        self._excerpt = excerpt = network.embedding.excerpt(tokens.ids, tokens.starts[draw.n_new])
        self._before = excerpt.rows.copy()
        heights = tokens.heights * network.gains[0].take(tokens.groups)
        slopes = np.empty((len(draw.order), network.embedding.n_slots), np.float32)
        self.rows = TokenRows(
            tokens.starts, excerpt.positions, heights, excerpt.rows, draw.own_angles(), slopes
        )

    def finish(self) -> Floats:
        """Gains follow how well the tokens, as they were, served the new rows.

        So a field of noise fades, and one that changes from day to day comes to learn faster.
        """
        draw, gains = self._draw, self._network.gains.reshape(2, -1)
        if not draw.is_sorted:
            shown = self.rows.slopes, draw.order, draw.n_new
            _step_gains(gains, self._groups, *shown, *self.rows[:3], self._before)
        if not np.isfinite(self._excerpt.rows.sum() + gains.sum()):
            raise DivergedError("training diverged")
        self._network.embedding.absorb(self._excerpt)
        return self.rows.own_angles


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
def token_angles(angles: Floats, chosen: Ints, tokens: TokenRows) -> None:
    """Add the chosen rows' tokens, less what each row has itself taught them.

    Otherwise a rare token would give a replayed row's label away, and be trusted for it.
    """
    starts, positions, heights, rows, own_angles, _ = tokens
    for at, row in enumerate(chosen):
        add_scaled(angles, at, own_angles, row, np.float32(-1))
        add_tokens(angles, at, positions, heights, starts[row], starts[row + 1], rows)


@kernel
def adagrad_step(padded: Floats, order: Ints, first: int, count: int, tokens: TokenRows) -> None:
    """For a part of the order. `padded` is the gradient of its rows' mean loss, in their angles."""
    starts, positions, heights, rows, own_angles, slopes = tokens
    n_slots, n_rows = slopes.shape[1], np.float32(count)
    for at in range(first, first + count):
        row, width = order[at], np.float32(n_slots)
        for lane in range(0, n_slots, simd.LANES):
            own = simd.load(padded, (at - first) * padded.shape[1] + lane)
            simd.store_first(slopes, at * n_slots + lane, own, n_slots - lane)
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
