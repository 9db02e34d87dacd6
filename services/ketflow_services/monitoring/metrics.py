"""The service's Prometheus metrics, built from the activity at each scrape."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ketflow_services.classifier.dead_letters import REASONS
from ketflow_services.classifier.results import EFFECTS, RECORD_OUTCOMES
from ketflow_services.monitoring.activity import Activity, Durations
from ketflow_services.monitoring.health import Health, InstanceState
from ketflow_services.monitoring.history import SIGNALS
from ketflow_services.monitoring.status import Status
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.live import Scores
from ketflow_services.scoring.verdicts import Verdict
from ketflow_services.selfcheck.findings import PROBLEMS

MAX_NAMES = 100
MAX_NAME_LENGTH = 64
OTHER = "(other)"
_MOVERS = 5
_CLASS_SCORES = {
    "precision": "Share of the predictions of this class that were right.",
    "recall": "Share of this class's events that were predicted as it.",
    "average_precision": "How well the probabilities rank this class. A guess gets its rate.",
    "rate": "Share of the labels that are this class.",
}

_Values = float | Mapping[Any, float | None] | None


class LabelValues:
    """Bounds how many of the user's names one label takes over the life of the process."""

    def __init__(self) -> None:
        self._admitted: set[str] = set()

    def admit(self, text: str) -> str:
        name = text[:MAX_NAME_LENGTH].encode(errors="replace").decode()
        if len(self._admitted) < MAX_NAMES:
            self._admitted.add(name)
        return name if name in self._admitted else OTHER

    def fold(self, amounts: Iterable[tuple[str, float]]) -> dict[str, float]:
        """Amounts by label value. Those whose names are cut to the same value are added up."""
        folded: dict[str, float] = {}
        for text, amount in amounts:
            label = self.admit(text)
            folded[label] = folded.get(label, 0.0) + amount
        return folded


class Metrics:
    def __init__(self, role: str) -> None:
        self._role = role
        self._features, self._classes = LabelValues(), LabelValues()

    def build(self, activity: Activity, status: Status, health: Health) -> list[Metric]:
        """Learner and scorers both read every event, so each sample names its role."""
        families = list(self._families(activity, status, health))
        for family in families:
            for sample in family.samples:
                sample.labels["role"] = self._role
        return families

    def _families(self, activity: Activity, status: Status, health: Health) -> Iterator[Metric]:
        states = {state: int(state == health.state) for state in get_args(InstanceState)}
        yield gauge("state", "1 for the state that this instance is in.", states, "state")
        found = {each.kind for each in status.findings}
        problems = {kind: int(kind in found) for kind in PROBLEMS}
        yield gauge("problem", "1 for each problem that the self-check finds.", problems, "kind")
        yield from _stream(activity)
        yield from _model(activity)
        yield from _scores(status.scores)
        yield from self._by_class(status)
        yield from _verdict(status)
        yield from _drift(activity)
        mix = self._classes.fold(status.scores.predicted_mix.items())
        yield gauge("predicted_class_ratio", "Share of the latest predictions.", mix, "class")
        # Only an alarm admits a feature's name, or noise would use up the room for them.
        yield gauge(
            "drift_feature_ratio",
            "The features that had moved most at the last alarm: statistic over threshold.",
            self._features.fold(activity.alarm_movers[:_MOVERS]),
            "feature",
        )

    def _by_class(self, status: Status) -> Iterator[Metric]:
        """Ratios do not add up, so a class without a label value of its own has no sample."""
        names = [self._classes.admit(class_name(label)) for label in status.by_class]
        pairs = zip(names, status.by_class.values(), strict=True)
        windows = {name: each for name, each in pairs if name != OTHER and names.count(name) == 1}
        bounds = {}
        for score, meaning in _CLASS_SCORES.items():
            found = {name: getattr(each.scores, score) for name, each in windows.items()}
            values = {name: estimate.value for name, estimate in found.items() if estimate}
            yield gauge(f"{score}_ratio", meaning, values, "class")
            for name in values:
                bounds[name, score, "low"] = found[name].low
                bounds[name, score, "high"] = found[name].high
        meaning = "The 95% confidence interval of a score by class."
        yield gauge("score_bound_ratio", meaning, bounds, "class", "score", "bound")
        means = {name: each.scores.mean_probability for name, each in windows.items()}
        yield gauge("mean_probability_ratio", "If calibrated, the class's rate.", means, "class")
        sizes = {name: each.n_labels for name, each in windows.items()}
        yield gauge("class_window_labels", "How many labels its scores cover.", sizes, "class")


