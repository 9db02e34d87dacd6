"""A batch's reasons, in the fields and the words of its events."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ketflow.arrays import Ints
from ketflow.data.cells import words_in
from ketflow.learning.reasons import Reasons

if TYPE_CHECKING:
    import polars as pl

_DIGITS = 3
_MAX_WORD_LENGTH = 100


class Reason(msgspec.Struct, gc=False, omit_defaults=True):
    field: str
    contribution: float
    """To the log-odds of the predicted class."""
    words: dict[str, float] | None = None
    """The strongest of a text's words, or of a set's members."""


@dataclass
class BatchReasons:
    found: Reasons
    features: "Sequence[Mapping[str, Any]] | pl.DataFrame"
    """Of each row of `found`. The model has only hashes of their words."""
    rows: Ints
    """Those that are predictions."""

    def lists(self, part: slice) -> list[list[Reason]]:
        """For these predictions. What rounds to 0 is left out."""
        found, rows = self.found, self.rows[part]
        sizes = found.contributions[rows].round(_DIGITS)
        is_kept = sizes > 0
        names = map(found.names.__getitem__, found.fields[rows][is_kept].tolist())
        reasons = list(map(Reason, names, sizes[is_kept].tolist()))
        at, ranks = is_kept.nonzero()
        if len(worded := np.flatnonzero(found.words[rows[at], ranks, 0] >= 0)):
            self._add_words([reasons[each] for each in worded], rows[at[worded]], ranks[worded])
        ends = is_kept.sum(axis=1).cumsum().tolist()
        return list(map(reasons.__getitem__, map(slice, [0, *ends], ends)))

    def _add_words(self, reasons: list[Reason], rows: Ints, ranks: Ints) -> None:
        places = self.found.words[rows, ranks].tolist()
        sizes = self.found.word_contributions[rows, ranks].round(_DIGITS).tolist()
        events = self._events(rows, {each.field for each in reasons})
        for reason, event, *own in zip(reasons, events, places, sizes, strict=True):
            words, pairs = words_in(event, reason.field), zip(*own, strict=True)
            named = {words[at][:_MAX_WORD_LENGTH]: size for at, size in pairs if size}
            reason.words = named or None

    def _events(self, rows: Ints, fields: set[str]) -> Iterable[Mapping[str, Any]]:
        if isinstance(features := self.features, Sequence):
            return map(features.__getitem__, rows.tolist())
        columns = list(fields) if fields <= set(features.columns) else features.columns
        return features[rows, columns].to_dicts()
