"""A device's noise, as Aer models it, on just the qubits that a circuit uses."""

from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Kraus
from qiskit.transpiler import Target
from qiskit_aer.noise import NoiseModel, QuantumError
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors

from ketflow.arrays import Doubles
from ketflow.errors import InputError

MAX_NOISY_QUBITS = 12


@dataclass
class NoisyCircuit:
    """A circuit without measurements, the qubits to read in order, and their errors."""

    circuit: QuantumCircuit
    measured: list[int]
    gate_noise: NoiseModel | None = None
    confusions: tuple[Doubles, ...] = ()

    def misread(self, distributions: Doubles) -> Doubles:
        for bit, confusion in enumerate(self.confusions):
            split = distributions.reshape(-1, 2, 1 << bit)
            read = split[:, :1] * confusion[0, :, None] + split[:, 1:] * confusion[1, :, None]
            distributions = read.reshape(distributions.shape)
        return distributions


def used_qubits(transpiled: QuantumCircuit) -> list[int]:
    """Refuses more than can be simulated."""
    steps = (step for step in transpiled.data if step.name != "barrier")
    used = sorted({transpiled.find_bit(qubit).index for step in steps for qubit in step.qubits})
    if len(used) > MAX_NOISY_QUBITS:
        raise InputError(
            f"noise is simulated on at most {MAX_NOISY_QUBITS} qubits, and the circuit takes "
            f"{len(used)} on this device"
        )
    return used


def on_used_qubits(transpiled: QuantumCircuit, target: Target) -> NoisyCircuit:
    """A whole device's noise model takes seconds to build, and Aer would read it for each job."""
    steps = [
        (step.operation, [transpiled.find_bit(qubit).index for qubit in step.qubits], step.clbits)
        for step in transpiled.data
        if step.name != "barrier"
    ]
    used = used_qubits(transpiled)
    circuit = QuantumCircuit(len(used))
    measured = [0] * transpiled.num_clbits
    calibrations: dict[str, dict[tuple[int, ...], object]] = {}
    for operation, qubits, clbits in steps:
        place = tuple(used.index(qubit) for qubit in qubits)
        calibrations.setdefault(operation.name, {})[place] = target[operation.name][tuple(qubits)]
        if clbits:
            measured[transpiled.find_bit(clbits[0]).index] = place[0]
        else:
            circuit.append(operation, place)

    part = Target(num_qubits=len(used), qubit_properties=[target.qubit_properties[q] for q in used])
    for name, places in calibrations.items():
        part.add_instruction(target.operation_from_name(name), places)
    noise = NoiseModel(basis_gates=list(calibrations))
    for name, qubits, error in basic_device_gate_errors(target=part):
        # Aer reads the model for each job, and reads matrices far faster than mixtures of circuits.
        noise.add_quantum_error(QuantumError(Kraus(error.to_quantumchannel())), name, qubits)
    readout = {qubit: error for (qubit,), error in basic_device_readout_errors(target=part)}
    confusions = tuple(np.array(readout[qubit].probabilities) for qubit in measured)
    return NoisyCircuit(circuit, measured, noise, confusions)
