"""Joins blocks that are too short to test into windows."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.buffer import RowBuffer
from ketflow.data.table import Table
from ketflow.saved.container import require

MIN_ROWS = 64


@dataclass
class Window:
    """Rows to test together. Unlabelled rows have label 0, and an unknown loss is NaN."""

    rows: Table
    labels: Ints
    losses: Doubles
    n_blocks: int = 1

    def __post_init__(self) -> None:
        fits = self.labels.shape == self.losses.shape == (len(self.rows),)
        require(fits and self.n_blocks > 0, "a block needs one label and one loss for each row")
        require(self.labels.min(initial=0) >= 0, "a label's index cannot be negative")

    def copy(self) -> "Window":
        """For keeping: the caller may reuse its arrays."""
        rows = Table(self.rows.columns, self.rows.values.copy())
        return Window(rows, self.labels.copy(), self.losses.copy(), self.n_blocks)


@dataclass
class Gatherer:
    waiting: list[Window] = field(default_factory=list)

    def add(self, block: Window) -> Window | None:
        """The window that this block completes, if it does."""
        blocks = [*self.waiting, block]
        n_rows = sum(len(each.labels) for each in blocks)
        if n_rows < MIN_ROWS:
            if len(block.labels):
                self.waiting.append(block.copy())
            return None
        self.waiting = []
        if len(blocks) == 1:
            return block
        buffer = RowBuffer(n_rows)
        for each in blocks:
            buffer.append(each.rows)
        labels = np.concatenate([each.labels for each in blocks])
        losses = np.concatenate([each.losses for each in blocks])
        return Window(buffer.take(), labels, losses, len(blocks))
