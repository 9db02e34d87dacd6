"""A small model and stream, and a record of what a Qiskit primitive is sent."""

import numpy as np

SMALL = {"n_qubits": 2, "block_size": 20, "epochs": 1, "replay": 0.5}


def stream(n_rows, seed=0):
    values = np.random.default_rng(seed).normal(size=(n_rows, 4))
    rows = [{f"f{i}": value for i, value in enumerate(row)} for row in values.tolist()]
    return rows, (values[:, 0] + values[:, 1] > 0).tolist()


def recording(primitive):
    """Keep every pub that the primitive is sent, in a list for each job."""
    jobs, run = [], primitive.run
    primitive.run = lambda pubs, **options: jobs.append(pubs) or run(pubs, **options)
    return jobs
