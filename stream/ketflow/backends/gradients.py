"""Gradients from circuit runs alone, written once for every backend."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.base import Program, Pullback
from ketflow.backends.checks import as_matrix
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.rotations import RealCircuit

Gradient: TypeAlias = Literal["adjoint", "parameter-shift", "spsa"]

SPSA_STEP = 0.2
_BATCH_FLOATS = 1 << 22


class Evaluator(Protocol):
    """A program that need not know its gradient."""

    def expectations(self, angles: Floats) -> Floats: ...

    def probabilities(self, angles: Floats) -> Floats: ...


Compiler: TypeAlias = Callable[[Circuit, tuple[int, ...]], Evaluator]


def with_gradient(
    compile_plain: Compiler, circuit: Circuit, masks: tuple[int, ...], gradient: Gradient, seed: int
) -> Program:
    return ShiftedProgram(compile_plain, circuit, masks, gradient, seed)


class ShiftedProgram:
    """Differentiates by running the circuit on both sides of each row's angles.

    The parameter-shift rule moves one gate at a time by pi / 2, and is exact. SPSA moves all at
    once by a small step with random signs: two runs a row, for a noisy estimate.
    """

    def __init__(
        self,
        compiler: Compiler,
        circuit: Circuit,
        masks: tuple[int, ...],
        rule: Gradient,
        seed: int,
    ) -> None:
        self._rule = rule
        self._seed = seed
        self._n_slots = circuit.n_slots
        self._n_outputs = len(masks)
        # The rule holds for one gate at a time, so each gate gets a slot of its own.
        gates = list(circuit.gates)
        turning = [i for i, gate in enumerate(gates) if gate.slot is not None]
        self._slots = np.array([gates[i].slot for i in turning], np.int64)
        for slot, i in enumerate(turning):
            gates[i] = dataclasses.replace(gates[i], slot=slot)
        self._program = compiler(Circuit(circuit.n_qubits, tuple(gates), len(turning)), masks)
        # A gate that the observables cannot see has no slope, and is not worth two runs.
        seen = {rotation.gate for rotation in RealCircuit(circuit).seen_by(masks)}
        self._live = np.flatnonzero([i in seen for i in turning])

    def expectations(self, angles: Floats) -> Floats:
        return self._program.expectations(self._per_gate(angles))

    def probabilities(self, angles: Floats) -> Floats:
        return self._program.probabilities(self._per_gate(angles))

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        per_gate = self._per_gate(angles)

        def pullback(slopes: Floats) -> Floats:
            slopes = as_matrix(slopes, self._n_outputs, len(per_gate), "slopes")
            out = np.zeros((len(per_gate), self._n_slots), np.float32)
            if self._live.size and len(out):
                rule = self._spsa if self._rule == "spsa" else self._parameter_shift
                np.add.at(out.T, self._slots[self._live], rule(per_gate, slopes).T)
            return out

        return self._program.expectations(per_gate), pullback

    def _per_gate(self, angles: Floats) -> Floats:
        return as_matrix(angles, self._n_slots).take(self._slots, axis=1)

    def _parameter_shift(self, angles: Floats, slopes: Floats) -> Floats:
        shifts = np.eye(angles.shape[1], dtype=np.float32)[self._live] * np.float32(math.pi / 2)
        step = max(1, _BATCH_FLOATS // (2 * len(shifts) * max(angles.shape[1], self._n_outputs)))
        parts = [
            self._differences(angles[row : row + step], shifts, slopes[row : row + step])
            for row in range(0, len(angles), step)
        ]
        return np.concatenate(parts) / np.float32(2)

    def _spsa(self, angles: Floats, slopes: Floats) -> Floats:
        # Signs follow from the row, so that a replayed stream trains to the same model.
        keys = np.array(
            [zlib.crc32(row.tobytes(), self._seed % 2**32) for row in angles], np.uint64
        )
        signs = _signs(keys, self._live.size)
        shifts = np.zeros((len(angles), 1, angles.shape[1]), np.float32)
        shifts[:, 0, self._live] = signs * SPSA_STEP
        return (
            self._differences(angles, shifts, slopes) * signs / np.float32(2 * math.sin(SPSA_STEP))
        )

    def _differences(self, angles: Floats, shifts: Floats, slopes: Floats) -> Floats:
        """The loss at +shift less that at -shift, to first order: (rows, shifts)."""
        moved = angles[:, None] + np.concatenate([shifts, -shifts], axis=-2)
        values = self._program.expectations(moved.reshape(-1, angles.shape[1]))
        values = values.reshape(len(angles), 2, -1, self._n_outputs)
        differences: Floats = ((values[:, 0] - values[:, 1]) * slopes[:, None]).sum(axis=2)
        return differences


def _signs(keys: np.ndarray, count: int) -> Floats:
    bits = [np.random.default_rng(key).integers(2, size=count) for key in keys]
    return (np.array(bits) * 2 - 1).astype(np.float32)
