"""Trials of the limits that no command meets without a broker. A refusal ends the process."""

import json
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np

from benchmarks.limits.limit import plain_events
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Circuit, Gate
from ketflow.circuits.classifier import reuploading_circuit
from ketflow.errors import KetflowError
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.framing import frame_for
from ketflow_services.formats.schemas import SchemaReaders, Schemas
from ketflow_services.kafka.registry import Registry
from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.predict_route import predict_route
from ketflow_services.serve.predictor import Predictor
from ketflow_services.settings import Settings


def predict(path: str) -> None:
    """Post the file to /predict, with reasons."""
    settings = Settings(predict=True, explain=3)
    pipeline, predictor = Pipeline(settings), Predictor(settings)
    pipeline.process([Record(json.dumps(each).encode()) for each in plain_events()])
    predictor.take(pipeline.model.serving_copy())
    headers = {"Content-Type": "application/json"}
    with serve_http(Telemetry(), port=0, more=[predict_route(predictor)]) as url:
        try:
            urlopen(Request(f"{url}/predict", Path(path).read_bytes(), headers)).read()
        except HTTPError as refusal:
            sys.exit(refusal.read().decode())


def decode(folder: str) -> None:
    """Read the folder's `record` under schema 1. The folder's files stand for a registry."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, frame = f"http://127.0.0.1:{server.server_port}", frame_for(1)
    schema = Registry(Settings(schema_registry=url)).fetch(1)
    SchemaReaders(Schemas({frame: schema}), ()).read(frame, urlopen(f"{url}/record").read())


def simulate_noise(n_qubits: str) -> None:
    """One row, through one layer."""
    circuit = reuploading_circuit(int(n_qubits), 1, True)
    program = make_backend("aer:fake_melbourne").compile(circuit, [1])
    program.expectations(np.ones((1, circuit.n_slots), np.float32))


def estimate_distribution(n_qubits: str) -> None:
    from qiskit.primitives import StatevectorEstimator

    from ketflow import Quanvolution
    from ketflow.backends.qiskit.primitives import PrimitiveBackend

    backend = PrimitiveBackend(StatevectorEstimator())
    layer = Quanvolution(n_qubits=int(n_qubits), n_filters=1, decoding="mode", backend=backend)
    layer.fit_transform(np.random.default_rng(0).random((1, 3, 3)))


def submit(n_rows: str, shots: str, n_gates: str) -> None:
    """Run rows of a circuit that has this many gates with its measurements."""
    from benchmarks.limits.device import StrictSampler
    from ketflow.backends.qiskit.primitives import PrimitiveBackend

    gates = tuple(Gate("ry", (at % 4,), at % 16) for at in range(int(n_gates) - 4))
    backend = PrimitiveBackend(StrictSampler(), shots=int(shots))
    backend.compile(Circuit(4, gates, 16), [1]).expectations(np.ones((int(n_rows), 16)))
    print(f"it took {backend.usage.jobs} jobs", file=sys.stderr)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except (KetflowError, Rejected) as error:
        sys.exit(str(error))
