"""Seeded streams of text, times and codes for the drift benchmark and tests.

Each is one field called `field`, beside a number, and goes through the readers as a user's rows do.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from ketflow.data.fields import Fields
from ketflow.data.rows import read_rows
from ketflow.data.table import Table, concatenate

START = datetime(2026, 12, 10, 9)


@dataclass
class Events:
    """Has what `drift_streams.alarms` needs of a stream."""

    rows: Table
    labels: np.ndarray

    def head(self, n):
        return Events(self.rows[:n], self.labels[:n])

    def blocks(self, size):
        for start in range(0, len(self.rows) - size + 1, size):
            yield self.rows[start : start + size], self.labels[start : start + size], None


def events(rng, values, fields=None, labels=None) -> Events:
    """A value that is a dictionary gives its own keys."""
    labels = rng.integers(2, size=len(values)) if labels is None else labels
    sizes = rng.normal(labels % 2).tolist()
    rows = [
        {"size": size, **(value if isinstance(value, dict) else {"field": value})}
        for size, value in zip(sizes, values, strict=True)
    ]
    return Events(Fields(fields or {}).apply(concatenate(read_rows(rows))), labels)


def zipf(rng, n_values, size, power=1.0):
    weights = 1 / np.arange(1, n_values + 1) ** power
    return rng.choice(n_values, size, p=weights / weights.sum())


def names(codes, prefix="c"):
    return [f"{prefix}{code}" for code in codes.tolist()]


def texts(rng, n, prefix="w", offset=0):
    """Of 3 to 20 words, from a vocabulary of 50,000."""
    lengths = rng.integers(3, 21, n)
    words = names(zipf(rng, 50_000, lengths.sum()) + offset, prefix)
    return [
        " ".join(words[end - k : end]) for end, k in zip(lengths.cumsum(), lengths, strict=True)
    ]


def bags(texts):
    """As River's BagOfWords gives."""
    return [dict(Counter(text.split())) for text in texts]


def store_numbers(rng, n, odd=0):
    """Those of either parity have the same level and spread."""
    return (2 * rng.integers(500, size=n) + odd).tolist()


def moments(rng, n, rows_a_day):
    """Busier by day than by night, and a little out of order."""
    days = rng.exponential(1 / rows_a_day, n).cumsum()
    days += 0.12 * np.sin(2 * np.pi * days) + rng.normal(0, 2 / rows_a_day, n)
    return [START + timedelta(days=each) for each in days.tolist()]


def times(spelling, rows_a_day=5000):
    return lambda rng, n: [each.strftime(spelling) for each in moments(rng, n, rows_a_day)]


def mixed_spellings(rng, n):
    """The days of January 1 to 12 can be read in two ways, and the others in one."""
    return times("%d/%m/%Y %H:%M", 1000)(rng, n)


def sessions(rng, n):
    """A visitor's rows are spread over about 300, and the visitor never returns."""
    lengths = rng.geometric(1 / 8, n // 4)
    starts = np.repeat(rng.uniform(-n, n, len(lengths)), lengths)
    places = starts + rng.exponential(300, len(starts))
    return names(np.repeat(np.arange(len(lengths)), lengths)[places.argsort()[n // 2 :][:n]])


def dated_ids(rng, n):
    return [f"{each}-{row:07}" for row, each in enumerate(times("ORD-%Y%m%d")(rng, n))]


def field(draw, declared=None):
    return lambda rng, n: events(rng, draw(rng, n), declared and {"field": declared})


def text_by_class(rng, n):
    """Each of three classes has words of its own, and comes in runs of 500."""
    labels = rng.integers(3, size=n)[np.cumsum(rng.random(n) < 1 / 500)]
    own = [texts(rng, n, prefix) for prefix in "abc"]
    return events(rng, [own[label][row] for row, label in enumerate(labels)], labels=labels)


QUIET = {
    "text": field(texts),
    "a bag of words": field(lambda rng, n: bags(texts(rng, n))),
    "10,000 even categories": field(lambda rng, n: names(rng.integers(10_000, size=n))),
    "10,000 skewed categories": field(lambda rng, n: names(zipf(rng, 10_000, n))),
    "10,000 whole-number codes": field(lambda rng, n: zipf(rng, 10_000, n, 0.8).tolist()),
    "100 even categories": field(lambda rng, n: names(rng.integers(100, size=n))),
    "unique ids": field(lambda rng, n: [f"{rng.integers(2**62):x}" for _ in range(n)]),
    "ids with the date in them": field(dated_ids),
    "session ids": field(sessions),
    "ISO times": field(times("%Y-%m-%dT%H:%M:%SZ")),
    "dates that last a day": field(times("%d %b %Y")),
    "day-first times": field(mixed_spellings),
    "times of day": field(times("%H:%M", 30_000)),
    "times with no year": field(times("%b %d %H:%M:%S", 40_000)),
    "times in an unknown spelling": field(times("%Hh%Mm%Ss on day %j")),
    "dates as numbers": field(times("%Y%m%d")),
    "weekday names": field(times("%A")),
    "epoch milliseconds": field(times("%s000")),
    "epoch milliseconds, declared": field(times("%s000"), "time"),
}


def replaced(before, after, share=1.0):
    """From row `change` on, this share of the values comes from `after`."""

    def make(rng, n, change):
        old, new = before(rng, n), after(rng, n)
        is_new = (np.arange(n) >= change) & (rng.random(n) < share)
        return events(rng, [new[row] if is_new[row] else old[row] for row in range(n)])

    return make


def even(n_values, prefix="c"):
    return lambda rng, n: names(rng.integers(n_values, size=n), prefix)


def skewed(n_values, prefix="c"):
    return lambda rng, n: names(zipf(rng, n_values, n), prefix)


def other_words(rng, n):
    return texts(rng, n, "v")


def one_more_word(rng, n):
    return [f"{text} outage" for text in texts(rng, n)]


CHANGES = {
    "a new vocabulary": replaced(texts, other_words),
    "a new vocabulary in 20% of texts": replaced(texts, other_words, 0.2),
    "a new word in 5% of texts": replaced(texts, one_more_word, 0.05),
    "a new vocabulary in a bag of words": replaced(
        lambda rng, n: bags(texts(rng, n)), lambda rng, n: bags(other_words(rng, n))
    ),
    "all of 500 categories replaced": replaced(even(500), even(500, "d")),
    "all of 10,000 even categories replaced": replaced(even(10_000), even(10_000, "d")),
    "all of 10,000 skewed categories replaced": replaced(skewed(10_000), skewed(10_000, "d")),
    "all of 500 whole-number codes replaced": replaced(
        store_numbers, lambda rng, n: store_numbers(rng, n, odd=1)
    ),
    "a new category on 2% of rows, among 5": replaced(even(5), even(1, "d"), 0.02),
    "a new category on 2% of rows, among 500": replaced(even(500), even(1, "d"), 0.02),
    "a new category on 2% of rows, among 10,000": replaced(skewed(10_000), even(1, "d"), 0.02),
    "one of 500 categories takes 5% of rows": replaced(even(500), even(1), 0.05),
    "20% of times go missing": replaced(times("%Y-%m-%d %H:%M"), lambda rng, n: [None] * n, 0.2),
}
