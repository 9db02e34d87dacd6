"""Counts what a run would spend on a backend, without touching that backend."""

from collections.abc import Sequence

from ketflow.backends.arguments import check_observables
from ketflow.backends.base import Backend, Program
from ketflow.backends.native.backend import NativeBackend, NativelyTrainedProgram, NativeProgram
from ketflow.circuits.circuit import Circuit


class Rehearsal(NativeBackend):
    """The native engine, counting circuits and shots as `backend` would, with no budget.

    Run the job on it, and `usage` is the estimate. It is exact unless a device's noise changes
    how many blocks raise a drift alarm.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(shots=backend.shots, seed=backend.seed, gradient=backend.gradient)
        # The SWAP tests check the name: they run circuits on all but the exact native engine.
        self.name = backend.name
        self._trains_natively = backend.gradient == "adjoint" and backend.name != "native"

    def compile(self, circuit: Circuit, observables: Sequence[int]) -> Program:
        if not self._trains_natively:
            return super().compile(circuit, observables)
        masks = check_observables(circuit, observables)
        return NativelyTrainedProgram(self, NativeProgram(self, circuit, masks), circuit, masks)
