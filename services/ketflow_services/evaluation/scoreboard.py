"""What is kept of one model's predictions. Each is filed at its row, whenever its label came."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label
from ketflow_services.evaluation.protocol import Forecast
from ketflow_services.scoring.class_counts import ClassCounts
from ketflow_services.scoring.scores import Tally
from ketflow_services.scoring.timeline import Timeline

MAX_TALLIES = 512
FOLLOWED_CLASSES = 4

_MAX_HISTOGRAMS = 64


class Scoreboard:
    """Its timelines count scored rows only, so a stretch says as much where labels are few."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.confusion: Counter[tuple[Label | None, Label | None]] = Counter()
        self.by_class = ClassCounts()
        self.tallies = Timeline[Tally](MAX_TALLIES)
        self.histograms = Timeline[ClassCounts](_MAX_HISTOGRAMS)
        """Of the first `FOLLOWED_CLASSES` alone, since a histogram is far larger than a tally."""

    def add(self, forecast: Forecast, rows: Ints, classes: Sequence[Label]) -> None:
        """`rows` are the forecast's scored ones. `classes` only ever grows at its end."""
        self.seconds += forecast.seconds
        scored = forecast.scored.having(forecast.scored.truths)
        column_of = {key: column for column, key in enumerate(forecast.classes)}
        zeros_last = np.pad(forecast.probabilities[rows], [(0, 0), (0, 1)])
        shares = zeros_last[:, [column_of.get(key, -1) for key in classes]]

        def count(part: slice, n_classes: int = FOLLOWED_CLASSES) -> ClassCounts:
            labels = scored.truths[part], scored.predicted[part]
            return ClassCounts.of(classes, shares[part], *labels, max_classes=n_classes)

        self.confusion.update(zip(scored.truths, scored.predicted, strict=True))
        self.by_class += count(slice(None), len(classes))
        self.tallies.add(len(rows), lambda part: Tally.of(scored[part]))
        self.histograms.add(len(rows), count)

    def total(self) -> Tally:
        return sum(self.tallies.parts, Tally())
