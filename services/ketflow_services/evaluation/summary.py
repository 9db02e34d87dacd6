"""An evaluation's outcome as plain data: what `--json` prints, and the table and report show."""

from dataclasses import asdict, dataclass

from ketflow.data.values import Label
from ketflow.drift.reading import Signal
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.evaluation import Evaluation, Result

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
    rows: int
    scored_rows: int
    unusable_events: int
    classes: tuple[Label, ...]
    models: dict[str, Result]
    trainings: int
    failed_trainings: int
    drift_alarms: int
    alarms: list[AlarmAt]

    @classmethod
    def of(
        cls, file: str, evaluation: Evaluation, ketflow: PipelineContender, n_unusable: int
    ) -> "Summary":
        return cls(
            file,
            {"description": evaluation.describe(), **asdict(evaluation.protocol)},
            evaluation.n_rows,
            evaluation.n_scored,
            n_unusable,
            tuple(ketflow.pipeline.model.classes),
            evaluation.results(),
            ketflow.n_trainings,
            ketflow.n_failed_trainings,
            ketflow.drift.n_alarms,
            [AlarmAt(row, a.signal, a.features, a.classes) for row, a in ketflow.drift.alarms],
        )

    def headline(self) -> str:
        counts = [_count(self.rows, "row"), f"{self.scored_rows:,} scored"]
        counts += [
            _count(len(self.classes), "class", "es"),
            _count(self.drift_alarms, "drift alarm"),
        ]
        if self.unusable_events:
            counts.append(_count(self.unusable_events, "unusable event") + " left out")
        if self.failed_trainings:
            counts.append(_count(self.failed_trainings, "failed training"))
        return ", ".join(counts)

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


def _count(n: int, noun: str, plural: str = "s") -> str:
    return f"{n:,} {noun}{plural * (n != 1)}"