def _verdict(status: Status) -> Iterator[Metric]:
    judgement = status.judgement
    verdicts = {each: int(each == judgement.verdict) for each in get_args(Verdict) if judgement}
    yield gauge("verdict", "1 for how accuracy stands to its healthy level.", verdicts, "verdict")
    healthy = judgement.healthy if judgement else None
    yield gauge("healthy_accuracy_ratio", "The level that verdicts compare with.", healthy)


def _stream(activity: Activity) -> Iterator[Metric]:
    counts = activity.recent.counts
    events = {pair: counts[pair] for pair in RECORD_OUTCOMES}
    yield counter("events", "Records read, each counted once.", events, "kind", "outcome")
    labels = {outcome: counts[kind, outcome] for kind, outcome in EFFECTS if kind == "truth"}
    yield counter("labels", "What became of labels.", labels, "outcome")
    reasons = {reason: activity.dead_letters[reason] for reason in REASONS}
    yield counter("dead_letters", "Records that could not be used.", reasons, "reason")
    yield gauge(
        "pending_entries",
        "Events that wait for a label (waiting), and labels that wait for an event (early).",
        activity.pending,
        "store",
    )
    evicted = {kind: counts[kind, outcome] for kind, outcome in EFFECTS if outcome == "evicted"}
    yield counter("pending_evictions", "Pending entries dropped at a limit.", evicted, "store")
    yield gauge("pending_bytes", "Size of the waiting events.", activity.pending_bytes)
    yield gauge(
        "pending_limit_ratio",
        "How much of each limit on waiting events is in use. Near 1, only a sample is kept.",
        activity.pending_fullness,
        "setting",
    )
    timeouts = {outcome: counts["waiting", outcome] for outcome in ("defaulted", "timed_out")}
    yield counter("label_timeouts", "Events with no label at their timeout.", timeouts, "outcome")
    yield gauge("consumer_lag_records", "Records not yet read, over all partitions.", activity.lag)
    yield _histogram("latency_seconds", "From a record's timestamp to commit.", activity.latency)


def _model(activity: Activity) -> Iterator[Metric]:
    if model := activity.model:
        yield gauge("model_version", "Goes up by one with each training.", model.version)
        age = time.time() - model.since
        yield gauge("model_age_seconds", "How long this instance has held this version.", age)
        yield gauge(
            "training_interval_labels",
            "Labels between trainings. Absent if frozen, or if only a drift starts one.",
            None if model.frozen else model.training_interval,
        )
    yield _histogram("training_duration_seconds", "Time of each training.", activity.training)
    yield counter("training_failures", "Trainings abandoned.", activity.training_failures)
    yield counter("circuits", "Circuits run.", activity.usage.circuits)
    yield counter("shots", "Shots taken. An exact run takes none.", activity.usage.shots)


def _scores(scores: Scores) -> Iterator[Metric]:
    accuracy = {"model": scores.accuracy, "no_change": scores.baseline_accuracy}
    yield gauge("accuracy_ratio", "Accuracy over the latest labels.", accuracy, "predictor")
    f1 = {"model": scores.macro_f1, "no_change": scores.baseline_macro_f1}
    yield gauge("macro_f1_ratio", "Macro-F1 over the latest labels.", f1, "predictor")
    yield gauge("log_loss", "Mean log loss over the latest labels, in nats.", scores.log_loss)
    yield gauge("scored_labels", "How many labels those scores cover.", scores.n)


def _drift(activity: Activity) -> Iterator[Metric]:
    yield counter("drift_checks", "Blocks checked for drift.", activity.checked_blocks)
    for name, meaning in (
        ("value", "The last block's SWAP-test SSE, or its loss."),
        ("statistic", "Page-Hinkley's statistic after the last block."),
        ("threshold", "The statistic at which an alarm is raised."),
    ):
        values = {signal: getattr(trace, name) for signal, trace in activity.traces.items()}
        yield gauge(f"drift_{name}", meaning, values, "signal")
    alarms = {signal: activity.alarms[signal] for signal in SIGNALS}
    yield counter("drift_alarms", "Drift alarms.", alarms, "signal")
    yield gauge(
        "drift_last_alarm_timestamp_seconds", "When it last alarmed.", activity.last_alarm, "signal"
    )


def registry_of(collector: Collector) -> CollectorRegistry:
    """With the usual metrics of the process."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    return registry


def gauge(name: str, meaning: str, values: _Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"ketflow_{name}", meaning, labels=labels), values)


def counter(name: str, meaning: str, values: _Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"ketflow_{name}", meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: _Values) -> Metric:
    """What is not known has no sample: a zero would set off alerts."""
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else (key,), value)
    return family


def _histogram(name: str, meaning: str, durations: Durations) -> Metric:
    bounds = map(floatToGoString, durations.bounds.tolist())
    buckets = list(zip(bounds, durations.counts.cumsum().tolist(), strict=True))
    return HistogramMetricFamily(f"ketflow_{name}", meaning, buckets, durations.total)
