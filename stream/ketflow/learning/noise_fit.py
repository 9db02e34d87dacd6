"""Fits the readout to a noisy backend, for a model that trains on the native engine.

Noise shrinks and shifts each expectation. A line from the exact value to the measured one, for each
observable, describes that well, and needs no labels. Predictions undo the line before the readout.
That magnifies the scatter about it, so training adds as much, and learns to do without the
observables that the backend blurs most.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.backends.base import Backend, Program, Pullback
from ketflow.backends.rehearsal import REHEARSED
from ketflow.saved.container import require

SAMPLE_ROWS = 64

# Fits grow ever rarer, so that a stream of any length can be learned on a small budget.
_FIRST_INTERVAL = 128  # rows
_GROWTH = 4
# A line needs its rows to differ, even where a block has few.
_JITTER = 0.3
_KEPT = 0.5  # of the earlier samples' weight
_LEAST_GAIN = 0.05


class Lines(NamedTuple):
    """measured = gains * exact + offsets, give or take `scatter`."""

    gains: Floats
    offsets: Floats
    scatter: Floats


@dataclass(frozen=True)
class NoiseFit:
    noise_id: str
    sums: Doubles
    """For each observable, of 1, x, y, x * x, x * y and y * y, with x exact and y measured."""
    interval: int
    due: int
    """The number of rows learned at which to measure again."""

    def __post_init__(self) -> None:
        require(self.sums.ndim == 2 and len(self.sums) == 6, "the fit to noise is out of shape")
        in_range = (abs(self.sums) < 1e12).all() and (self.sums[0] > 2).all()
        require(in_range and 0 < self.interval < 1 << 60, "the fit to noise is out of range")

    @classmethod
    def measure(
        cls, noise_id: str, exact: Floats, measured: Floats, n_learned: int, earlier: Self | None
    ) -> Self:
        x, y = exact.astype(np.float64), measured.astype(np.float64)
        sums = np.array([np.ones_like(x), x, y, x * x, x * y, y * y]).sum(axis=1)
        interval = _FIRST_INTERVAL
        if earlier:
            sums, interval = sums + _KEPT * earlier.sums, _GROWTH * earlier.interval
        return cls(noise_id, sums, interval, n_learned + interval)

    def is_for(self, backend: Backend) -> bool:
        """Its rehearsal goes on from a backend's fit, but never the other way round."""
        own = self.noise_id, self.noise_id + REHEARSED
        return needs_fit(backend) and backend.noise_id in own

    @cached_property
    def lines(self) -> Lines:
        n = self.sums[0]
        x, y, xx, xy, yy = self.sums[1:] / n
        xx, xy, yy = np.maximum(xx - x * x, 0) + 1e-9, xy - x * y + 1e-9, yy - y * y
        slopes = xy / xx
        errors = (np.maximum(yy - slopes * xy, 0) + 1e-9) / (xx * (n - 2))
        # Empirical Bayes: an observable that hardly varies takes its gain from the others.
        usual = np.average(slopes, weights=1 / errors)
        spread = max(np.average((slopes - usual) ** 2 - errors, weights=1 / errors), 1e-6)
        gains = np.maximum(usual + (slopes - usual) * spread / (spread + errors), _LEAST_GAIN)
        scatter = np.sqrt(np.maximum(yy - 2 * gains * xy + gains**2 * xx, 0))
        return Lines(*np.array([gains, y - gains * x, scatter], np.float32))

    def corrected(self, program: Program) -> Program:
        """The backend's program, with the lines undone."""
        return _Corrected(program, self.lines)

    def imitated(self, simulator: Program, rng: np.random.Generator) -> Program:
        """An exact program, with as much scatter as the corrected one has."""
        return _Scattered(simulator, self.lines.scatter / self.lines.gains, rng)


def needs_fit(backend: Backend) -> bool:
    """The other gradients run on the backend, so all the weights see its noise already."""
    return backend.gradient == "adjoint" and backend.noise_id is not None


def sample_near(angles: Floats, n_inputs: int, rng: np.random.Generator) -> Floats:
    """Angles to measure at, spread over these rows. Weights are left as they are."""
    sample = angles[np.arange(SAMPLE_ROWS) * len(angles) // SAMPLE_ROWS]
    sample[:, :n_inputs] += rng.normal(0, _JITTER, (SAMPLE_ROWS, n_inputs))
    return sample


@dataclass
class _Corrected:
    program: Program
    lines: Lines

    def expectations(self, angles: Floats) -> Floats:
        return (self.program.expectations(angles) - self.lines.offsets) / self.lines.gains

    def probabilities(self, angles: Floats) -> Floats:
        return self.program.probabilities(angles)

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        return self.program.differentiate(angles)  # which is native, and has no line to undo


@dataclass
class _Scattered:
    program: Program
    scatter: Floats
    rng: np.random.Generator

    def expectations(self, angles: Floats) -> Floats:
        return self._scattered(self.program.expectations(angles))

    def probabilities(self, angles: Floats) -> Floats:
        return self.program.probabilities(angles)

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        exact, pullback = self.program.differentiate(angles)
        return self._scattered(exact), pullback

    def _scattered(self, exact: Floats) -> Floats:
        return exact + self.scatter * self.rng.standard_normal(exact.shape, np.float32)
