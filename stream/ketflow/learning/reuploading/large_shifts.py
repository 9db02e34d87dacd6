"""Contributions of the fields and words that move the angles too far for the gradient to hold.

Two such shifts together may pass the top of the sinusoid. Leaving either out then costs little or
raises the log-odds, though each is enough for the class. So each is also measured alone: with the
row's other large shifts left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import kernel
from ketflow.compiled.rows import add_scaled
from ketflow.learning.reasons import Contributions

# The squared length of a large shift, in radians. Three causes overshoot from about 0.5 each.
_LARGE = 0.25
# From the middle of a sinusoid to its top.
_QUARTER_TURN = np.pi / 2
# A shift is hidden, and is reported by what it adds alone, where that is greater by this much.
_HIDDEN = 2.0


class LargeShifts(NamedTuple):
    """In the order of their rows."""

    rows: Ints
    cells: Ints
    fields: Ints
    is_word: Bools
    shifts: Floats


@kernel
def find(spans: Ints, sizes: Floats, linear: Doubles, decisions: Ints) -> Ints:
    """The shifts to measure, as three arrays: their rows, their cells, and 1 for a word.

    Every large word is one. Large fields count only in a row that has several, if together they
    are long enough to reach the top and the log-odds fall along them.
    """
    found, n = np.empty((3, sizes.size), np.int64), 0
    for row in range(len(spans)):
        n_fields, length, slope, has_words = 0, 0.0, 0.0, False
        for cell in range(spans[row, 0], spans[row, 1]):
            has_words |= sizes[1, cell] >= _LARGE
            if sizes[0, cell] >= _LARGE:
                n_fields, slope = n_fields + 1, slope + linear[cell]
                length += np.sqrt(sizes[0, cell])
        overshoots = n_fields > 1 and length >= _QUARTER_TURN and slope < 0
        if decisions[row] >= 0 and (overshoots or has_words):
            for cell in range(spans[row, 0], spans[row, 1]):
                for is_word in range(0 if overshoots else 1, 2):
                    if sizes[is_word, cell] >= _LARGE:
                        found[0, n], found[1, n], found[2, n], n = row, cell, is_word, n + 1
    return found[:, :n].copy()


def correct(
    found: Contributions,
    large: LargeShifts,
    angles: Floats,
    whole: Doubles,
    log_odds: Callable[[Floats, Ints], Doubles],
) -> Ints:
    """Replace the large words' estimates, and what is hidden. Returns the rows with hidden fields.

    `whole` has the log-odds at the rows' `angles`. `log_odds` takes other angles, and the row that
    each is a copy of. Neither has the prior.
    """
    rows, cells, _, is_word, shifts = large
    bases, base_rows, base_of = _bases(large, angles)
    in_row, of_words = found.fields[cells], rows[is_word]
    copies = np.concatenate([bases, angles[of_words] - shifts[is_word]])
    at_base, without_word = np.split(log_odds(copies, np.append(base_rows, of_words)), [len(bases)])
    in_row[is_word] = whole[of_words] - without_word
    # Shifts may hide each other if leaving all out costs more than leaving each out adds up to.
    overlaps = whole[base_rows] - at_base - np.bincount(base_of, in_row)
    alone = np.zeros(len(rows))
    if len(tried := np.flatnonzero(overlaps[base_of] > _HIDDEN)):
        own = base_of[tried]
        alone[tried] = log_odds(bases[own] + shifts[tried], rows[tried]) - at_base[own]
    is_hidden = alone > np.maximum(in_row, 0) + _HIDDEN
    sizes = np.where(is_hidden, alone, in_row)
    found.words[cells[is_word]], found.fields[cells[~is_word]] = sizes[is_word], sizes[~is_word]
    return rows[is_hidden & ~is_word]


@kernel
def _bases(large: LargeShifts, angles: Floats) -> tuple[Floats, Ints, Ints]:
    """The angles that shifts are added to alone, their rows, and which each shift has.

    A row's fields share theirs, which lacks them all. A word's lacks the large words of its field,
    and the other large fields.
    """
    rows, _, fields, is_word, shifts = large
    bases, base_rows, base_of = np.empty_like(shifts), np.empty_like(rows), np.empty_like(rows)
    n = start = end = of_fields = 0
    for at, row in enumerate(rows):
        if at == end:
            start, of_fields = at, -1
            while end < len(rows) and rows[end] == row:
                end += 1
        if not is_word[at] and of_fields >= 0:
            base_of[at] = of_fields
            continue
        for slot in range(shifts.shape[1]):
            bases[n, slot] = angles[row, slot]
        for other in range(start, end):
            if is_word[other] == (is_word[at] and fields[other] == fields[at]):
                add_scaled(bases, n, shifts, other, np.float32(-1))
        of_fields = of_fields if is_word[at] else n
        base_rows[n], base_of[at], n = row, n, n + 1
    return bases[:n], base_rows[:n], base_of
