"""Every model's scores for each class of the stream."""

from dataclasses import dataclass

from ketflow.data.values import Label
from ketflow_services.evaluation.comparison import MIN_CLASS_ROWS, choose_measure
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.scoring.class_scores import CalibrationPoint, ClassScores
from ketflow_services.scoring.intervals import Estimate

CLASS_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "average_precision": "Average precision",
}


@dataclass(frozen=True)
class ModelOnClass:
    precision: Estimate | None
    """None if the model never predicted the class."""
    recall: Estimate | None
    average_precision: Estimate | None
    mean_probability: float | None
    calibration: list[CalibrationPoint]

    @classmethod
    def of(cls, scores: ClassScores) -> "ModelOnClass":
        estimates = scores.precision, scores.recall, scores.average_precision
        return cls(*estimates, scores.mean_probability, scores.calibration_curve())


@dataclass(frozen=True)
class ClassResult:
    label: Label
    rows: int
    rate: Estimate | None
    models: dict[str, ModelOnClass]


def class_results(evaluation: Evaluation) -> list[ClassResult]:
    """The class that the models are compared on, then from the rarest up, and the tiny last."""
    supports, focus = evaluation.supports, choose_measure(evaluation).key
    results = []
    for key in sorted(
        supports, key=lambda key: (key != focus, supports[key] < MIN_CLASS_ROWS, supports[key])
    ):
        scores = {name: board.by_class[key] for name, board in evaluation.boards.items()}
        models = {name: ModelOnClass.of(each) for name, each in scores.items()}
        rate = next(iter(scores.values())).rate
        results.append(ClassResult(evaluation.classes[key], supports[key], rate, models))
    return results
