import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from sklearn import metrics

from ketflow.drift.reading import Alarm, Reading
from ketflow.learning.outcome import Training
from ketflow_services.classifier.results import Alert, BatchResult
from ketflow_services.monitoring.metrics import MAX_NAMES, OTHER
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.quanvolution.job_metrics import JobMetrics
from tests.support.events import parsed, untidy_events
from tests.support.monitoring import Scrape, Service, program, shifted_events

AWKWARD_NAME = 'a "quoted"\\name\n{città}'


def scrape(telemetry):
    return Scrape(generate_latest(telemetry.registry).decode())


def alarm_on(*features):
    alarm = Alarm(200, "sse", 2.0, 1.0, features)
    reading = Reading(200, movers=tuple((name, 2.0) for name in features), alarm=alarm)
    counts = Counter({("event", "labelled"): 200})
    return BatchResult(alerts=[Alert(199, alarm, 1)], readings=[reading], counts=counts)


@pytest.fixture(scope="module")
def drifted():
    service = Service()
    events = [*shifted_events(6000, AWKWARD_NAME), *shifted_events(1000, AWKWARD_NAME, 4, seed=1)]
    batches = service.feed(events)
    service.telemetry.set_lag(7)
    return service, events, batches


def test_every_record_is_counted_once():
    service, events = Service(max_pending=50), untidy_events(2000)
    batches = service.feed(events, batch_size=77)
    value = scrape(service.telemetry)
    assert value("events_total") == len(events)
    assert value("events_total", kind="event") == sum(len(b.predictions) for b in batches)
    assert value("events_total", kind="tombstone") == events.count(None)
    assert value("dead_letters_total", reason="invalid_utf8") == events.count(b"\xff")
    assert value("pending_entries", store="waiting") == service.pipeline.waiting > 0
    assert value("pending_evictions_total", store="waiting") > 0


def test_scores_are_those_of_the_emitted_predictions(drifted):
    service, events, batches = drifted
    emitted = [each["prediction"] for batch in batches for each in parsed(batch)][-1000:]
    labels = [event["label"] for event in events]
    value = scrape(service.telemetry)
    assert value.by("accuracy_ratio", "predictor") == {
        "model": sum(map(str.__eq__, emitted, labels[-1000:])) / 1000,
        "no_change": sum(map(str.__eq__, labels[-1001:], labels[-1000:])) / 1000,
    }
    assert value.by("predicted_class_ratio", "class")["ok"] == emitted.count("ok") / 1000


def test_scores_by_class_are_those_of_the_emitted_predictions(drifted):
    service, events, batches = drifted
    value = scrape(service.telemetry)
    n = int(value("class_window_labels", **{"class": "fraud"}))
    emitted = [each for batch in batches for each in parsed(batch)][-n:]
    truths = [event["label"] == "fraud" for event in events[-n:]]
    flags = [each["prediction"] == "fraud" for each in emitted]
    shares = [each["probabilities"]["fraud"] for each in emitted]
    expected = {
        "precision": metrics.precision_score(truths, flags),
        "recall": metrics.recall_score(truths, flags),
        "average_precision": metrics.average_precision_score(truths, shares),
        "rate": sum(truths) / n,
    }
    for score, figure in expected.items():
        assert value.by(f"{score}_ratio", "class")["fraud"] == pytest.approx(figure, abs=0.002)
        low, high = (
            value("score_bound_ratio", score=score, bound=bound, **{"class": "fraud"})
            for bound in ("low", "high")
        )
        assert figure - 0.03 < low < figure < high < figure + 0.03
    assert value.by("mean_probability_ratio", "class")["fraud"] == pytest.approx(sum(shares) / n)


def test_an_alarm_names_its_signal_and_the_feature_that_moved(drifted):
    service, _, batches = drifted
    value = scrape(service.telemetry)
    assert value("drift_alarms_total", signal="sse") == sum(len(b.alerts) for b in batches) > 0
    movers = value.by("drift_feature_ratio", "feature")
    assert max(movers, key=movers.get) == AWKWARD_NAME


