"""One filter on one backend: from patches, through angles, to decoded values."""

from collections.abc import Iterator, Sequence

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.backends.base import Backend, Evaluator
from ketflow.backends.formulas import CompiledFormulas
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.circuits.quanvolution import Angle, Filter
from ketflow.compiled.jit import kernel
from ketflow.quanvolution.spec import Decoding

# Likeliest states often tie exactly, and each backend's rounding would pick another.
_TIE_TOLERANCE = 1e-4
_MAX_PROBABILITIES = 1 << 20


class AngleTable:
    """A filter's angles as arrays."""

    def __init__(self, angles: Sequence[Angle]) -> None:
        self._pixels = np.array([(*angle.pixels, -1)[:2] for angle in angles], np.int64)
        self._terms = np.array([(angle.scale, angle.offset) for angle in angles], np.float32)

    def of(self, pixels: Floats) -> Floats:
        """(patches, slots) angles, in column order, for (pixels, patches) values."""
        angles = np.empty((len(self._terms), pixels.shape[1]), np.float32)
        _fill_angles(pixels, self._pixels, self._terms, angles)
        return angles.T


class _AngleFormulas:
    def __init__(self, filter_: ParametricCircuit) -> None:
        self._formulas = CompiledFormulas(filter_.formulas)

    def of(self, pixels: Floats) -> Floats:
        return self._formulas.evaluate(pixels.T)


def compile_angles(filter_: Filter | ParametricCircuit) -> AngleTable | _AngleFormulas:
    if isinstance(filter_, Filter):
        return AngleTable(filter_.angles)
    if filter_.formulas.steps:
        return _AngleFormulas(filter_)
    return AngleTable([Angle((pixel,), *rest) for pixel, *rest in filter_.formulas.outputs])


class FilterProgram:
    def __init__(
        self, filter_: Filter | ParametricCircuit, decoding: Decoding, backend: Backend
    ) -> None:
        self._decoding = decoding
        self._n_qubits = filter_.circuit.n_qubits
        self._angles = compile_angles(filter_)
        qubits = [1 << qubit for qubit in range(self._n_qubits)]
        self._program = backend.compile(filter_.circuit, qubits)

    def run(self, pixels: Floats, out: Floats) -> None:
        """Decode (pixels, patches) values into the (outputs, patches) array `out`."""
        angles = self._angles.of(pixels)
        if self._decoding == "mode":
            parts = distributions(self._program, angles, self._n_qubits)
            out[0] = np.concatenate([_ones_in_likeliest_state(part) for part in parts])
        else:
            _share_of_ones(np.ascontiguousarray(self._program.expectations(angles).T), out)


def distributions(program: Evaluator, angles: Floats, n_qubits: int) -> Iterator[Floats]:
    """The rows' probabilities, in parts small enough to hold in memory."""
    step = _MAX_PROBABILITIES >> n_qubits
    for start in range(0, len(angles), step):
        yield program.probabilities(angles[start : start + step])


def _ones_in_likeliest_state(probabilities: Floats) -> Floats:
    """A tie goes to the lowest basis state."""
    tied = probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - _TIE_TOLERANCE)
    return np.asarray(np.bitwise_count(tied.argmax(axis=1)), np.float32)


@kernel
def _fill_angles(values: Floats, pixels: Ints, terms: Floats, angles: Floats) -> None:
    for slot in range(len(terms)):
        scale, offset, column = terms[slot, 0], terms[slot, 1], angles[slot]
        first, second = values[pixels[slot, 0]], values[pixels[slot, 1]]
        if pixels[slot, 1] < 0:
            for patch in range(len(first)):
                column[patch] = scale * first[patch] + offset
        else:
            for patch in range(len(first)):
                column[patch] = scale * first[patch] * second[patch] + offset


@kernel
def _share_of_ones(z: Floats, out: Floats) -> None:
    """Average P(1) = (1 - <Z>) / 2 over the qubits of each output: all of them, or one."""
    group = len(z) // len(out)
    weight = np.float32(0.5 / group)
    for output in range(len(out)):
        totals = out[output]
        totals[:] = 0
        for qubit in range(group):
            column = z[output * group + qubit]
            for patch in range(len(totals)):
                totals[patch] += column[patch]
        for patch in range(len(totals)):
            share = np.float32(0.5) - weight * totals[patch]
            totals[patch] = min(max(share, np.float32(0)), np.float32(1))
