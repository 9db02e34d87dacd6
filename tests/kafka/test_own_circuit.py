"""A user's circuit in a running service."""

from qiskit.circuit.library import efficient_su2, zz_feature_map

from tests.support.qiskit_circuits import write_circuits
from tests.support.service import assert_as_undisturbed, serve_all
from tools.kafka.harness import drifting_events


def test_it_serves_and_comes_back_from_kafka_without_its_files(default_app, crashing, tmp_path):
    files = write_circuits(tmp_path, feature_map=zz_feature_map(4), ansatz=efficient_su2(4))
    app, events = default_app, list(drifting_events(2400, late=0.3, delay=100))
    serve_all(app, events[:1500], **files)
    assert app.stored().journal
    serve_all(app, events[1500:])
    assert_as_undisturbed(app, events, **files)
    assert app.pipeline().model.describe()["circuit"].startswith("your own")
