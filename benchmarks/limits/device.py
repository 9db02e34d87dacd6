"""Stands for a device, which cannot be had here: it keeps to the limits, and simulates nothing."""

import numpy as np
from qiskit import primitives
from qiskit.primitives.containers.sampler_pub import SamplerPub


class StrictSampler(primitives.BaseSamplerV2):
    def run(self, pubs, *, shots=None):
        pubs = [SamplerPub.coerce(each, shots) for each in pubs]
        executions = sum(each.size * each.shots for each in pubs)
        gates = sum(each.size * each.circuit.size() for each in pubs)
        if executions > 10_000_000 or gates > 5_000_000:
            raise ValueError(f"a job of {executions:,} executions and {gates:,} gates")
        job = primitives.PrimitiveJob(lambda: primitives.PrimitiveResult(map(_zeros, pubs)))
        job._submit()
        return job


def _zeros(pub: SamplerPub) -> primitives.SamplerPubResult:
    bits = np.zeros((*pub.shape, pub.shots, 1), np.uint8)
    measured = primitives.BitArray(bits, pub.circuit.num_clbits)
    return primitives.SamplerPubResult(primitives.DataBin(meas=measured, shape=pub.shape))
