"""The latest labels, against a plain count."""

import random
from collections import Counter

from ketflow_services.scoring.latest_labels import KEPT, LatestLabels
from ketflow_services.scoring.pairs import Pairs
from ketflow_services.scoring.scores import Scored


def test_the_commonest_classes_are_found_among_classes_without_end():
    draw, latest, step = random.Random(0), LatestLabels(), 4000
    for start in range(0, 12 * KEPT, step):
        positions = range(start, start + step)
        truths = [draw.choice([at, at, at, draw.randrange(-5, 0)]) for at in positions]
        scored = Scored(truths, truths, [1.0] * step, truths)
        latest.add(latest.rows_of(Pairs(scored, positions, [1] * step)))
        latest.trim(positions[-1], positions[-1])
        for rows in (latest.rows, latest.rows.last(7)):
            counts = Counter(rows.scored().truths).most_common(2)
            assert rows.commonest() == [(label, n / len(rows.hits)) for label, n in counts]
        assert latest.rows.codes.max() <= 2 * KEPT
