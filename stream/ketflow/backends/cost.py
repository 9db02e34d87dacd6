"""What a job costs on a device, by IBM's formula and within IBM's limits.

A job takes a fixed overhead, and for each shot the circuit's duration and a delay. See the guides
`estimate-job-run-time` and `job-limits` at quantum.cloud.ibm.com/docs/guides.
"""

import math
from dataclasses import dataclass

DEFAULT_SHOTS = 1024
JOB_SECONDS = 2.0
REPETITION_DELAY = 250e-6
TYPICAL_SHOT_SECONDS = 350e-6
"""With the delay. It stands in where a circuit's duration is not known."""

MAX_EXECUTIONS = 10_000_000
"""Circuits times shots in one job."""
MAX_GATES = 5_000_000
"""Gates over all the circuits of one job, which keeps it under the limits on instructions."""
MAX_RESULTS = 1 << 24


@dataclass(frozen=True)
class CircuitCost:
    """Of one circuit with its measurements. Where it has not been transpiled, some are None."""

    qubits: int
    gates: int
    depth: int | None = None
    two_qubit_gates: int | None = None
    shot_seconds: float = TYPICAL_SHOT_SECONDS

    def rows_per_job(self, shots: int | None) -> int:
        limits = MAX_EXECUTIONS // (shots or 1), MAX_GATES // self.gates, MAX_RESULTS >> self.qubits
        return max(1, min(limits))

    def job_seconds(self, circuits: int, shots: int | None) -> float:
        return JOB_SECONDS + circuits * (shots or DEFAULT_SHOTS) * self.shot_seconds


def runs_per_overhead(shots: int | None) -> int:
    """How many typical circuit runs take as long as a job's overhead.

    >>> runs_per_overhead(1024)
    6
    """
    return math.ceil(JOB_SECONDS / (TYPICAL_SHOT_SECONDS * (shots or DEFAULT_SHOTS)))
