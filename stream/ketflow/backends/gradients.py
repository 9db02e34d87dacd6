"""Gradients for programs that can only run a circuit, written once for every backend.

Those of qiskit-machine-learning run the circuit again for every observable and every weight.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.arguments import as_matrix
from ketflow.backends.base import Evaluator, Pullback
from ketflow.backends.metered import MeteredBackend, check_budget
from ketflow.backends.sampling import draw_signs
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.rotations import RealCircuit

SPSA_STEP = 0.2
_BATCH_FLOATS = 1 << 22


class ShiftedProgram:
    """Differentiates by running the circuit on both sides of each row's angles.

    The parameter-shift rule moves one gate at a time by pi / 2, and is exact. SPSA moves all at
    once by a small step with random signs: two runs a row, for a noisy estimate.
    """

    def __init__(
        self,
        backend: MeteredBackend,
        prepare: Callable[[Circuit, tuple[int, ...]], Evaluator],
        circuit: Circuit,
        masks: tuple[int, ...],
    ) -> None:
        self._backend = backend
        self._n_slots = circuit.n_slots
        self._n_outputs = len(masks)
        # The rule holds for one gate at a time, so gates that share a slot get copies of it.
        gates, sources = list(circuit.gates), list(range(circuit.n_slots))
        taken: set[int] = set()
        for position, gate in enumerate(circuit.gates):
            if gate.slot in taken:
                gates[position] = dataclasses.replace(gate, slot=len(sources))
                sources.append(gate.slot)
            elif gate.slot is not None:
                taken.add(gate.slot)
        self._sources = np.array(sources, np.int64)
        self._program = prepare(Circuit(circuit.n_qubits, tuple(gates), len(sources)), masks)
        # A gate that cannot change the observables has no slope, and is not worth two runs.
        rotations = RealCircuit(circuit).affecting(masks)
        slots = [gates[each.gate].slot for each in rotations if each.slot is not None]
        self._shifted = np.array(slots, np.int64)
        self._spsa = backend.gradient == "spsa"
        self._runs_per_slope = 2 * (min(1, len(slots)) if self._spsa else len(slots))
        self._key = backend.noise_key(circuit)

    def expectations(self, angles: Floats) -> Floats:
        return self._program.expectations(self._per_gate(angles))

    def probabilities(self, angles: Floats) -> Floats:
        return self._program.probabilities(self._per_gate(angles))

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        per_gate = self._per_gate(angles)
        check_budget(self._backend, len(per_gate) * (1 + self._runs_per_slope), jobs=2)

        def pullback(slopes: Floats) -> Floats:
            slopes = as_matrix(slopes, self._n_outputs, len(per_gate), "slopes")
            out = np.zeros((len(per_gate), self._n_slots), np.float32)
            if not self._shifted.size:
                return out
            rule = self._by_spsa if self._spsa else self._by_parameter_shift
            width = max(per_gate.shape[1], self._n_outputs)
            step = max(1, _BATCH_FLOATS // (self._runs_per_slope * width))
            for start in range(0, len(out), step):
                rows = slice(start, start + step)
                by_gate = rule(per_gate[rows], slopes[rows])
                np.add.at(out[rows].T, self._sources[self._shifted], by_gate.T)
            return out

        return self._program.expectations(per_gate), pullback

    def _per_gate(self, angles: Floats) -> Floats:
        return as_matrix(angles, self._n_slots).take(self._sources, axis=1)

    def _by_parameter_shift(self, angles: Floats, slopes: Floats) -> Floats:
        shifts = np.zeros((self._shifted.size, angles.shape[1]), np.float32)
        shifts[np.arange(self._shifted.size), self._shifted] = math.pi / 2
        return self._differences(angles, shifts, slopes) / np.float32(2)

    def _by_spsa(self, angles: Floats, slopes: Floats) -> Floats:
        # Signs follow from the row, so that a replayed stream trains to the same model.
        signs = np.empty((len(angles), self._shifted.size), np.float32)
        draw_signs(angles, signs, self._key)
        shifts = np.zeros((len(angles), 1, angles.shape[1]), np.float32)
        shifts[:, 0, self._shifted] = signs * SPSA_STEP
        scale = np.float32(2 * math.sin(SPSA_STEP))
        return self._differences(angles, shifts, slopes) * signs / scale

    def _differences(self, angles: Floats, shifts: Floats, slopes: Floats) -> Floats:
        """The loss at +shift less that at -shift, to first order: (rows, shifts)."""
        moved = angles[:, None] + np.concatenate([shifts, -shifts], axis=-2)
        values = self._program.expectations(moved.reshape(-1, angles.shape[1]))
        values = values.reshape(len(angles), 2, -1, self._n_outputs)
        differences: Floats = ((values[:, 0] - values[:, 1]) * slopes[:, None]).sum(axis=2)
        return differences
