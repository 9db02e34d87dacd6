"""Runs circuits on a device of IBM Quantum, through its sampler."""

from typing import Any

from qiskit.transpiler import Target

from ketflow.backends.cost import DEFAULT_SHOTS
from ketflow.backends.qiskit.backend import QiskitBackend, QiskitProgram
from ketflow.backends.qiskit.fake_devices import fake_device, fake_device_kinds
from ketflow.backends.qiskit.primitives import SamplerProgram
from ketflow.circuits.circuit import Circuit

DEFAULT_BUDGET = 1000


class IBMBackend(QiskitBackend):
    """Qiskit finds the account: a saved one, or its `QISKIT_IBM_*` variables.

    Nothing connects before the first job, so an estimate needs no account. Time on a device is
    paid for, so there is always a budget.
    """

    is_device = True

    def __init__(
        self, device: str, *, shots: int | None = None, budget: int | None = None, **options: Any
    ) -> None:
        self.name = self.noise_id = f"ibm:{device}"
        super().__init__(
            shots=DEFAULT_SHOTS if shots is None else shots,
            budget=DEFAULT_BUDGET if budget is None else budget,
            **options,
        )
        self._device = device
        self._connection: tuple[Any, Target] | None = None

    @property
    def known_target(self) -> Target | None:
        """Until it has connected, that of the fake device of the same name."""
        if self._connection:
            return self._connection[1]
        name = "fake_" + self._device.removeprefix("ibm_")
        return fake_device(name) if name in fake_device_kinds() else None

    def prepare(self, circuit: Circuit, masks: tuple[int, ...]) -> QiskitProgram:
        return SamplerProgram(self, circuit, masks)

    def connect(self) -> tuple[Any, Target]:
        if self._connection is None:
            from qiskit_ibm_runtime import QiskitRuntimeService, SamplerV2

            device = QiskitRuntimeService().backend(self._device)
            self._connection = SamplerV2(mode=device), device.target
        return self._connection

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_connection": None}
