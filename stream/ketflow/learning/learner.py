"""What the loop asks of a recipe."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Backend, Program
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.data.fields import FieldUse
from ketflow.data.table import Table
from ketflow.data.values import Label
from ketflow.drift.reading import Reading
from ketflow.learning.parameters import Parameters
from ketflow.learning.randomness import Randomness
from ketflow.learning.reasons import Contributions, Predicted


class Block(NamedTuple):
    """Labelled rows. Labels index the first `n_classes` classes."""

    rows: Table
    labels: Ints
    weights: Doubles
    n_classes: int

    def tail(self, start: int) -> "Block":
        return Block(self.rows[start:], self.labels[start:], self.weights[start:], self.n_classes)


class Readout(NamedTuple):
    """Scores are `expectations @ weights + bias`, for observables of norm 1.

    With no `softmax` they are the probabilities, once they are clipped to 0 and 1.
    """

    weights: Doubles
    bias: Doubles
    softmax: dict[str, float] | None = None
    """Its temperature, and the margins from the top score that it takes as the lowest and for a
    class that has no score yet."""


class DivergedError(ArithmeticError):
    """Training ended with weights that are not finite."""


class DriftCheck(Protocol):
    def check(
        self,
        block: Table,
        backend: Backend,
        *,
        labels: Ints | None = None,
        losses: Doubles | None = None,
        classes: Sequence[Label] = (),
    ) -> Reading:
        """Check the next block. If a job fails, nothing has changed."""


class Learner(Protocol):
    """A recipe and all that it has learned. A label of -1 is no label."""

    record: ClassVar[type]
    """What it is saved as."""
    max_classes: ClassVar[int]
    trains_early: ClassVar[bool]
    """Whether the first block also trains at 2, 4, 8... rows, rather than only when full."""
    trains_with_scatter: ClassVar[bool]
    """Whether it gains by training with as much scatter as a noisy backend leaves."""

    @classmethod
    def start(cls, parameters: Parameters) -> Self: ...

    @property
    def monitor(self) -> DriftCheck: ...

    @property
    def n_trained_classes(self) -> int:
        """0 until the first training."""

    @property
    def is_unsettled(self) -> bool:
        """Whether it needs the next block even where it trains only on drift."""

    @property
    def fields(self) -> list[FieldUse]:
        """As of a recent training."""

    def circuit(self, parameters: Parameters) -> ModelCircuit: ...

    def check(self, parameters: Parameters, n_classes: int) -> None:
        """Refuse loaded state that does not fit these."""

    def angles(self, rows: Table) -> Floats:
        """What the program takes for each row: the inputs, and then the weights."""

    def probabilities(self, program: Program, rows: Table, labels: Ints, n_classes: int) -> Doubles:
        """Each row's prediction, given the labels of the rows before it. Changes nothing."""

    def readout(self, n_classes: int) -> Readout:
        """With `priors`, all that takes expectations to `probabilities`."""

    def priors(self, rows: Table, n_classes: int) -> Doubles:
        """What is added to each row's log probabilities, were it the next row."""

    def explain(self, program: Program, predicted: Predicted, n_checked: int) -> Contributions:
        """For compact rows, exactly for at least this many fields of each. Changes nothing."""

    def note(self, row: Table, label: int) -> None:
        """Take note of the newest labelled row."""

    def assess(
        self, program: Program, block: Block, parameters: Parameters, rng: Randomness
    ) -> Doubles | None:
        """See a full block before its drift check. Return log losses, if the check uses them."""

    def train(
        self,
        program: Program,
        block: Block,
        parameters: Parameters,
        after_drift: bool,
        rng: Randomness,
    ) -> None:
        """Train on the block and on replayed rows. If this raises, predictions are unchanged."""

    def remember(self, block: Block) -> None:
        """Offer a full block for later replay."""

    def for_serving(self, parameters: Parameters) -> Self:
        """A copy that predicts the same, which learning neither needs nor changes."""
