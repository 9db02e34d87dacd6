"""The trained weights on both sides of the circuit: rows to angles, expectations to logits."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.backends.base import Program
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.compiled.products import affine
from ketflow.data.table import Table
from ketflow.hashing import field_key
from ketflow.learning.reuploading.embedding import MAX_TOKENS, Embedding
from ketflow.learning.reuploading.encoding import FLAG_HEIGHT, Encoded, Encoder, Shape
from ketflow.learning.reuploading.tokens import N_PARTS, NO_TOKENS, text_token
from ketflow.saved.container import require

LATEST, AVERAGE = 0, 3

_INITIAL_SPREAD = 0.3


@dataclass
class Network:
    """Each layer is affine, and is a stack of four arrays.

    They are the latest weights, Adam's momentum and variance, and the running average of the
    weights, which predicts.
    """

    encoder: Encoder
    to_angles: Floats
    weights: Floats
    """An ansatz's, which are a layer that has only its bias."""
    readout: Floats
    gains: Floats
    """For each part of each column, and last for all others: the factor on its tokens' angles, and
    Adagrad's sum of its squared gradients."""
    embedding: Embedding
    """Shared with the networks that this one is adapted from and to, until one copies it."""

    def __post_init__(self) -> None:
        shape = 4, len(self.encoder.inputs) + 1, self.embedding.n_slots
        require(self.to_angles.shape == shape, "bad angle weights")
        require(self.weights.ndim == 3 and self.weights.shape[:2] == (4, 1), "bad ansatz weights")
        require(self.readout.ndim == 3 and len(self.readout) == 4 and self.n_classes, "bad readout")
        shape = 2, len(self.encoder.columns) + 1, N_PARTS
        require(self.gains.shape == shape and (self.gains >= 0).all(), "bad gains")
        require(self.is_finite, "a weight is not a finite number")

    @classmethod
    def start(cls, encoder: Encoder, circuit: ModelCircuit, rng: np.random.Generator) -> "Network":
        n_inputs, n_slots = len(encoder.inputs), circuit.n_inputs
        to_angles = np.zeros((4, n_inputs + 1, n_slots), np.float32)
        to_angles[LATEST, :-1] = rng.normal(
            0, _INITIAL_SPREAD / max(1, n_inputs) ** 0.5, (n_inputs, n_slots)
        )
        to_angles[LATEST, -1] = rng.uniform(-np.pi, np.pi, n_slots)
        weights = np.zeros((4, 1, circuit.n_weights), np.float32)
        weights[LATEST] = rng.uniform(-np.pi, np.pi, circuit.n_weights)
        readout = np.zeros((4, len(circuit.observables) + 1, 1), np.float32)
        gains, embedding = _first_gains(encoder), Embedding.empty(n_slots)
        return cls(encoder, to_angles, weights, readout, gains, embedding)

    def fits(self, circuit: ModelCircuit) -> bool:
        sizes = self.to_angles.shape[2], self.weights.shape[2], self.readout.shape[1] - 1
        return sizes == (circuit.n_inputs, circuit.n_weights, len(circuit.observables))

    @property
    def n_classes(self) -> int:
        return int(self.readout.shape[2])

    @property
    def is_finite(self) -> bool:
        layers = self.to_angles, self.weights, self.readout, self.gains
        return math.isfinite(sum(layer.sum() for layer in layers))

    def encode(self, rows: Table) -> Encoded:
        """For predicting, which needs no tokens if none is known."""
        if len(self.embedding):
            return self.encoder.encode(rows)
        return Encoded(self.encoder.encode_inputs(rows), NO_TOKENS)

    def angles(self, rows: Encoded, weights: int = AVERAGE) -> Floats:
        angles = affine(rows.inputs, self.to_angles[weights])
        if len(rows.tokens.ids):
            self.embedding.add_to(angles, rows.tokens, self.gains[0])
        return angles

    def with_weights(self, angles: Floats, weights: int = AVERAGE) -> Floats:
        """The rows' own angles, each followed by the ansatz's weights."""
        if not self.weights.size:
            return angles
        width = angles.shape[1]
        whole = np.empty((len(angles), width + self.weights.shape[2]), np.float32)
        whole[:, :width], whole[:, width:] = angles, self.weights[weights]
        return whole

    def logits(self, program: Program, rows: Encoded, weights: int = AVERAGE) -> Floats:
        expectations = program.expectations(self.with_weights(self.angles(rows, weights), weights))
        return affine(expectations, self.readout[weights])

    def predict(self, program: Program, rows: Table) -> Floats:
        """The logits of rows that are not encoded yet."""
        return self.logits(program, self.encode(rows))

    def renamed(self, names: Ints) -> "Network":
        """The network that predicts `names[c]` where this one predicts c."""
        return replace(self, readout=self.readout.take(names.argsort(), axis=2))

    def detached(self, n_tokens: int = MAX_TOKENS) -> "Network":
        """With its own copy of this many tokens."""
        return replace(self, embedding=self.embedding.most_seen(n_tokens))

    def adapted(self, encoder: Encoder, n_classes: int) -> "Network":
        """A copy to train. New inputs and new classes start with no weight."""
        network = copy.copy(self if encoder is self.encoder else self._rewired(encoder))
        network.to_angles, network.gains = network.to_angles.copy(), network.gains.copy()
        network.weights = network.weights.copy()
        network.readout = np.zeros((*self.readout.shape[:2], n_classes), np.float32)
        network.readout[:, :, : self.n_classes] = self.readout
        return network

    def _rewired(self, encoder: Encoder) -> "Network":
        position = {each[:3]: at for at, each in enumerate(self.encoder.inputs)}
        sources = np.array([position.pop(each[:3], -1) for each in encoder.inputs] + [-1])
        to_angles = self.to_angles.take(sources, axis=1)
        to_angles[:, :-1][:, sources[:-1] < 0] = 0

        was = {column: at for at, column in enumerate(self.encoder.columns)}
        sources = np.array([was.get(column, -1) for column in encoder.columns] + [-1])
        gains = self.gains.take(sources, axis=1)
        gains[:, :-1][:, sources[:-1] < 0] = _first_gains(Encoder())

        embedding = self.embedding
        # What a category's input has learned goes to its token.
        if lost := {
            text_token(field_key(column.name), code & 0xFFFFFFFF): at
            for (column, shape, code), at in position.items()
            if shape == Shape.CATEGORY
        }:
            angles = FLAG_HEIGHT * self.to_angles[AVERAGE, list(lost.values())]
            embedding = embedding.plus(np.array(list(lost)), angles)
        return Network(encoder, to_angles, self.weights, self.readout, gains, embedding)


def _first_gains(encoder: Encoder) -> Floats:
    gains = np.zeros((2, len(encoder.columns) + 1, N_PARTS), np.float32)
    gains[0] = 1
    return gains
