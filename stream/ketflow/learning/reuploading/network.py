"""The trained weights on both sides of the circuit: inputs to angles, expectations to logits."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.backends.base import Program
from ketflow.data.table import Table
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading import kernels
from ketflow.learning.reuploading.encoding import Encoder
from ketflow.saved.container import require

_BATCH = 64
_YOUNG = 4000
# The noise added to standardised inputs in the first rows.
_JITTER = 0.22
_JITTER_ROWS = 200
_ANGLE_RATE = 0.007
_READOUT_RATE = 0.1
_ANGLE_DECAY = 0.05
_READOUT_DECAY = 0.03
_SPARSITY = 0.1
_FIRST_SPREAD = 0.3
# The angles' rate and sparsity are for rows of the usual width, and scale from there.
_USUAL_WIDTH = 64
_MIN_WIDTH = 16
_NOISE_STARTS = 1 << 14


@dataclass
class Network:
    """Each layer is affine, and stacked as (weights, Adam's momentum, Adam's variance)."""

    encoder: Encoder
    to_angles: Floats
    readout: Floats

    def __post_init__(self) -> None:
        require(self.to_angles.ndim == self.readout.ndim == 3, "the weights are out of shape")
        require(self.to_angles.shape[:2] == (3, len(self.encoder.inputs) + 1), "bad angle weights")
        require(len(self.readout) == 3 and self.n_classes, "bad readout weights")
        require(self.is_finite, "a weight is not a finite number")

    @classmethod
    def start(
        cls, encoder: Encoder, n_slots: int, n_observables: int, rng: np.random.Generator
    ) -> "Network":
        n_inputs = len(encoder.inputs)
        to_angles = np.zeros((3, n_inputs + 1, n_slots), np.float32)
        to_angles[0, :-1] = rng.normal(
            0, _FIRST_SPREAD / max(1, n_inputs) ** 0.5, (n_inputs, n_slots)
        )
        to_angles[0, -1] = rng.uniform(-np.pi, np.pi, n_slots)
        return cls(encoder, to_angles, np.zeros((3, n_observables + 1, 1), np.float32))

    @property
    def n_classes(self) -> int:
        return int(self.readout.shape[2])

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.to_angles).all() and np.isfinite(self.readout).all())

    def angles(self, inputs: Floats) -> Floats:
        return kernels.affine(inputs, self.to_angles[0])

    def logits(self, program: Program, inputs: Floats) -> Floats:
        return kernels.affine(program.expectations(self.angles(inputs)), self.readout[0])

    def score(self, program: Program, rows: Table) -> Floats:
        """The logits of rows that are not encoded yet."""
        return self.logits(program, self.encoder.encode(rows))

    def renamed(self, names: Ints) -> "Network":
        """The network that predicts `names[c]` where this one predicts c."""
        return Network(self.encoder, self.to_angles, self.readout.take(names.argsort(), axis=2))

    def adapted(self, encoder: Encoder, n_classes: int) -> "Network":
        """A copy to train. New inputs and new classes start with no weight."""
        if encoder is self.encoder:
            to_angles = self.to_angles.copy()
        else:
            position = {each[:3]: at for at, each in enumerate(self.encoder.inputs)}
            sources = np.array([position.get(each[:3], -1) for each in encoder.inputs] + [-1])
            to_angles = self.to_angles.take(sources, axis=1)
            to_angles[:, :-1][:, sources[:-1] < 0] = 0
        readout = np.zeros((*self.readout.shape[:2], n_classes), np.float32)
        readout[:, :, : self.n_classes] = self.readout
        return Network(encoder, to_angles, readout)

    def fit(
        self,
        program: Program,
        rows: Table,
        labels: Ints,
        order: Ints,
        age: int,
        rng: np.random.Generator,
        boldness: float = 1.0,
    ) -> None:
        """Take the rows in `order`, in mini-batches, at a rate that falls to a tenth.

        `age` is the number of rows learned so far. A young model needs more noise against
        memorising them, and more steps.
        """
        inputs, targets = self.encoder.encode(rows), labels[order]
        noise = _noise(inputs.shape[1] // _NOISE_STARTS + 2)
        starts = rng.integers(_NOISE_STARTS, size=len(order))
        jitter = _JITTER * min(1.0, _JITTER_ROWS / age) ** 0.25
        strength = self.encoder.is_continuous * np.float32(jitter)
        # Adam moves every weight by about the rate, so a wide row would spin the angles.
        width = max(self.encoder.n_active, _MIN_WIDTH) / _USUAL_WIDTH
        rate, sparsity = _ANGLE_RATE / width**0.5, _SPARSITY * width ** (1 / 3)
        to_angles, readout = self.to_angles, self.readout
        n_steps = -(-len(order) // min(_BATCH * (1 if age <= _YOUNG else 2), len(rows)))
        for step in range(n_steps):
            first, end = step * len(order) // n_steps, (step + 1) * len(order) // n_steps
            pace = boldness * (1 - 0.9 * step / n_steps)
            batch, angles = kernels.draw_batch(
                inputs, order[first:end], noise, starts[first:end], strength, to_angles
            )
            expectations, pullback = program.differentiate(angles)
            slopes = kernels.train_readout(
                readout, expectations, targets[first:end], _READOUT_RATE * pace, _READOUT_DECAY
            )
            kernels.adam_step(
                to_angles, batch, pullback(slopes), rate * pace, _ANGLE_DECAY, sparsity
            )
        if not self.is_finite:
            raise DivergedError("training diverged")


@cache
def _noise(n_stretches: int) -> Floats:
    """Reading a fixed table from random starts is far cheaper than drawing fresh normals."""
    return np.random.default_rng(0).standard_normal(n_stretches * _NOISE_STARTS, np.float32)
