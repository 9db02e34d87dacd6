"""Gives a model the decision that the settings ask for, and says what that is."""

from ketflow.data.values import class_key
from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.scoring.classes import class_name
from ketflow_services.settings import Settings

_MAX_NAMED = 10


def set_decision(model: HybridQuantumClassifier, settings: Settings) -> None:
    """What the settings leave out stays as the model has it. A blank class ends the flagging."""
    bar = settings.threshold, settings.flag_share
    has_bar = bar != (None, None)
    if settings.positive is None and not has_bar:
        return
    positive = model.positive if settings.positive is None else settings.positive.strip() or None
    if positive is not None and not has_bar:
        bar = model.threshold, model.flag_share
    if positive is None and has_bar:
        origin = settings.origin("flag_share" if settings.threshold is None else "threshold")
        raise InputError(f"{origin} needs --positive, the class to flag")
    if positive is not None and bar == (None, None):
        raise InputError(
            f"{settings.origin('positive')} needs --threshold or --flag-share, "
            "to say when that class is flagged"
        )
    model.set_decision(positive, *bar)
    if settings.freeze and (problem := unknown_positive(model)):
        raise InputError("; ".join(problem))


def unknown_positive(model: HybridQuantumClassifier) -> tuple[str, str] | None:
    """Why nothing is flagged, if the model has classes and the one to flag is not among them."""
    positive, classes = model.positive, model.classes
    if positive is None or not classes or class_key(positive) in map(class_key, classes):
        return None
    named = ", ".join(repr(class_name(each)) for each in classes[:_MAX_NAMED])
    more = f" and {len(classes) - _MAX_NAMED:,} more" if len(classes) > _MAX_NAMED else ""
    return (
        f"nothing is flagged, since no label has been {class_name(positive)!r}",
        f"check --positive against the model's classes: {named}{more}",
    )