def test_the_model_and_its_work_are_reported():
    service = Service(shots=16)
    model = service.pipeline.model
    before = model.usage.circuits
    batches = service.feed(shifted_events(400))
    service.telemetry.watch(service.pipeline)  # as after a restore, which must lose no count
    value = scrape(service.telemetry)
    assert value("model_version") == model.version > 0
    assert value("training_duration_seconds_count") == sum(len(b.trainings) for b in batches)
    assert value("circuits_total") == model.usage.circuits - before > 0
    assert value("shots_total") == 16 * value("circuits_total")


def test_a_failed_training_is_counted():
    telemetry = Telemetry()
    telemetry.record(
        BatchResult(trainings=[Training(3, 0.5, True, "diverged"), Training(4, 0.5, False)])
    )
    assert scrape(telemetry)("training_failures_total") == 1


def test_what_is_not_known_is_absent_and_counters_start_at_zero():
    value = scrape(Telemetry())
    assert value("accuracy_ratio") is value("consumer_lag_records") is None
    assert value.by("drift_alarms_total", "signal") == {"sse": 0, "unlabelled_sse": 0, "loss": 0}


def test_a_replaced_instance_stops_reporting_its_old_model():
    service = Service()
    service.feed(shifted_events(600))
    service.telemetry.set_lag(5)
    service.telemetry.set_state("standby")
    value = scrape(service.telemetry)
    for name in ("accuracy_ratio", "model_age_seconds", "consumer_lag_records", "drift_statistic"):
        assert value(name) is None
    assert value("events_total") == 600


def test_endless_new_feature_names_make_a_bounded_number_of_series():
    telemetry, seen = Telemetry(), set()
    for alarm in range(3 * MAX_NAMES):
        telemetry.record(alarm_on(f"{alarm}" + "long" * 1000, f"{alarm}\ud800"))
        seen.update(scrape(telemetry).by("drift_feature_ratio", "feature"))
    assert len(seen) == MAX_NAMES + 1
    assert OTHER in seen
    assert max(map(len, seen)) == 64
    # The page has no such limit, and keeps the end of a long name.
    page = json.loads(telemetry.resource("/live/5m.json")[1])
    assert [name[-5:] for name, _ in page["movers"]] == ["glong", f"{alarm}?"]


def test_endless_new_classes_make_a_bounded_number_of_series():
    telemetry, seen = Telemetry(), set()
    for model in range(MAX_NAMES + 5):
        service = Service()
        service.telemetry = telemetry
        telemetry.watch(service.pipeline)
        service.feed([{"x": 1, "label": f"class {model}"}] * 2)
        seen.update(shares := scrape(telemetry).by("predicted_class_ratio", "class"))
    assert len(seen) == MAX_NAMES + 1
    assert shares == {OTHER: pytest.approx(1)}


@given(
    st.lists(st.lists(st.floats(0, 5000) | st.sampled_from([0.005, 1.0]), max_size=9), max_size=4)
)
def test_latency_agrees_with_prometheus_clients_own_histogram(batches):
    telemetry, registry = Telemetry(), CollectorRegistry()
    bounds = scrape(telemetry).by("latency_seconds_bucket", "le")
    reference = Histogram("ketflow_latency_seconds", "", buckets=list(bounds), registry=registry)
    for batch in batches:
        telemetry.observe_latency(batch)
        for seconds in batch:
            reference.observe(seconds)
    ours, theirs = scrape(telemetry), Scrape(generate_latest(registry).decode())
    assert ours.by("latency_seconds_bucket", "le") == theirs.by("latency_seconds_bucket", "le")
    assert ours("latency_seconds_sum") == pytest.approx(theirs("latency_seconds_sum"))


def test_promtool_accepts_the_metrics(drifted):
    for telemetry in (Telemetry(), drifted[0].telemetry, JobMetrics(1)):
        command = [program("promtool"), "check", "metrics"]
        result = subprocess.run(command, input=scrape(telemetry).text.encode(), capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")


def test_the_manual_lists_every_metric_and_the_rules_use_no_other(drifted):
    text = scrape(drifted[0].telemetry).text + scrape(JobMetrics(1)).text
    served = set(re.findall(r"^# TYPE (ketflow_\w+)(?<!_created) ", text, re.MULTILINE))
    root = Path(__file__).parents[2]

    def named_in(path):
        return set(re.findall(r"\bketflow_\w+", (root / path).read_text()))

    assert named_in("docs/monitoring.md") == served
    assert named_in("deploy/prometheus/alerts.yml") <= served
