"""Runs circuits on any Qiskit V2 sampler or estimator."""

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit.transpiler import Target

from ketflow.arrays import Doubles, Floats
from ketflow.backends.cost import DEFAULT_SHOTS
from ketflow.backends.qiskit.backend import QiskitBackend, QiskitProgram, bindings, walsh_hadamard
from ketflow.backends.qiskit.jobs import Deadline
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.observables import PauliSum
from ketflow.circuits.to_qiskit import to_observable
from ketflow.errors import InputError

MAX_ESTIMATED_QUBITS = 10


class PrimitiveBackend(QiskitBackend):
    """A sampler or an estimator of your own, and the target to transpile for.

    The target defaults to that of the primitive's device, where it has one. A sampler takes
    1,024 shots unless told otherwise. An estimator is asked for the precision 1 / sqrt(shots),
    or for exact values when `shots` is not set. Other options are those of `make_backend`.
    """

    name = "primitive"

    def __init__(
        self,
        primitive: BaseSamplerV2 | BaseEstimatorV2,
        target: Target | None = None,
        *,
        shots: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(primitive, BaseSamplerV2 | BaseEstimatorV2):
            raise InputError(f"expected a V2 sampler or estimator, got {type(primitive).__name__}")
        if shots is None and isinstance(primitive, BaseSamplerV2):
            shots = DEFAULT_SHOTS
        # IBM's primitives have a method where Qiskit's have a property.
        device = getattr(primitive, "backend", None)
        device = device() if callable(device) else device
        if target is None:
            target = getattr(device, "target", None)
        self.is_device = target is not None
        super().__init__(shots=shots, **options)
        if target is None and self.qubits is not None:
            raise InputError("qubits can be chosen only on a target")
        self._connection = primitive, target
        # Only a digest is saved with a model, since options may hold anything.
        # A named device stays the same one when it is calibrated again.
        hardware = getattr(device, "name", None) or getattr(target, "qubit_properties", None)
        # What follows an object's name, as in <NoiseModel on [...]>, changes with the process.
        chosen = re.sub(r"<(\S+) [^<>]*>", r"\1", repr(getattr(primitive, "options", None)))
        traits = repr((type(primitive), chosen, hardware, self.qubits))
        self.noise_id = f"primitive {hashlib.sha256(traits.encode()).hexdigest()[:16]}"

    @property
    def known_target(self) -> Target | None:
        return self._connection[1]

    def prepare(self, circuit: Circuit, masks: tuple[int, ...]) -> QiskitProgram:
        primitive, target = self._connection
        self.check_fits(circuit.n_qubits, target)
        program = SamplerProgram if isinstance(primitive, BaseSamplerV2) else EstimatorProgram
        return program(self, circuit, masks)

    def connect(self) -> tuple[Any, Target | None]:
        return self._connection

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise InputError("a primitive may hold credentials, so its backend cannot be pickled")


class _PrimitiveProgram(QiskitProgram):
    _backend: Any  # has `connect`
    measured: bool

    @functools.cached_property
    def _transpiled(self) -> QuantumCircuit:
        return self._backend.transpile(self._circuit, self._backend.connect()[1], self.measured)

    def _get_ready(self) -> None:
        _ = self._transpiled

    def _run(self, deadline: Deadline, values: Doubles, *observables: Any, **options: Any) -> Any:
        """The data of a job's results. Together they hold one entry a row."""
        primitive, _ = self._backend.connect()
        # Given several rows for a circuit without parameters, Aer's primitives run only the first.
        parts = [values] if values.size else np.split(values, len(values))
        pubs = [(self._transpiled, *observables, part) for part in parts]
        return [result.data for result in deadline.run(lambda: primitive.run(pubs, **options))]


class SamplerProgram(_PrimitiveProgram):
    """Measures each qubit into its own bit wherever the layout puts it."""

    measured = True

    def _distributions(self, angles: Floats, deadline: Deadline) -> Doubles:
        values = bindings(self._transpiled, angles)
        results = self._run(deadline, values, shots=self._backend.shots)
        packed = np.concatenate([data.meas.array for data in results])
        # Shots are (rows, shots, bytes), with the highest byte first.
        states = packed[..., -1].astype(np.uint16)
        if packed.shape[-1] > 1:
            states |= packed[..., 0].astype(np.uint16) << 8
        size = 1 << self._circuit.n_qubits
        return np.array([np.bincount(row, minlength=size) / len(row) for row in states])


class EstimatorProgram(_PrimitiveProgram):
    """Maps each observable through the layout."""

    measured = False

    def expectations(self, angles: Floats) -> Floats:
        job = functools.partial(self._estimate, self._masks)
        return self._in_batches(angles, len(self._masks), job)

    def probabilities(self, angles: Floats) -> Floats:
        if self._circuit.n_qubits > MAX_ESTIMATED_QUBITS:
            raise InputError(
                f"an estimator gives distributions on at most {MAX_ESTIMATED_QUBITS} qubits: "
                "use a sampler"
            )
        return super().probabilities(angles)

    def _distributions(self, angles: Floats, deadline: Deadline) -> Doubles:
        size = 1 << self._circuit.n_qubits
        # Each estimate has its own error, which can take a probability below zero.
        weights = walsh_hadamard(self._estimate(range(size), angles, deadline)).clip(0)
        distributions: Doubles = weights / weights.sum(axis=1, keepdims=True)
        return distributions

    def _estimate(self, masks: Sequence[int], angles: Floats, deadline: Deadline) -> Doubles:
        circuit, shots = self._transpiled, self._backend.shots
        values = np.ones((len(angles), len(masks)))
        if asked := [i for i, mask in enumerate(masks) if mask]:
            products = (PauliSum.of_mask(masks[i], self._circuit.n_qubits) for i in asked)
            observables = [to_observable(each).apply_layout(circuit.layout) for each in products]
            rows, precision = bindings(circuit, angles)[:, None], shots**-0.5 if shots else 0.0
            results = self._run(deadline, rows, observables, precision=precision)
            found = np.concatenate([data.evs for data in results])
            values[:, asked] = found.reshape(len(angles), len(asked))
        return values.clip(-1, 1)
