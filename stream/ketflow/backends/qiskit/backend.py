"""What the Qiskit backends share: transpiling once, batches, and the choice of gradient."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit import QiskitError, QuantumCircuit
from qiskit.transpiler import Target, generate_preset_pass_manager

from ketflow.arrays import Doubles, Floats
from ketflow.backends.arguments import as_matrix
from ketflow.backends.base import DEFAULT_TIMEOUT, Evaluator, Program
from ketflow.backends.cost import REPETITION_DELAY, TYPICAL_SHOT_SECONDS, CircuitCost
from ketflow.backends.metered import MeteredBackend, check_budget
from ketflow.backends.native.backend import compile_elsewhere
from ketflow.backends.qiskit.jobs import Deadline, describe
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.to_qiskit import to_qiskit
from ketflow.errors import BackendError, InputError, KetflowError


class QiskitBackend(MeteredBackend):
    """`qubits` names the device's qubits to use; a circuit of n qubits takes the first n."""

    def __init__(
        self,
        *,
        qubits: Sequence[int] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, got {timeout}")
        self.timeout = timeout
        self.qubits = None if qubits is None else list(qubits)
        self._transpiled: dict[tuple[Circuit, Target | None, bool], QuantumCircuit] = {}

    @abstractmethod
    def prepare(self, circuit: Circuit, masks: tuple[int, ...]) -> Evaluator: ...

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        return compile_elsewhere(self, self.prepare, circuit, observables)

    @property
    @abstractmethod
    def known_target(self) -> Target | None:
        """The device's, as far as it is known without connecting."""

    def planned_cost(self, circuit: Circuit) -> CircuitCost:
        if (target := self.known_target) is None:
            return super().planned_cost(circuit)
        transpiled = self.transpile(circuit, target)
        try:
            shot_seconds = REPETITION_DELAY + transpiled.estimate_duration(target)
        except QiskitError:  # A target need not give durations.
            shot_seconds = TYPICAL_SHOT_SECONDS
        sizes = transpiled.size(), transpiled.depth(), transpiled.num_nonlocal_gates()
        return CircuitCost(circuit.n_qubits, *sizes, shot_seconds)

    def check_fits(self, n_qubits: int, target: Target | None) -> None:
        size = None if target is None else target.num_qubits
        if self.qubits and not (
            len(set(self.qubits)) == len(self.qubits)
            and all(0 <= qubit < (size or qubit + 1) for qubit in self.qubits)
        ):
            raise InputError(f"qubits must be distinct qubits of {self.name}, got {self.qubits}")
        offered = size if self.qubits is None else len(self.qubits)
        if offered is not None and n_qubits > offered:
            raise InputError(f"the circuit needs {n_qubits} qubits, and {self.name} has {offered}")

    def transpile(
        self, circuit: Circuit, target: Target | None, measured: bool = True
    ) -> QuantumCircuit:
        """Plans and programs share the result, so it must not be changed."""
        if (key := (circuit, target, measured)) not in self._transpiled:
            result = to_qiskit(circuit)
            if measured:
                result.measure_all()
            if target is not None:
                self.check_fits(circuit.n_qubits, target)
                layout = self.qubits and self.qubits[: circuit.n_qubits]
                result = generate_preset_pass_manager(
                    2, target=target, initial_layout=layout, seed_transpiler=0
                ).run(result)
            self._transpiled[key] = result
        return self._transpiled[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_transpiled": {}}


class QiskitProgram(ABC):
    """Runs rows as jobs. Subclasses transpile on first use, in cached properties."""

    def __init__(self, backend: QiskitBackend, circuit: Circuit, masks: tuple[int, ...]) -> None:
        self._backend = backend
        self._circuit = circuit
        self._masks = list(masks)

    def expectations(self, angles: Floats) -> Floats:
        def job(rows: Floats, deadline: Deadline) -> Doubles:
            return walsh_hadamard(self._distributions(rows, deadline))[:, self._masks]

        return self._in_batches(angles, len(self._masks), job)

    def probabilities(self, angles: Floats) -> Floats:
        return self._in_batches(angles, 1 << self._circuit.n_qubits, self._distributions)

    @abstractmethod
    def _get_ready(self) -> None:
        """Connect, and do whatever else may fail before a job is sent."""

    @functools.cached_property
    def _cost(self) -> CircuitCost:
        self._get_ready()
        return self._backend.planned_cost(self._circuit)

    @abstractmethod
    def _distributions(self, angles: Floats, deadline: Deadline) -> Doubles:
        """One job's distribution over basis states for each row."""

    def _in_batches(
        self, angles: Floats, width: int, job: Callable[[Floats, Deadline], Doubles]
    ) -> Floats:
        backend = self._backend
        angles = as_matrix(angles, self._circuit.n_slots)
        if not np.isfinite(angles).all():
            raise BackendError(f"an angle is not finite, so nothing was sent to {backend.name}")
        out = np.empty((len(angles), width), np.float32)
        if not out.size:
            return out
        check_budget(backend, len(angles), jobs=1)
        deadline = Deadline(backend.name, backend.timeout)
        for rows in backend.jobs(deadline.call(lambda: self._cost), len(angles)):
            try:
                out[rows] = job(angles[rows], deadline).reshape(out[rows].shape)
            except KetflowError:
                raise
            except Exception as error:
                problem = f"a job on {backend.name} gave an unreadable result: {describe(error)}"
                raise BackendError(problem) from None
        # A model would carry one NaN into every later prediction.
        if not np.isfinite(out).all():
            raise BackendError(f"a job on {backend.name} gave a result that is not a number")
        return out

    def __getstate__(self) -> dict[str, Any]:
        cached = functools.cached_property
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached)
        }


def bindings(circuit: QuantumCircuit, angles: Floats) -> Doubles:
    """The columns of the parameters that transpiling has left, in the circuit's order."""
    return angles[:, [parameter.index for parameter in circuit.parameters]].astype(np.float64)


def walsh_hadamard(rows: Doubles) -> Doubles:
    """Takes each distribution to the expectations of all products of Z, indexed by bit mask."""
    n_rows, size = rows.shape
    for _ in range(size.bit_length() - 1):
        even, odd = rows[:, ::2], rows[:, 1::2]
        rows = np.concatenate([even + odd, even - odd], axis=1)
    return rows.reshape(n_rows, size)
