"""Seeded streams for the drift benchmark and tests: quiet ones, and changes to plant in them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from ketflow.backends.registry import make_backend
from ketflow.data.columns import Column, Kind
from ketflow.data.table import Table
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.drift.reading import Alarm

SIGNAL = np.array([1.5, 1.0, 0.5])
"""How far apart the classes lie on the first three features, in standard deviations."""


@dataclass
class Stream:
    values: np.ndarray
    labels: np.ndarray
    losses: np.ndarray
    categories: tuple[int, ...] = ()

    def head(self, n: int) -> "Stream":
        return Stream(self.values[:n], self.labels[:n], self.losses[:n], self.categories)

    def blocks(self, size: int) -> Iterator[tuple[Table, np.ndarray, np.ndarray]]:
        width = self.values.shape[1]
        columns = tuple(Column(f"x{i:03}", Kind(i in self.categories)) for i in range(width))
        for start in range(0, len(self.values) - size + 1, size):
            rows = slice(start, start + size)
            table = Table.of_columns(columns, self.values[rows])
            yield table, self.labels[rows], self.losses[rows]


def alarms(stream, size=200, labelled=True, backend=None, rate=0.001) -> list[Alarm]:
    monitor, backend = BlockMonitor(rate), backend or make_backend()
    classes = range(stream.labels.max() + 1)
    readings = (
        monitor.check(rows, backend, labels=labels, losses=losses, classes=classes)
        if labelled
        else monitor.check(rows, backend)
        for rows, labels, losses in stream.blocks(size)
    )
    return [reading.alarm for reading in readings if reading.alarm]


def with_classes(noise, labels, categories=()) -> Stream:
    """Move the classes apart, and give each row the loss of the best rule for Gaussian noise."""
    signs = labels % 2 - 0.5
    noise[:, : len(SIGNAL)] += signs[:, None] * SIGNAL
    margins = 2 * signs * (noise[:, : len(SIGNAL)] @ SIGNAL)
    return Stream(noise, labels, np.logaddexp(0, -margins), tuple(categories))


def independent(rng, n, width=10):
    return with_classes(rng.normal(size=(n, width)), rng.integers(2, size=n))


def autoregression(rng, n, rho, width=10):
    start = rho * rng.normal(size=(1, width))
    steps = rng.normal(size=(n, width))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], steps, axis=0, zi=start)[0]


def autocorrelated(rho, share=1.0):
    def make(rng, n):
        noise = np.sqrt(share) * autoregression(rng, n, rho)
        noise += np.sqrt(1 - share) * rng.normal(size=noise.shape)
        return with_classes(noise, rng.integers(2, size=n))

    return make


def label_runs(length, n_classes=2):
    def make(rng, n):
        runs = np.cumsum(rng.random(n) < 1 / length)
        labels = rng.integers(n_classes, size=runs[-1] + 1)[runs]
        return with_classes(autoregression(rng, n, 0.5), labels)

    return make


def drawn(draw, categories=()):
    """Seven of the ten features come from `draw(rng, shape)`."""

    def make(rng, n):
        stream = independent(rng, n)
        stream.values[:, 3:] = draw(rng, (n, 7))
        stream.categories = tuple(categories)
        return stream

    return make


def heavy_tailed(rng, n):
    noise = rng.standard_t([2, 2, 2, 1, 1, 3, 3, 2, 2, 2], size=(n, 10))
    noise[:, 7:] = rng.lognormal(0, [1, 2, 3], size=(n, 3))
    return with_classes(noise, rng.integers(2, size=n))


def imbalanced(rng, n):
    return with_classes(rng.normal(size=(n, 10)), (rng.random(n) < 0.03).astype(int))


def many_classes(rng, n):
    stream = with_classes(rng.normal(size=(n, 10)), rng.integers(40, size=n))
    stream.values[:, 3:] += 3 * rng.normal(size=(40, 7))[stream.labels]
    return stream


def sparse(rng, shape):
    shares = [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.4]
    return (rng.random(shape) < shares) * rng.lognormal(size=shape)


def discrete(rng, shape):
    return rng.poisson([0.01, 0.1, 0.5, 1, 2, 5, 20], shape)


def categorical(rng, shape):
    return np.minimum(rng.zipf(1.5, shape), [2, 3, 5, 10, 100, 1000, 10**9])


def gappy(rng, shape):
    shares = [0.001, 0.01, 0.1, 0.3, 0.6, 0.9, 0.995]
    return np.where(rng.random(shape) < shares, np.nan, rng.normal(size=shape))


def bursts(rng, shape):
    """Values, and in the last three columns gaps, that come about ten rows at a time."""
    spells = np.cumsum(rng.random(shape[0]) < 0.1)
    active = (rng.random((spells[-1] + 1, 7)) < [0.02, 0.05, 0.1, 0.3, 0.02, 0.1, 0.3])[spells]
    values = rng.lognormal(size=shape)
    return np.hstack([values[:, :4] * active[:, :4], np.where(active, np.nan, values)[:, 4:]])


def clocks(rng, shape):
    """A counter, a timestamp that arrives out of order, an hour, three dates and an id."""
    row = np.arange(shape[0])
    stamp = 1.7e9 + row + rng.normal(0, 30, len(row))
    return np.column_stack([row, stamp, row // 50 % 24, row // 700, row // 48, row // 1500, row])


QUIET: dict[str, Callable[[np.random.Generator, int], Stream]] = {
    "independent": independent,
    "autocorrelated, 0.7": autocorrelated(0.7),
    "autocorrelated, 0.95": autocorrelated(0.95),
    "autocorrelated, 0.995": autocorrelated(0.995),
    "0.99 under white noise": autocorrelated(0.99, share=0.2),
    "labels in runs of 20": label_runs(20),
    "7 labels in runs of 500": label_runs(500, 7),
    "heavy-tailed": heavy_tailed,
    "3% positives": imbalanced,
    "40 classes": many_classes,
    "100 features": lambda rng, n: independent(rng, n, 100),
    "sparse": drawn(sparse),
    "discrete": drawn(discrete),
    "categorical": drawn(categorical, range(3, 10)),
    "missing values": drawn(gappy),
    "bursts of values and gaps": drawn(bursts),
    "counters, dates and ids": drawn(clocks, range(7, 10)),
}

MOVED = 5
"""The feature that the changes below move."""


def shift(sigmas):
    def plant(stream, rows, rng):
        stream.values[rows, MOVED] += sigmas

    return plant


def spread(factor):
    def plant(stream, rows, rng):
        stream.values[rows, MOVED] *= factor

    return plant


def go_missing(stream, rows, rng):
    cells = stream.values[rows, MOVED]
    cells[rng.random(len(cells)) < 0.2] = np.nan


def remix(stream, rows, rng):
    texts = rng.integers(2**32, size=3)
    stream.categories = (MOVED,)
    stream.values[:, MOVED] = rng.choice(texts, len(stream.labels), p=[0.6, 0.3, 0.1])
    stream.values[rows, MOVED] = rng.choice(texts, len(stream.labels[rows]), p=[0.25, 0.35, 0.4])


def swap_labels(stream, rows, rng):
    """The losses stay as they were, so that only the centroids can show it."""
    stream.labels[rows] ^= 1


CHANGES = {
    "one sigma up": shift(1.0),
    "one sigma down": shift(-1.0),
    "half a sigma": shift(0.5),
    "doubled spread": spread(2.0),
    "halved spread": spread(0.5),
    "20% go missing": go_missing,
    "category mix": remix,
}
