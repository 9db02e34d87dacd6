"""How hard each training works: its passes, its replay, its learning rates and its penalties."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Doubles
from ketflow.learning.parameters import Parameters
from ketflow.saved.container import require

DEFAULT_BLOCK_SIZE = 200

# Mini-batches double in size, for speed, once this many rows are learned.
_BATCH_SIZE = 64
_SMALL_BATCH_ROWS = 4000

# A new model's.
_ANGLE_RATE = 0.007
_READOUT_RATE = 0.1
_L1 = 0.13
_L2 = 0.025
_JITTER = 0.22

# In noisy rows: when the rates have halved, and when replay starts to fall.
_YOUTH = 2500
_FULL_REPLAY = 2500
_USUAL_NOISE = 0.3
_LEAST_YOUTH = 0.03
_LEAST_REPLAY = 0.4
# In calm rows of balanced classes: when the L1 penalty and the jitter have halved.
_SCARCE_DATA = 2000
_JITTER_ROWS = 200
_LOSS_MEMORY = 2000  # rows
_AVERAGING_RANGE = 0.05, 1.0


class Rates(NamedTuple):
    passes: float
    replay: float
    """Remembered rows for each new one."""
    batch_size: int
    angles: float
    readout: float
    l1: float
    """On the angles' weights."""
    l2: float
    """On the readout's."""
    jitter: float
    """The deviation of the noise on standardised inputs."""
    averaging: float
    """The share of the way that the average weights go toward the latest."""


@dataclass
class Schedule:
    noisy_rows: float = 0.0
    """Rows so far, each counting as far as the model was no better than the class shares. The
    more there are, the more of each gradient is noise, and the smaller the steps should be."""
    calm_rows: int = 0
    """Rows since the last drift. The more there are, the finer the detail that can be trusted."""
    loss: float = 0.0
    entropy: float = 0.0
    """Recent sums of the rows' log loss, and of what the class shares alone would lose."""
    averaging: float = 0.8

    def __post_init__(self) -> None:
        sums = self.noisy_rows, self.calm_rows, self.loss, self.entropy
        in_range = all(0 <= each < math.inf for each in sums) and 0 < self.averaging <= 1
        require(in_range, "the training schedule is out of range")

    def observe(self, losses: Doubles, shares: Doubles) -> None:
        """Take the log losses of a block that has not been trained on."""
        kept = math.exp(-len(losses) / _LOSS_MEMORY)
        self.loss = self.loss * kept + float(np.minimum(losses, 10).sum())
        self.entropy = self.entropy * kept - len(losses) * float(shares @ np.log(shares + 1e-300))
        self.noisy_rows += len(losses) * min(1, self.loss / (self.entropy + 1)) ** 3
        self.calm_rows += len(losses)

    def skip(self, n_rows: int) -> None:
        """Take rows whose labels are sorted, so that their losses cannot say how noisy they are."""
        self.noisy_rows += n_rows * _USUAL_NOISE

    def compare(self, excess: Doubles) -> None:
        """Take each row's log loss under the average weights, less that under the latest.

        The average grows longer while it does as well, and shorter on a stream that moves.
        """
        score = min(max(float(excess.sum() / np.sqrt(excess @ excess + 1)), -2), 2)
        shortened = self.averaging * math.exp(0.3 * (score - 0.1))
        self.averaging = min(max(shortened, _AVERAGING_RANGE[0]), _AVERAGING_RANGE[1])

    def after_drift(self) -> "Schedule":
        return replace(self, noisy_rows=self.noisy_rows / 2, calm_rows=0, averaging=1.0)

    def rates(
        self, parameters: Parameters, age: int, shares: Doubles, after_drift: bool = False
    ) -> Rates:
        """`age` is the number of rows so far."""
        # More passes where there is more to learn.
        for_age = 1 + 8000 / (age + 3000)
        for_classes = 1 + math.log2(max(2, len(shares)) / 2) / 3
        youth = max(_LEAST_YOUTH, 1 / (1 + self.noisy_rows / _YOUTH))
        balance = min(1, 2 * (1 - float(shares @ shares)) + 0.002)
        scarcity = max(0.1, 1 / (1 + self.calm_rows * balance / _SCARCE_DATA))
        # Adam takes a full step however little a batch tells it, as when it lacks a rare class.
        # And small blocks mean many short trainings, each of which must move the weights less.
        scale = balance**0.35 * min(1.0, parameters.block_size / DEFAULT_BLOCK_SIZE) ** 0.25
        return Rates(
            passes=parameters.epochs * for_age * for_classes * (2 if after_drift else 1),
            replay=parameters.replay
            * min(max(_FULL_REPLAY / (self.noisy_rows + 1), _LEAST_REPLAY), 1),
            batch_size=_BATCH_SIZE if age <= _SMALL_BATCH_ROWS else 2 * _BATCH_SIZE,
            angles=_ANGLE_RATE * scale * youth**0.7,
            readout=_READOUT_RATE * scale * youth**0.7,
            l1=_L1 * scarcity,
            l2=_L2 * youth**0.7,
            jitter=_JITTER * scarcity * min(1.0, _JITTER_ROWS / age) ** 0.25,
            averaging=self.averaging if self.calm_rows else 1.0,
        )
