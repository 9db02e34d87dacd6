"""A window is the rows that are tested together: one block, or several short ones."""

from dataclasses import dataclass

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.table import Table, concatenate
from ketflow.saved.container import require

MIN_ROWS = 64


@dataclass
class Window:
    """Unlabelled rows have label 0, and an unknown loss is NaN."""

    rows: Table
    labels: Ints
    losses: Doubles
    n_blocks: int = 1

    def __post_init__(self) -> None:
        fits = self.labels.shape == self.losses.shape == (len(self.rows),)
        require(fits and self.n_blocks > 0, "a block needs one label and one loss for each row")
        require(not np.count_nonzero(self.labels < 0), "a label's index cannot be negative")


def complete_window(waiting: list[Window], block: Window) -> Window | None:
    """The window that this block completes, if it does. If not, a copy of it joins `waiting`."""
    if not waiting and len(block.labels) >= MIN_ROWS:
        return block
    blocks = [*waiting, block]
    if sum(len(each.rows) for each in blocks) < MIN_ROWS:
        if len(block.rows):
            waiting.append(Window(block.rows.compact(), block.labels.copy(), block.losses.copy()))
        return None
    waiting.clear()
    rows = concatenate([each.rows for each in blocks])
    labels = np.concatenate([each.labels for each in blocks])
    losses = np.concatenate([each.losses for each in blocks])
    return Window(rows, labels, losses, len(blocks))
