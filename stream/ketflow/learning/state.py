"""Everything that a classifier has learned, in the form in which it is saved."""

from dataclasses import dataclass, field, replace

from ketflow.backends.saved import SavedBackend
from ketflow.data.buffer import RowBuffer
from ketflow.data.classes import Classes
from ketflow.drift.blocks import BlockMonitor
from ketflow.drift.paper import PaperMonitor
from ketflow.learning.learner import MAX_CLASSES, Learner, Parameters
from ketflow.learning.paper.learner import PaperLearner
from ketflow.learning.reuploading.learner import ReuploadingLearner
from ketflow.saved.container import Format, require


@dataclass
class DefaultParts:
    learner: ReuploadingLearner
    monitor: BlockMonitor


@dataclass
class PaperParts:
    learner: PaperLearner
    monitor: PaperMonitor


@dataclass
class State:
    parameters: Parameters
    labelled: RowBuffer
    unlabelled: RowBuffer
    default: DefaultParts | None = None
    paper: PaperParts | None = None
    backend: SavedBackend = field(default_factory=SavedBackend)
    labels: list[int] = field(default_factory=list)
    """The classes of the rows in `labelled`."""
    classes: Classes = field(default_factory=Classes)
    n_blocks: int = 0
    version: int = 0
    n_drifts: int = 0
    n_failures: int = 0
    drift_pending: bool = False
    """An alarm that no training has answered yet."""

    def __post_init__(self) -> None:
        is_paper, size = self.parameters.recipe == "paper", self.parameters.block_size
        require((bool(self.paper), bool(self.default)) == (is_paper, not is_paper), "wrong recipe")
        for buffer in (self.labelled, self.unlabelled):
            require(buffer.capacity == size and buffer.room, "an open block is out of shape")
        n_classes = len(self.classes.labels)
        require(len(self.labels) == self.labelled.n_rows, "the open block's labels do not match")
        require(all(0 <= label < n_classes for label in self.labels), "a label has no class")
        require(n_classes <= MAX_CLASSES and self.n_blocks >= 0, "a count is out of range")
        self.learner.check(self.parameters, n_classes)

    @classmethod
    def start(cls, parameters: Parameters) -> "State":
        buffers = RowBuffer(parameters.block_size), RowBuffer(parameters.block_size)
        if parameters.recipe == "paper":
            paper = PaperParts(PaperLearner(), PaperMonitor())
            return cls(parameters, *buffers, paper=paper)
        default = DefaultParts(ReuploadingLearner(), BlockMonitor(parameters.false_alarm_rate))
        return cls(parameters, *buffers, default=default)

    @property
    def parts(self) -> DefaultParts | PaperParts:
        parts = self.default or self.paper
        assert parts
        return parts

    @property
    def learner(self) -> Learner:
        return self.parts.learner

    def for_serving(self) -> "State":
        """The same predictions, without the rows and the monitor that only learning needs."""
        empty = State.start(self.parameters)
        if self.default and empty.default:
            empty.default.learner = self.default.learner.for_serving()
        if self.paper and empty.paper:
            empty.paper.learner = self.paper.learner.for_serving()
        return replace(empty, classes=self.classes, version=self.version, n_drifts=self.n_drifts)


MODEL_FORMAT = Format("model", 1, State)
