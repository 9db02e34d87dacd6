"""The paper's CNN (Section V-B) and its training, in PyTorch.

MiraBest is mostly empty sky, so most cells of the pooled convolution see one and the same input.
That cell is computed once per batch. The function is unchanged, and `check` asserts it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CHANNELS, HIDDEN, DROPOUT = 16, 32, 0.2
BATCH_SIZE, LEARNING_RATE = 16, 0.0003


class Cells:
    """For each pooled cell that is not background, the four 3x3 windows that it pools."""

    def __init__(self, maps: torch.Tensor) -> None:
        windows = maps.unfold(2, 3, 1).unfold(3, 3, 1).unfold(2, 2, 2).unfold(3, 2, 2)
        # (image, cell, window, weight)
        windows = windows.permute(0, 2, 3, 6, 7, 1, 4, 5).flatten(5).flatten(3, 4).flatten(1, 2)
        self.per_image = windows.shape[1]
        background = windows[0, :1]
        lit = (windows != background).flatten(2).any(2)
        self._windows = torch.cat([background, windows[lit]])
        self._lit = lit.numpy()
        self._rows = self._lit.cumsum().reshape(lit.shape)

    def batch(self, images: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, int]:
        """The windows, background first; the place of each of the others; the image count."""
        places = np.flatnonzero(self._lit[images])
        rows = np.concatenate([[0], self._rows[images].ravel()[places]])
        windows = self._windows.index_select(0, torch.from_numpy(rows))
        return windows, torch.from_numpy(places), len(images)


class Network(nn.Module):
    def __init__(self, n_maps: int, n_cells: int, n_classes: int, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.convolution = nn.Conv2d(n_maps, CHANNELS, 3)
        self.hidden = nn.Linear(n_cells * CHANNELS, HIDDEN)
        self.output = nn.Linear(HIDDEN, n_classes)
        self._n_cells = n_cells
        # Drawing 50,000 bits a step would cost more than the step: masks are cut from a pool.
        self._masks = functional.dropout(torch.ones(1 << 20), DROPOUT)
        self._rng = np.random.default_rng(seed)

    def forward(self, windows: torch.Tensor, places: torch.Tensor, count: int) -> torch.Tensor:
        convolved = windows.flatten(0, 1) @ self.convolution.weight.flatten(1).T
        pooled = functional.max_pool2d(
            convolved.view(1, -1, 4, CHANNELS).permute(0, 3, 1, 2), (1, 4)
        )
        cells = (pooled.permute(0, 2, 3, 1).view(-1, CHANNELS) + self.convolution.bias).relu()
        everywhere = cells[:1].expand(count * self._n_cells, -1).index_copy(0, places, cells[1:])
        return self._head(everywhere.view(count, -1))

    def check(self, maps: torch.Tensor, cells: Cells) -> None:
        """Compare with the plain layers: convolution, ReLU, 2x2 max pooling."""
        self.eval()
        plain = functional.max_pool2d(self.convolution(maps[:64]).relu(), 2)
        expected = self._head(plain.permute(0, 2, 3, 1).flatten(1))
        torch.testing.assert_close(self(*cells.batch(np.arange(64))), expected, atol=1e-3, rtol=0)

    def _head(self, features: torch.Tensor) -> torch.Tensor:
        return self.output(self._dropout(self.hidden(self._dropout(features)).relu()))

    def _dropout(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return values
        start = self._rng.integers(len(self._masks) - values.numel())
        return values * self._masks[start : start + values.numel()].view_as(values)


@dataclass(frozen=True)
class Run:
    accuracy: float
    epochs: int


def train(
    features: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    seed: int,
    patience: int,
    max_epochs: int,
) -> Run:
    """Adam until the training loss has not improved for `patience` epochs; then test once."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    maps, targets = torch.from_numpy(features), torch.from_numpy(labels)
    cells = Cells(maps)
    network = Network(maps.shape[1], cells.per_image, int(labels.max()) + 1, seed)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    rng, training = np.random.default_rng([seed, 1]), np.flatnonzero(~is_test)
    losses: list[float] = []
    while len(losses) < max_epochs and len(losses) - 1 - np.argmin([*losses, np.inf]) < patience:
        order, total = rng.permutation(training), 0.0
        for start in range(0, len(order), BATCH_SIZE):
            batch = order[start : start + BATCH_SIZE]
            loss = functional.cross_entropy(network(*cells.batch(batch)), targets[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        losses.append(total)
    with torch.no_grad():
        network.check(maps, cells)
        predicted = network(*cells.batch(np.flatnonzero(is_test))).argmax(1).numpy()
    return Run(float(np.mean(predicted == labels[is_test])), len(losses))
