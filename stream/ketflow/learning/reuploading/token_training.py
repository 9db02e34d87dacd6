"""Trains the tokens of one draw by Adagrad, and the gain of each kind of token."""

from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.rows import PAIR, copy_row, dot
from ketflow.compiled.tiles import zeros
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
    """Row `i` has the tokens from `starts[i]` up to `starts[i + 1]`.

    The matrices are padded to whole pairs of vectors, since a load must wait for a masked store.
    """

    starts: Ints
    positions: Ints
    heights: Floats
    angles: Floats
    squares: Floats
    own_angles: Floats
    slopes: Floats
    """Each showing's gradient in its angles."""


_NO_ANGLES = np.empty((0, 0), np.float32)
NO_TOKEN_ROWS = TokenRows(*NO_TOKENS[:3], _NO_ANGLES, NO_TOKENS.heights, _NO_ANGLES, _NO_ANGLES)


class TokenTrainer:
    """Holds a copy of the tokens' `rows` to train, until `finish`."""

    def __init__(self, network: Network, tokens: Tokens, draw: Draw) -> None:
        self._network, self._groups, self._draw = network, tokens.groups, draw
        self._excerpt = excerpt = network.embedding.excerpt(tokens.ids, tokens.starts[draw.n_new])
        heights = tokens.heights * network.gains[0].take(tokens.groups)
        padded = _padded(excerpt.rows, draw.remembered, draw.drawn, draw.n_new, len(draw.order))
        self.rows = TokenRows(tokens.starts, excerpt.positions, heights, *padded)

    def finish(self) -> Floats:
        """Store what was learned, and return the new rows' own angles.

        Gains follow how well the tokens, as they were, served the new rows. So a field of noise
        fades, and one that changes from day to day comes to learn faster.
        """
        draw, rows, gains = self._draw, self.rows, self._network.gains.reshape(2, -1)
        if not draw.is_sorted:
            shown = rows.slopes, draw.order, draw.n_new
            _step_gains(gains, self._groups, *shown, *rows[:3], self._excerpt.rows)
        if not _unpad(rows.angles, rows.squares, gains, self._excerpt.rows):
            raise DivergedError("training diverged")
        self._network.embedding.absorb(self._excerpt)
        _scatter(rows.own_angles[draw.n_new :], draw.drawn, draw.remembered)
        return rows.own_angles[: draw.n_new, : draw.remembered.shape[1]]


@kernel
def _padded(
    rows: Floats, remembered: Floats, drawn: Ints, n_new: int, n_shown: int
) -> tuple[Floats, Floats, Floats, Floats]:
    n_slots = remembered.shape[1]
    width, squares = -(-n_slots // PAIR) * PAIR, np.empty(len(rows), np.float32)
    angles, own_angles = zeros(len(rows), width), zeros(n_new + len(drawn), width)
    for at in range(len(rows)):
        copy_row(angles, at, rows, at, n_slots)
        squares[at] = rows[at, SQUARES]
    for at, row in enumerate(drawn):
        copy_row(own_angles, n_new + at, remembered, row, n_slots)
    return angles, squares, own_angles, zeros(n_shown, width)


@kernel
def _unpad(angles: Floats, squares: Floats, gains: Floats, rows: Floats) -> bool:
    """Says whether all is finite."""
    total = simd.splat(gains.sum())
    for at in range(len(rows)):
        copy_row(rows, at, angles, at, rows.shape[1] + SQUARES)
        rows[at, SQUARES] = squares[at]
        total += squares[at]
    for at in range(0, angles.size, simd.LANES):
        total += simd.load(angles, at)
    return bool(np.isfinite(simd.total(total)))


@kernel
def _scatter(own_angles: Floats, drawn: Ints, remembered: Floats) -> None:
    for at, row in enumerate(drawn):
        copy_row(remembered, row, own_angles, at, remembered.shape[1])


@kernel
def token_angles(angles: Floats, n_slots: int, chosen: Ints, tokens: TokenRows) -> None:
    """Add the chosen rows' tokens, less what each row has itself taught them.

    Otherwise a rare token would give a replayed row's label away, and be trusted for it.
    """
    starts, positions, heights, table, _, own_angles, _ = tokens
    for at, row in enumerate(chosen):
        for lane in range(0, n_slots, simd.LANES):
            place, own = at * angles.shape[1] + lane, row * own_angles.shape[1] + lane
            simd.store(angles, place, simd.load(angles, place) - simd.load(own_angles, own))
    for at, row in enumerate(chosen):
        add_tokens(angles, at, n_slots, positions, heights, simd.pointer(starts, row), table)


@kernel
def adagrad_step(found: Floats, n_slots: int, chosen: Ints, first: int, tokens: TokenRows) -> None:
    """`found` is the gradient of the chosen rows' mean loss. They are shown from `first` on."""
    starts, positions, heights, table, squares, own_angles, slopes = tokens
    n_rows, width = np.float32(len(chosen)), np.float32(n_slots)
    for at in range(len(chosen)):
        copy_row(slopes, first + at, found, at, n_slots)
    for at, row in enumerate(chosen):
        # The tiny term keeps the sums from decaying into subnormal numbers, which are slow.
        square = dot(found, at, found, at, n_slots) * n_rows * n_rows / width + np.float32(1e-20)
        own_step = np.float32(0)
        for token in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            position, height = positions[token], heights[token]
            if position >= 0:
                total = squares[position] * _KEPT_SQUARES + square * height * height
                step = -_RATE * n_rows * height / np.sqrt(total + _FIRST_SQUARES)
                _add_padded(table, position, slopes, first + at, step)
                squares[position], own_step = total, own_step + step * height
        _add_padded(own_angles, row, slopes, first + at, own_step)


@inline
def _add_padded(out: Floats, at: int, source: Floats, row: int, scale: Any) -> None:
    width, lane = out.shape[1], 0
    target, terms = simd.pointer(out, at * width), simd.pointer(source, row * width)
    while lane < width:
        for half in (lane, lane + simd.LANES):
            simd.store(
                target, half, simd.fma(simd.load(terms, half), scale, simd.load(target, half))
            )
        lane += PAIR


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
    is_shown, n_slots = np.zeros(n_new, np.bool_), rows.shape[1] + SQUARES
    for at, row in enumerate(order):
        if row < n_new and not is_shown[row]:
            is_shown[row] = True
            for token in range(starts[row], starts[row + 1]):
                if positions[token] >= 0:
                    gradient = dot(slopes, at, rows, positions[token], n_slots) * heights[token]
                    gradients[groups[token]] += gradient
                    squares[groups[token]] += gradient * gradient
    for group in range(gains.shape[1]):
        if squares[group] > 1e-30:
            gains[1, group] = gains[1, group] * np.exp(-n_new / _GAIN_MEMORY) + squares[group]
            step = _GAIN_RATE * min(max(gradients[group] / np.sqrt(gains[1, group]), -2), 2)
            gain = gains[0, group] * np.exp(-step)
            gains[0, group] = min(max(gain, _GAIN_RANGE[0]), _GAIN_RANGE[1])
