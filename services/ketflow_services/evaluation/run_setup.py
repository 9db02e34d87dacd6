"""How a run was set up, so that an uneven contest is not read as an even one."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.scoring.classes import class_name
from ketflow_services.settings import GROUPS, Settings, flag_of

_GROUPS = ("events", "files", "model", "decisions", "backend")


@dataclass(frozen=True)
class RunSetup:
    is_even: bool
    """Whether ketflow started from scratch and went on learning, as the baselines do."""
    description: list[str]
    """The first sentence says how the models started."""
    flags: list[str]
    """Every setting that is not at its default, however it was given."""

    @classmethod
    def of(cls, settings: Settings, model: HybridQuantumClassifier) -> "RunSetup":
        """Before the model has seen the stream."""
        is_even = not (model.classes or settings.freeze)
        sentences = [_start(settings, model)]
        if model.positive is not None:
            rule = f"where its probability is above {model.threshold}"
            if model.flag_share is not None:
                rule = f"on the {100 * model.flag_share:g}% of rows where it is likeliest"
            sentences.append(
                f"Every model with probabilities predicts {class_name(model.positive)!r} {rule}."
            )
        if model.recipe == "paper":
            sentences.append("ketflow used the published recipe, not its default one.")
        if settings.ignore:
            sentences.append(f"No model saw {', '.join(map(repr, settings.ignore))}.")
        if settings.weight is not None:
            sentences.append(f"Learning was weighted by {settings.weight!r}; the scores are not.")
        return cls(is_even, sentences, _flags(settings))


def _start(settings: Settings, model: HybridQuantumClassifier) -> str:
    if not (model.classes or settings.freeze):
        return "Every model started from scratch."
    start = (
        f"trained, from {settings.model.name!r},"
        if settings.model and model.classes
        else "from scratch"
    )
    learning = "was frozen" if settings.freeze else "went on learning"
    return f"ketflow started {start} and {learning}; baselines learn from this file alone."


def _flags(settings: Settings) -> list[str]:
    flags = []
    for each in (each for group in _GROUPS for each in GROUPS[group]):
        flag, value = flag_of(each.name), getattr(settings, each.name)
        if isinstance(value, dict):
            flags += [f"{flag} {shlex.quote('='.join(pair))}" for pair in value.items()]
        elif isinstance(value, tuple):
            flags += [f"{flag} {shlex.quote(item)}" for item in value]
        elif isinstance(value, bool) and value != each.default:
            flags.append(flag if value else flag_of(f"no_{each.name}"))
        elif value != each.default:
            # A report is passed around, and the folders of its author are no part of the result.
            text = value.name if isinstance(value, Path) else str(value)
            flags.append(f"{flag} {shlex.quote(text)}")
    # A file's name need not be UTF-8.
    return [flag.encode(errors="backslashreplace").decode() for flag in flags]
