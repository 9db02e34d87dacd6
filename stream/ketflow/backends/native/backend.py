"""The native backend and its programs. Several threads may run one program at once."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.arguments import FLOAT32, as_matrix, check_observables
from ketflow.backends.base import Evaluator, Program, Pullback
from ketflow.backends.gradients import ShiftedProgram
from ketflow.backends.metered import MeteredBackend
from ketflow.backends.native import kernels, layout
from ketflow.backends.native.plan import Plan, plan_expectations, plan_probabilities
from ketflow.circuits.circuit import Circuit
from ketflow.compiled.simd import LANES

KEPT_FLOATS = 4 << 20
"""States are kept for the gradient up to this size (16 MiB). A larger batch runs forward twice."""
_CACHED_FLOATS = 1 << 16


class NativeBackend(MeteredBackend):
    name = "native"

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        return compile_natively(self, circuit, observables)


def compile_natively(
    backend: MeteredBackend, circuit: Circuit, observables: Sequence[int]
) -> Program:
    masks = check_observables(circuit, observables)
    if backend.gradient == "adjoint":
        return NativeProgram(backend, circuit, masks)
    return ShiftedProgram(backend, functools.partial(NativeProgram, backend), circuit, masks)


def compile_elsewhere(
    backend: MeteredBackend,
    prepare: Callable[[Circuit, tuple[int, ...]], Evaluator],
    circuit: Circuit,
    observables: Sequence[int],
) -> Program:
    """For a backend that can only run circuits, each of which it `prepare`s."""
    masks = check_observables(circuit, observables)
    if backend.gradient == "adjoint":
        return NativelyTrainedProgram(backend, prepare(circuit, masks), circuit, masks)
    return ShiftedProgram(backend, prepare, circuit, masks)


class _Runner:
    """A plan, with what each call of it needs worked out once."""

    def __init__(self, backend: MeteredBackend, circuit: Circuit, plan: Plan) -> None:
        self.backend = backend
        self.plan = plan
        self.n_slots = circuit.n_slots
        self.n_outputs = int(plan[layout.N_OUTPUTS])
        self.per_tile = kernels.tile_size(plan)
        self.key = backend.noise_key(circuit)

    def measure(self, angles: Floats) -> Floats:
        """Exact values for an array in column order come in column order, and sooner."""
        if isinstance(angles, np.ndarray) and angles.flags.fnc and not self.backend.shots:
            return self._measure_columns(angles)
        angles = as_matrix(angles, self.n_slots)
        self.backend.spend(len(angles))
        if not (shots := self.backend.shots):
            return kernels.evaluate(self.plan, angles, False)
        out = np.empty((len(angles), self.n_outputs), FLOAT32)
        kernels.sample(self.plan, angles, out, kernels.scratch_for(self.plan, 1), shots, self.key)
        return out

    def _measure_columns(self, angles: Floats) -> Floats:
        columns = as_matrix(angles.T, len(angles), self.n_slots, "transposed angles")
        self.backend.spend(len(angles))
        return kernels.evaluate(self.plan, columns, True).T

    def keep(self, angles: Floats) -> tuple[Floats, Floats]:
        """The exact outputs, and scratch memory that holds every row's state."""
        out = np.empty((len(angles), self.n_outputs), FLOAT32)
        scratch = kernels.scratch_for(self.plan, len(angles))
        kernels.forward(self.plan, angles, out, scratch, len(angles), False)
        return out, scratch

    def pull_back(self, slopes: Floats, out: Floats, scratch: Floats) -> None:
        kernels.backward(self.plan, slopes, out, scratch, len(slopes), False)


def exact_plan(program: Program, n_runs: int, n_kept: int = 0) -> Plan | None:
    """For a kernel to make so many runs itself, which this counts, and to keep so many states.

    None if the program is more than a plan's exact values, or if the states are too large.
    """
    if (
        not isinstance(program, NativeProgram)
        or program._backend.shots
        or n_kept > program._rows_kept
    ):
        return None
    program._backend.spend(n_runs)
    return program._runner.plan


class NativeProgram:
    def __init__(self, backend: MeteredBackend, circuit: Circuit, masks: tuple[int, ...]) -> None:
        self._backend = backend
        self._circuit = circuit
        self._runner = _Runner(backend, circuit, plan_expectations(circuit, masks))
        self._rows_kept = max(1, KEPT_FLOATS // self._runner.per_tile) * LANES

    def expectations(self, angles: Floats) -> Floats:
        return self._runner.measure(angles)

    def probabilities(self, angles: Floats) -> Floats:
        return self._distribution.measure(angles)

    @functools.cached_property
    def _distribution(self) -> _Runner:
        return _Runner(self._backend, self._circuit, plan_probabilities(self._circuit))

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        runner = self._runner
        angles = as_matrix(angles, runner.n_slots)
        n_rows = len(angles)
        if n_rows > self._rows_kept or self._backend.shots:
            return runner.measure(angles), functools.partial(self._rerun, angles.copy())
        self._backend.spend(n_rows)
        values, scratch = runner.keep(angles)
        kept = [scratch]

        def pullback(slopes: Floats) -> Floats:
            slopes = as_matrix(slopes, runner.n_outputs, n_rows, "slopes")
            if not kept:
                raise RuntimeError("a pullback can be called only once")
            out = np.empty((n_rows, runner.n_slots), FLOAT32)
            runner.pull_back(slopes, out, kept.pop())
            return out

        return values, pullback

    def _rerun(self, angles: Floats, slopes: Floats) -> Floats:
        """The gradient, running forward again for as many rows at a time as stay in cache."""
        runner = self._runner
        slopes = as_matrix(slopes, runner.n_outputs, len(angles), "slopes")
        out = np.empty_like(angles)
        step = max(1, _CACHED_FLOATS // runner.per_tile) * LANES
        for start in range(0, len(angles), step):
            rows = slice(start, start + step)
            runner.pull_back(slopes[rows], out[rows], runner.keep(angles[rows])[1])
        return out


class NativelyTrainedProgram:
    """Predicts on a device and trains on the native engine, which costs the device nothing.

    Training takes the device's number of shots: a model trained without shot noise relies on
    expectations too small to measure.
    """

    def __init__(
        self, backend: MeteredBackend, device: Evaluator, circuit: Circuit, masks: tuple[int, ...]
    ) -> None:
        self._device = device
        trainer = NativeBackend(shots=backend.shots, seed=backend.seed, gradient="adjoint")
        self._native = trainer.compile(circuit, masks)

    def expectations(self, angles: Floats) -> Floats:
        return self._device.expectations(angles)

    def probabilities(self, angles: Floats) -> Floats:
        return self._device.probabilities(angles)

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        return self._native.differentiate(angles)
