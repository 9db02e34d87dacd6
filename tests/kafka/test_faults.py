"""The short form of benchmarks/kafka_faults.py: real processes, real signals."""

import pytest

from benchmarks.kafka_faults import run_with_faults
from ketflow_services.settings import Settings


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "faults",
    [
        # Idle, since a lone broker that stops in mid-transaction sometimes never finishes it.
        ["kill", "pause", "restart idle broker"],
        ["scorer joins", "kill scorer", "pause scorer", "scorer leaves", "kill"],
    ],
    ids=["one partition", "split roles"],
)
def test_one_prediction_for_each_event_and_each_label_learned_once(
    broker, application_id, client, faults, tmp_path
):
    settings = Settings(
        bootstrap_servers=broker.bootstrap_servers, application_id=application_id, client=client
    )
    result = run_with_faults(broker, settings, 20_000, faults, seed=0, logs=tmp_path)
    assert result.passed, result
