"""An evaluation's outcome as plain data: what `--json` prints, and the table and report show."""

import math
from dataclasses import asdict, dataclass

from ketflow.data.values import Label
from ketflow.drift.reading import Signal
from ketflow_services.evaluation.by_class import ClassResult, class_results
from ketflow_services.evaluation.comparison import Comparison, compare
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.evaluation import Evaluation, Result
from ketflow_services.evaluation.run_setup import RunSetup
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.intervals import Estimate

TITLES = {
    "ketflow": "ketflow",
    "majority": "Majority class",
    "no-change": "No change",
    "linear": "Linear model",
    "arf": "Adaptive random forest",
}
SIGNAL_TITLES: dict[Signal, str] = {
    "sse": "SWAP-test SSE",
    "unlabelled_sse": "SWAP-test SSE, unlabelled",
    "loss": "Prediction loss",
}
COLUMNS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "log_loss": "Log loss",
    "events_per_second": "Events/s",
}


@dataclass(frozen=True)
class AlarmAt:
    row: int
    signal: Signal
    features: tuple[str, ...]
    classes: tuple[Label, ...]


@dataclass(frozen=True)
class Summary:
    file: str
    protocol: dict[str, object]
    setup: RunSetup
    rows: int
    scored_rows: int
    unusable_events: int
    classes: tuple[Label, ...]
    models: dict[str, Result]
    comparison: Comparison
    by_class: list[ClassResult]
    trainings: int
    failed_trainings: int
    drift_tests: int
    """The blocks that were tested. The first is only the reference."""
    drift_alarms: int
    alarms: list[AlarmAt]

    @classmethod
    def of(
        cls,
        file: str,
        setup: RunSetup,
        evaluation: Evaluation,
        ketflow: PipelineContender,
        n_unusable: int,
    ) -> "Summary":
        return cls(
            file,
            {"description": evaluation.describe(), **asdict(evaluation.protocol)},
            setup,
            evaluation.n_rows,
            evaluation.n_scored,
            n_unusable,
            tuple(evaluation.classes.values()),
            evaluation.results(),
            compare(evaluation),
            class_results(evaluation),
            ketflow.n_trainings,
            ketflow.n_failed_trainings,
            ketflow.drift.n_tests,
            ketflow.drift.n_alarms,
            [AlarmAt(row, a.signal, a.features, a.classes) for row, a in ketflow.drift.alarms],
        )

    def headline(self) -> str:
        counts = [counted(self.rows, "row"), f"{self.scored_rows:,} scored"]
        counts += [
            counted(len(self.classes), "class", "es"),
            counted(self.drift_alarms, "drift alarm")
            if self.drift_tests
            else "too short to test for drift",
        ]
        if self.unusable_events:
            counts.append(counted(self.unusable_events, "unusable event") + " left out")
        if self.failed_trainings:
            counts.append(counted(self.failed_trainings, "failed training"))
        return ", ".join(counts)

    def verdict(self) -> tuple[str, str]:
        """Who won, and a sentence with the figures."""
        comparison = self.comparison
        measure = {"macro_f1": "macro-F1"}.get(
            comparison.measure, comparison.measure.replace("_", " ")
        )
        if comparison.label is not None:
            measure += f" of {class_name(comparison.label)!r}"
        ours, lead, winner = comparison.scores["ketflow"], comparison.lead, comparison.winner
        if comparison.rival is None:
            return f"ketflow scores {ours:.3f} in {measure}", "No baseline was run."
        rival, theirs = TITLES[comparison.rival], comparison.scores[comparison.rival]
        figures = f"ketflow scores {ours:.3f} and the strongest baseline, {rival}, {theirs:.3f}."
        if lead is None:
            return f"Too few rows to tell who wins in {measure}", figures
        if winner is None:
            spread = (
                f"The difference is from {lead.low:+.3f} to {lead.high:+.3f}, at 95% confidence."
            )
            return f"The difference in {measure} is within noise", f"{figures} {spread}"
        low, high = sorted([abs(lead.low), abs(lead.high)])
        digits = 3 if low >= 0.001 else 5
        spread = f"The lead is from {low:.{digits}f} to {high:.{digits}f}, at 95% confidence."
        headline = f"{TITLES[winner]} wins by {abs(lead.value):.{digits}f} in {measure}"
        return headline, f"{figures} {spread}"

    def table(self) -> dict[str, list[tuple[str, bool]]]:
        """Each model's figures under `COLUMNS` as text, and whether each is the best score."""
        rows: dict[str, list[tuple[str, bool]]] = {name: [] for name in self.models}
        for column, pick in (("accuracy", max), ("macro_f1", max), ("log_loss", min)):
            values = {name: getattr(result, column) for name, result in self.models.items()}
            best = f"{pick(value for value in values.values() if value is not None):.3f}"
            for name, value in values.items():
                text = "-" if value is None else f"{value:.3f}"
                rows[name].append((text, text == best and len(rows) > 1))
        for name, result in self.models.items():
            rows[name].append((f"{float(f'{result.events_per_second:.2g}'):,.0f}", False))
        return rows


def counted(n: int, noun: str, plural: str = "s") -> str:
    return f"{n:,} {noun}{plural * (n != 1)}"


def with_interval(estimate: Estimate | None) -> tuple[str, str]:
    """The value, and its interval rounded outwards.

    >>> with_interval(Estimate(0.1924, 0.158, 0.231))
    ('0.192', '0.15-0.24')
    """
    if estimate is None:
        return "-", ""
    low, high = math.floor(100 * estimate.low) / 100, math.ceil(100 * estimate.high) / 100
    return f"{estimate.value:.3f}", f"{low:.2f}-{high:.2f}"


def percent(share: float) -> str:
    """
    >>> [percent(share) for share in (0.00203, 0.5, 0.99797, 1.0, 1e-9)]
    ['0.203%', '50.0%', '99.797%', '100.0%', '0.000%']
    """
    return f"{share:.3%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"
