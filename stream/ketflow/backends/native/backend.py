"""The native backend and its programs. Several threads may run one program at once."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.base import Program, Pullback, Usage
from ketflow.backends.checks import as_matrix, check_observables
from ketflow.backends.gradients import Gradient, with_gradient
from ketflow.backends.native import kernels, layout
from ketflow.backends.native.plan import Plan, plan_expectations, plan_probabilities
from ketflow.backends.native.simd import LANES
from ketflow.circuits.circuit import Circuit

KEPT_FLOATS = 4 << 20
"""States are kept for the gradient up to this size (16 MiB). Larger batches run twice."""

_FLOAT32 = np.dtype(np.float32)


class NativeBackend:
    name = "native"

    def __init__(self, shots: int | None, seed: int, gradient: Gradient, usage: Usage) -> None:
        self.shots = shots
        self.seed = seed
        self.gradient = gradient
        self.usage = usage

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        masks = check_observables(circuit, observables)
        compile_plain = functools.partial(NativeProgram, self)
        if self.gradient == "adjoint":
            return compile_plain(circuit, masks)
        return with_gradient(compile_plain, circuit, masks, self.gradient, self.seed)


class _Runner:
    """A plan, with what each call of it needs worked out once."""

    def __init__(self, backend: NativeBackend, plan: Plan) -> None:
        self.backend = backend
        self.plan = plan
        self.n_slots, self.n_outputs = plan[[layout.N_SLOTS, layout.N_OUTPUTS]].tolist()
        self.per_call, self.per_tile = kernels.scratch_sizes(plan)
        # Two circuits given the same angles must not share their noise.
        digest = hashlib.blake2b(b"%d:" % backend.seed + plan.tobytes(), digest_size=7)
        self.key = int.from_bytes(digest.digest())

    def run(self, angles: Floats, n_tiles: int = 1) -> tuple[Floats, Floats]:
        """The outputs, and scratch memory that holds the last `n_tiles`: one, or all."""
        out = np.empty((len(angles), self.n_outputs), _FLOAT32)
        scratch = np.empty(self.per_call + self.per_tile * n_tiles, _FLOAT32)
        kernels.forward(self.plan, angles, out, scratch, n_tiles > 1, 0, 0)
        return out, scratch

    def measure(self, angles: Floats) -> Floats:
        angles = as_matrix(angles, self.n_slots)
        shots = self.backend.shots or 0
        self.backend.usage.spend(len(angles), shots)
        out = np.empty((len(angles), self.n_outputs), _FLOAT32)
        scratch = np.empty(self.per_call + self.per_tile, _FLOAT32)
        kernels.forward(self.plan, angles, out, scratch, False, shots, self.key)
        if shots:
            out /= shots
        return out


class NativeProgram:
    def __init__(self, backend: NativeBackend, circuit: Circuit, masks: tuple[int, ...]) -> None:
        self._backend = backend
        self._circuit = circuit
        self._runner = _Runner(backend, plan_expectations(circuit, masks))
        self._rows_kept = max(1, KEPT_FLOATS // self._runner.per_tile) * LANES

    def expectations(self, angles: Floats) -> Floats:
        return self._runner.measure(angles)

    def probabilities(self, angles: Floats) -> Floats:
        return self._distribution.measure(angles)

    @functools.cached_property
    def _distribution(self) -> _Runner:
        return _Runner(self._backend, plan_probabilities(self._circuit))

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        runner = self._runner
        angles = as_matrix(angles, runner.n_slots)
        n_rows = len(angles)
        if n_rows > self._rows_kept or self._backend.shots:
            return runner.measure(angles), functools.partial(self._rerun, angles.copy())
        self._backend.usage.spend(n_rows, 0)
        values, scratch = runner.run(angles, -(-n_rows // LANES))
        kept = [scratch]

        def pullback(slopes: Floats) -> Floats:
            slopes = as_matrix(slopes, runner.n_outputs, n_rows, "slopes")
            if not kept:
                raise RuntimeError("a pullback can be called only once")
            out = np.empty((n_rows, runner.n_slots), _FLOAT32)
            kernels.backward(runner.plan, slopes, out, kept.pop())
            return out

        return values, pullback

    def _rerun(self, angles: Floats, slopes: Floats) -> Floats:
        """The gradient a tile at a time, running each forward again."""
        runner = self._runner
        slopes = as_matrix(slopes, runner.n_outputs, len(angles), "slopes")
        out = np.empty_like(angles)
        step = max(1, (1 << 16) // runner.per_tile)
        for start in range(0, len(angles), step * LANES):
            rows = slice(start, start + step * LANES)
            _, scratch = runner.run(angles[rows], step)
            kernels.backward(runner.plan, slopes[rows], out[rows], scratch)
        return out
