"""Runs circuits on Aer, ideal or with a device's noise.

Aer computes each row's distribution, and shots are drawn from it as on the native engine. That
has the statistics of Aer's own sampler, which spends most of its time writing each shot as text.
It also makes a row's result independent of its batch, which replaying a stream relies on.
"""

import functools
from typing import Any

import numpy as np
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator

from ketflow.arrays import Doubles, Floats
from ketflow.backends.qiskit.backend import QiskitBackend, QiskitProgram, bindings
from ketflow.backends.qiskit.device_noise import NoisyCircuit, on_used_qubits, used_qubits
from ketflow.backends.qiskit.fake_devices import fake_device
from ketflow.backends.qiskit.jobs import Deadline
from ketflow.backends.sampling import draw_shots
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.to_qiskit import to_qiskit
from ketflow.errors import BackendError

# Aer cannot stop a simulation that has begun, so short ones are what lets a timeout take effect.
MAX_ROWS = 2048
MAX_AMPLITUDES = 1 << 21


class AerBackend(QiskitBackend):
    """`device` names one of IBM's fake devices, such as `fake_manila`."""

    def __init__(self, device: str | None = None, **options: Any) -> None:
        self.name = "aer" if device is None else f"aer:{device}"
        self.device, self.is_device = device, device is not None
        super().__init__(**options)
        if device is not None:
            self.check_fits(1, self.known_target)
            self.noise_id = f"{self.name} on qubits {self.qubits}" if self.qubits else self.name

    @property
    def known_target(self) -> Target | None:
        return None if self.device is None else fake_device(self.device)

    def prepare(self, circuit: Circuit, masks: tuple[int, ...]) -> QiskitProgram:
        self.check_fits(circuit.n_qubits, target := self.known_target)
        if target is not None:
            used_qubits(self.transpile(circuit, target))  # Later, each training would fail quietly.
        return AerProgram(self, circuit, masks)


class AerProgram(QiskitProgram):
    _backend: AerBackend

    @functools.cached_property
    def _noisy(self) -> NoisyCircuit:
        if (target := self._backend.known_target) is None:
            noisy = NoisyCircuit(to_qiskit(self._circuit), list(range(self._circuit.n_qubits)))
        else:
            noisy = on_used_qubits(self._backend.transpile(self._circuit, target), target)
        noisy.circuit.save_probabilities(noisy.measured)
        return noisy

    @functools.cached_property
    def _simulator(self) -> AerSimulator:
        options: dict[str, Any] = {"method": "statevector"}
        if (noise := self._noisy.gate_noise) is not None:
            options = {"method": "density_matrix", "noise_model": noise, "fusion_threshold": 1}
        return AerSimulator(runtime_parameter_bind_enable=True, **options)

    @functools.cached_property
    def _key(self) -> int:
        return self._backend.noise_key(self._circuit)

    def _get_ready(self) -> None:
        _ = self._simulator

    def _distributions(self, angles: Floats, deadline: Deadline) -> Doubles:
        bits = self._noisy.circuit.num_qubits * (2 if self._backend.is_device else 1)
        step = max(1, min(MAX_ROWS, MAX_AMPLITUDES >> bits))
        parts = np.split(angles, range(step, len(angles), step))
        return np.concatenate([self._simulate(part, deadline) for part in parts])

    def _simulate(self, angles: Floats, deadline: Deadline) -> Doubles:
        circuit = self._noisy.circuit
        columns = dict(zip(circuit.parameters, bindings(circuit, angles).T, strict=True))
        binds = [columns] if columns else None
        result = deadline.run(lambda: self._simulator.run(circuit, shots=1, parameter_binds=binds))
        if not result.success:
            raise BackendError(f"a job on {self._backend.name} failed: {result.status}")
        found = np.array([experiment.data.probabilities for experiment in result.results])
        # A circuit without parameters runs once for all the rows.
        exact = np.broadcast_to(self._noisy.misread(found.clip(0)), (len(angles), found.shape[1]))
        if not (shots := self._backend.shots):
            return exact
        counts = np.array(exact, np.float32, order="C")
        draw_shots(angles, counts, shots, self._key)
        return counts.astype(np.float64) / shots
