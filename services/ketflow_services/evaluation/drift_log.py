"""What the drift monitor saw along the stream, in bounded memory."""

from collections import deque
from typing import NamedTuple

from ketflow.drift.reading import Alarm, Reading, Signal

MAX_POINTS = 1024
MAX_ALARMS = 1000


class Point(NamedTuple):
    row: int
    value: float
    level: float
    """Page-Hinkley's statistic as a share of its threshold."""


class DriftLog:
    """Rows count from 1 here. A long stream keeps the highest level in each stretch of rows."""

    def __init__(self) -> None:
        self.n_alarms = self.n_tests = 0
        self.alarms: deque[tuple[int, Alarm]] = deque(maxlen=MAX_ALARMS)
        self.points: dict[Signal, list[Point]] = {}
        self._stretch = 1

    def add(self, row: int, reading: Reading) -> None:
        # The first block is only the reference. A labelled one serves for unlabelled rows too.
        self.n_tests += any(
            each.statistic or not self.points.keys().isdisjoint(("sse", each.signal))
            for each in reading.traces
        )
        if reading.alarm:
            self.n_alarms += 1
            self.alarms.append((row, reading.alarm))
        while row > self._stretch * MAX_POINTS:
            self._stretch *= 2
            earlier, self.points = self.points, {}
            for signal, points in earlier.items():
                for point in points:
                    self._keep(signal, point)
        for trace in reading.traces:
            if not (trace.value or trace.statistic):
                continue  # this block set the centroids, and was not measured against any
            level = trace.statistic / trace.threshold if trace.threshold > 0 else 0.0
            self._keep(trace.signal, Point(row, float(trace.value), float(level)))

    def _keep(self, signal: Signal, point: Point) -> None:
        points = self.points.setdefault(signal, [])
        if not points or points[-1].row // self._stretch != point.row // self._stretch:
            points.append(point)
        elif point.level > points[-1].level:
            points[-1] = point
