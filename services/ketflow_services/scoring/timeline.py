"""One learner's scores, overall and along the stream, in bounded memory."""

from collections import Counter

from ketflow.data.values import Label
from ketflow_services.scoring.scores import Scored, Tally

MAX_TALLIES = 512


class Timeline:
    """Tally `i` covers rows from `i * width`. As the stream grows, neighbours merge."""

    def __init__(self) -> None:
        self.width = 5
        self.tallies: list[Tally] = []
        self.confusion: Counter[tuple[Label | None, Label | None]] = Counter()

    def add(self, start: int, scored: Scored) -> None:
        """`scored` holds every row from position `start` on, with or without a truth."""
        end = start + len(scored.truths)
        while end > self.width * MAX_TALLIES:
            pairs = range(0, len(self.tallies), 2)
            self.tallies = [sum(self.tallies[at : at + 2], Tally()) for at in pairs]
            self.width *= 2
        for edge in range(start - start % self.width, end, self.width):
            rows = scored[max(edge - start, 0) : edge + self.width - start]
            rows = rows.having(rows.truths)
            self.confusion.update(zip(rows.truths, rows.predicted, strict=True))
            if edge // self.width == len(self.tallies):
                self.tallies.append(Tally.of(rows))
            else:
                self.tallies[-1] += Tally.of(rows)

    def total(self) -> Tally:
        return sum(self.tallies, Tally())

    def rolling(self, n_tallies: int) -> list[Tally]:
        """For each tally, its sum with those just before it."""
        ends = range(1, len(self.tallies) + 1)
        return [sum(self.tallies[max(0, end - n_tallies) : end], Tally()) for end in ends]
