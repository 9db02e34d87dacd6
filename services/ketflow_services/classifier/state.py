"""Everything that the pipeline remembers beside its model, and the snapshot of both."""

from dataclasses import dataclass, field, fields

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow.saved.container import Format
from ketflow_services.classifier.events import EventDecoder
from ketflow_services.classifier.join import LabelJoin
from ketflow_services.classifier.stores import BoundedStore, RecentFlags
from ketflow_services.scoring.live import LiveScores, Pairing
from ketflow_services.settings import Settings


@dataclass(frozen=True)
class Rules:
    """The settings that decide what input does to the state. A replay must use the same ones."""

    id: str
    label: str
    features: str
    ignore: tuple[str, ...]
    freeze: bool
    max_event_bytes: int
    max_pending: int
    max_pending_bytes: int

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        return cls(*(getattr(settings, each.name) for each in fields(cls)))

    def decoder(self) -> EventDecoder:
        if len({self.id, self.label, self.features}) < 3:
            raise InputError("the id, label and features settings must name different fields")
        return EventDecoder(self.id, self.label, self.features, self.ignore, self.max_event_bytes)


@dataclass
class State:
    rules: Rules
    join: LabelJoin
    pairing: Pairing
    scores: LiveScores = field(default_factory=LiveScores)
    latest_label: Label | None = None

    @classmethod
    def empty(cls, rules: Rules) -> "State":
        waiting, early, predictions, truths = (
            BoundedStore(rules.max_pending, rules.max_pending_bytes) for _ in range(4)
        )
        join = LabelJoin(waiting, early, RecentFlags(rules.max_pending))
        return cls(rules, join, Pairing(predictions, truths))

    def adopt(self, rules: Rules) -> None:
        """A store over a lowered limit shrinks when it next takes an entry."""
        self.rules = rules
        self.join.closed.size = rules.max_pending
        join, pairing = self.join, self.pairing
        for store in (join.waiting, join.early, pairing.predictions, pairing.truths):
            store.max_entries, store.max_bytes = rules.max_pending, rules.max_pending_bytes


@dataclass
class Snapshot:
    model: bytes
    state: State
    counts: list[tuple[str, str, int]]


SNAPSHOT = Format("snapshot", 1, Snapshot)
