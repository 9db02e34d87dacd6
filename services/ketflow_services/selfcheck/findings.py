"""What the self-check can find. A problem needs someone to act; a note only explains."""

from dataclasses import dataclass

PROBLEMS = {
    "role_conflict": "Another role is answering these events",
    "disconnected": "Work on Kafka is interrupted",
    "budget_spent": "The circuit budget is spent",
    "backend_failing": "The backend fails to predict",
    "events_refused": "Most events are refused",
    "no_label": "No label is found",
    "labels_unjoined": "Labels join no event",
    "too_many_classes": "The labels have too many classes",
    "no_model": "There is no model, and learning is frozen",
    "one_class": "The labels have only one class",
    "positive_unseen": "The class to flag has never occurred",
    "training_failing": "Training fails",
    "field_vanished": "A field has vanished",
    "field_unused": "A field is unused",
    "flags_most": "Most events get the wrong class",
    "no_skill": "The model is no better than the class shares",
    "positive_missed": "The class to flag is never caught",
    "labels_stopped": "Labels have stopped",
    "labels_dropped": "Labels are being left out",
    "unsafe_topics": "A broker failure can lose or repeat records",
}
"""Each kind's title. Causes come before their likely effects."""

DOUBTS = {
    "nothing_learned": "Nothing has been learned yet",
    "not_scored": "Accuracy is not known yet",
    "too_few_labels": "Too few labels to judge the model",
}
"""Notes while which the service cannot be called healthy."""

NOTES = DOUBTS | {
    "frozen": "Learning is frozen",
    "class_never_predicted": "A class is never predicted",
    "fields_idle": "Some fields tell the model nothing",
}

_TITLES = PROBLEMS | NOTES
MAX_LISTED = 5


@dataclass(frozen=True)
class Finding:
    kind: str
    cause: str
    remedy: str
    subject: str = ""
    """Tells apart the findings of one kind."""

    @property
    def title(self) -> str:
        return _TITLES[self.kind]

    @property
    def rank(self) -> int:
        return list(_TITLES).index(self.kind)

    @property
    def is_problem(self) -> bool:
        return self.kind in PROBLEMS

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"
