# mypy: ignore-errors
# ruff: noqa
"""The trained weights on both sides of the circuit: inputs to angles, expectations to logits."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.backends.base import Program
from ketflow.data.table import Table
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading import kernels
from ketflow.learning.reuploading.embedding import Embedding, adagrad_step, add_excerpt
from ketflow.learning.reuploading.replay import Draw
from ketflow.learning.reuploading.encoding import Encoder
from ketflow.saved.container import require

# Mini-batches double in size, for speed, once this many rows are learned.
_BATCH_SIZE = int(float(64))
_SMALL_BATCH_ROWS = 4000
# The deviation of the noise on standardised inputs. It falls once this many rows are learned.
_JITTER = float(0.22)
_JITTER_ROWS = 200
_NOISE_STARTS = 1 << 14
_ANGLE_LEARNING_RATE = float(0.007)
_READOUT_LEARNING_RATE = float(0.1)
_READOUT_WEIGHT_DECAY = float(0.03)
_ANGLE_L1 = float(0.1)
_INITIAL_SPREAD = 0.3
_WIDE_ROW = 64  # inputs


@dataclass
class Network:
    """Each layer is affine, and stacked as (weights, Adam's momentum, Adam's variance)."""

    encoder: Encoder
    to_angles: Floats
    readout: Floats
    embedding: Embedding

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
            0, _INITIAL_SPREAD / max(1, n_inputs) ** 0.5, (n_inputs, n_slots)
        )
        to_angles[0, -1] = rng.uniform(-np.pi, np.pi, n_slots)
        readout = np.zeros((3, n_observables + 1, 1), np.float32)
        return cls(encoder, to_angles, readout, Embedding.empty(n_slots))

    @property
    def n_classes(self) -> int:
        return int(self.readout.shape[2])

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.to_angles).all() and np.isfinite(self.readout).all())

    def angles(self, rows: Table, inputs: Floats) -> Floats:
        """`inputs` are the rows, encoded."""
        angles = kernels.affine(inputs, self.to_angles[0])
        if len(self.embedding):
            self.embedding.add_angles(angles, self.encoder.tokens(rows))
        return angles

    def logits(self, program: Program, rows: Table, inputs: Floats) -> Floats:
        return kernels.affine(program.expectations(self.angles(rows, inputs)), self.readout[0])

    def predict(self, program: Program, rows: Table) -> Floats:
        """The logits of rows that are not encoded yet."""
        return self.logits(program, rows, self.encoder.encode(rows))

    def with_own_tokens(self, n_tokens: int = 1 << 30) -> "Network":
        return replace(self, embedding=self.embedding.most_seen(n_tokens))

    def renamed(self, names: Ints) -> "Network":
        """The network that predicts `names[c]` where this one predicts c."""
        return replace(self, readout=self.readout.take(names.argsort(), axis=2))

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
        return Network(encoder, to_angles, readout, self.embedding)

    def fit(
        self,
        program: Program,
        draw: Draw,
        age: int,
        rng: np.random.Generator,
        rate_scale=(1.0, 1.0),
        own=None,
    ) -> None:
        """Take the rows in `order`, in mini-batches, at a learning rate that falls to a tenth.

        `age` is the number of rows learned so far. A young model needs more noise against
        memorising them.
        """
        rate_scale, maturity = rate_scale
        rows, order = draw.rows, draw.order
        inputs, targets, weights = (
            self.encoder.encode(rows),
            draw.labels[order],
            draw.weights[order],
        )
        tokens = self.encoder.tokens(rows)
        excerpt = self.embedding.excerpt(tokens, draw.n_new)
        sparse = tokens.starts, excerpt.positions, tokens.heights, excerpt.rows
        if own is None:
            own = np.zeros((len(rows), self.to_angles.shape[2]), np.float32)
        P = np.array([float(0.01), float(0.1), float(0.1), float(1), float(1)])
        noise = _noise(inputs.shape[1] // _NOISE_STARTS + 2)
        starts = rng.integers(_NOISE_STARTS, size=len(order))
        jitter = _JITTER * min(1.0, _JITTER_ROWS / age) ** 0.25
        scale = self.encoder.is_continuous * np.float32(jitter)
        # Adam moves every weight by about the rate, so a wide row would move the angles too far.
        width = max(1, self.encoder.n_active / _WIDE_ROW)
        angle_rate, l1 = _ANGLE_LEARNING_RATE / width**0.5, _ANGLE_L1 * width ** (1 / 3)
        batch_size = _BATCH_SIZE if age <= _SMALL_BATCH_ROWS else 2 * _BATCH_SIZE
        n_steps = -(-len(order) // min(batch_size, len(rows)))
        for step in range(n_steps):
            part = slice(step * len(order) // n_steps, (step + 1) * len(order) // n_steps)
            batch = kernels.noisy_rows(inputs, order[part], noise, starts[part], scale)
            angles = kernels.affine(batch, self.to_angles[0])
            if len(excerpt.ids):
                add_excerpt(angles, order[part], *sparse)
                if P[4]:
                    angles -= own[order[part]]
            expectations, pullback = program.differentiate(angles)
            by_logit, by_expectation = kernels.cross_entropy_gradients(
                expectations, targets[part], weights[part], self.readout[0]
            )
            schedule = rate_scale * (1 - float(0.9) * step / n_steps)
            rate = _READOUT_LEARNING_RATE * schedule * maturity ** float(1)
            kernels.adam_step(
                self.readout,
                expectations,
                by_logit,
                rate,
                0.0,
                _READOUT_WEIGHT_DECAY * maturity ** float(1),
            )
            rate = angle_rate * schedule * maturity ** float(1)
            by_angle = pullback(by_expectation)
            kernels.adam_step(self.to_angles, batch, by_angle, rate, l1 * maturity ** float(1), 0.0)
            if len(excerpt.ids):
                adagrad_step(by_angle, order[part], *sparse, draw.n_new, own, P)
        if not (self.is_finite and np.isfinite(excerpt.rows).all()):
            raise DivergedError("training diverged")
        self.embedding.absorb(excerpt)


@cache
def _noise(n_parts: int) -> Floats:
    """Reading a fixed table from random starts is far cheaper than drawing fresh normals."""
    return np.random.default_rng(0).standard_normal(n_parts * _NOISE_STARTS, np.float32)
