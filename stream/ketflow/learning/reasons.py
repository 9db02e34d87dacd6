"""Why a row got its class: how much each field adds to the log-odds of that class.

A field's contribution is what the log-odds lose when that field is left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK

MAX_REASONS = 10
LAST_LABEL = "(last label)"
"""Stands among the fields for the prior that favours the latest label."""

SMALLEST = 1e-60
"""Added to a probability, so that its logarithm is finite."""

NO_REASON, PRIOR = 1, 2
"""In place of a field's key, whose low bits are 0."""

_FEWEST_CHECKED = 3
_CHECKED_IN_FULL = 64
_CELLS_PER_PART = 1 << 17


class Predicted(NamedTuple):
    """Rows with what the learner has just made of them."""

    rows: Table
    labels: Ints
    """For the prior, the label that has come with each row, or -1."""
    probabilities: Doubles
    decisions: Ints
    """-1 for a row that needs no reasons."""

    def take(self, rows: Ints) -> "Predicted":
        table = self.rows.take(rows).compact()
        return Predicted(table, self.labels[rows], self.probabilities[rows], self.decisions[rows])


class Contributions(NamedTuple):
    fields: Doubles
    """By cell, with each field's at its first cell."""
    words: Doubles
    """By cell."""
    priors: Doubles
    """By row. 0 where it is too small to mention."""
    checked: Ints
    """(rows, some): the first cells of the fields that have really been left out, or -1."""


Explain = Callable[[Predicted, int], Contributions]
"""A recipe's, for compact rows and the number of fields to check in each."""


@dataclass
class Reasons:
    """For each row, the strongest contributions in favour of its class, strongest first."""

    fields: Ints
    """(rows, reasons): keys of `names`, and then `NO_REASON`."""
    contributions: Doubles
    words: Ints
    """(rows, reasons, words): places among the field's `words_in`, and then -1."""
    word_contributions: Doubles
    names: dict[int, str] = field(default_factory=lambda: {PRIOR: LAST_LABEL})

    @classmethod
    def blank(cls, n_rows: int, n_reasons: int) -> Self:
        shape = n_rows, n_reasons, n_reasons
        fields, words = np.full(shape[:2], NO_REASON), np.full(shape, -1)
        return cls(fields, np.zeros(shape[:2]), words, np.zeros(shape))

    def fill(self, start: int, explain: Explain, predicted: Predicted) -> None:
        """For these rows, of which the first is row `start`."""
        n_checked = max(_FEWEST_CHECKED, self.fields.shape[1])
        self.names |= predicted.rows.names
        out = self.fields, self.contributions, self.words, self.word_contributions
        for places, part in _parts(predicted, n_checked):
            found = explain(part, n_checked)
            _rank(start + places, part.rows.spans, part.rows.keys, *found, *out)


def explain_row(
    explain: Explain, predicted: Predicted
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Of one row: every field's contribution, and those of the words of each that has some."""
    part = predicted.take(np.arange(1))
    rows, found = part.rows, explain(part, _CHECKED_IN_FULL)
    fields, words = dict.fromkeys(rows.names.values(), 0.0), dict[str, list[float]]()
    for key, own, word in zip(*map(np.ndarray.tolist, (rows.keys, *found[:2])), strict=True):
        name, kind = rows.column(key)
        fields[name] += own
        if kind == Kind.WORD:
            words.setdefault(name, []).append(word)
    if prior := float(found.priors[0]):
        fields[LAST_LABEL] = prior
    return fields, words


def _parts(predicted: Predicted, n_checked: int) -> Iterator[tuple[Ints, Predicted]]:
    """Few enough rows for their copies to stay small, after the labelled row before them."""
    n_rows = len(predicted.rows)
    n_cells = (n_checked + 1) * int(predicted.rows.widths.max(initial=1))
    step = _CELLS_PER_PART // n_cells + 1
    for start in range(0, n_rows, step):
        before = np.flatnonzero(predicted.labels[:start] >= 0)[-1:]
        places = np.concatenate([before, np.arange(start, min(start + step, n_rows))])
        part = predicted.take(places)
        part.decisions[: len(before)] = -1
        if (part.decisions >= 0).any():
            yield places, part


@inline
def log_odds(probabilities: Doubles, row: int, label: int) -> float:
    others = SMALLEST  # not 1 - p, which loses the digits of a confident row
    for other in range(probabilities.shape[1]):
        others += probabilities[row, other] * (other != label)
    return float(np.log((probabilities[row, label] + SMALLEST) / others))


@inline
def _insert(items: Ints, sizes: Doubles, item: int, size: float) -> None:
    """Into lists of the largest so far, largest first."""
    at = len(sizes)
    while at and size > sizes[at - 1]:
        at -= 1
        if at + 1 < len(sizes):
            items[at + 1], sizes[at + 1] = items[at], sizes[at]
    if at < len(sizes):
        items[at], sizes[at] = item, size


@inline
def _end_of_field(keys: Ints, first: int, stop: int) -> int:
    end = first + 1
    while end < stop and keys[end] & ~KIND_MASK == keys[first] & ~KIND_MASK:
        end += 1
    return end


@kernel
def strongest_fields(
    spans: Ints, estimates: Doubles, highest: Doubles, decisions: Ints, count: int
) -> Ints:
    """The first cells of the fields to check: `count` by what they may add at most, and the one
    that is estimated to add most. A field that may add exactly 0 does not reach the circuit.
    """
    cells, sizes = np.full((len(spans), count + 1), -1), np.empty(count)
    for row in range(len(spans)):
        if decisions[row] >= 0:
            sizes[:], own, best, most = -np.inf, cells[row], -1, 0.0
            for cell in range(spans[row, 0], spans[row, 1]):
                if highest[cell] and highest[cell] > sizes[-1]:
                    _insert(own, sizes, cell, highest[cell])
                if estimates[cell] > most:
                    best, most = cell, estimates[cell]
            own[count] = -1 if best in own else best
    return cells


@kernel
def _rank(
    places: Ints,
    spans: Ints,
    keys: Ints,
    by_field: Doubles,
    by_word: Doubles,
    priors: Doubles,
    checked: Ints,
    fields: Ints,
    contributions: Doubles,
    words: Ints,
    word_contributions: Doubles,
) -> None:
    """Into the last four, at `places`. They start at 0, so only what is in favour gets in."""
    cells = np.empty(fields.shape[1], np.int64)
    for row, place in enumerate(places):
        cells[:], sizes = -2, contributions[place]
        _insert(cells, sizes, -1, priors[row])
        for cell in checked[row]:
            if cell >= 0:
                _insert(cells, sizes, cell, by_field[cell])
        for rank, first in enumerate(cells):
            if first == -1:
                fields[place, rank] = PRIOR
            elif first >= 0:
                fields[place, rank], n_words = keys[first] & ~KIND_MASK, 0
                for cell in range(first, _end_of_field(keys, first, spans[row, 1])):
                    if keys[cell] & KIND_MASK == Kind.WORD:
                        found = words[place, rank], word_contributions[place, rank]
                        _insert(found[0], found[1], n_words, by_word[cell])
                        n_words += 1
