"""Times in their usual spellings, and words in any script."""

from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ketflow.data.times import instant, read_clock, read_time, wall_clock
from ketflow.data.words import split_words
from ketflow.errors import InputError

SPELLINGS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.000+05:30",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
    "%Y%m%dT%H%M%S",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%y, %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%A, %B %d, %Y at %I:%M:%S %p",
    "%d-%b-%y %H:%M:%S",
    "%d/%b/%Y:%H:%M:%S -0700",
    "%a %b %d %H:%M:%S CEST %Y",
    "%c",
    "%a, %d %b %Y %H:%M:%S +0100 (CET)",
    "[%d/%b/%Y:%H:%M:%S -0700]",
    "%Y-%m-%d %H:%M:%S +0100 CET",
]
MOMENTS = st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1))


@given(MOMENTS, st.sampled_from(SPELLINGS))
def test_every_spelling_gives_the_clock_time_as_written(moment, spelling):
    (found,) = read_time(moment.strftime(spelling))
    assert wall_clock(found) == moment.replace(microsecond=0, tzinfo=UTC).timestamp()


@given(MOMENTS)
def test_a_day_and_month_are_ambiguous_only_if_both_orders_make_a_date(moment):
    by_day, by_month = (read_time(moment.strftime(each)) for each in ("%d/%m/%Y", "%m-%d-%y"))
    assert by_day[0].date() == by_month[-1].date() == moment.date()
    assert len(by_day) == len(by_month) == 1 + (moment.month != moment.day <= 12)


@pytest.mark.parametrize(
    "text", ["1.2.10", "10.0.0.1", "31/31/2026", "2026-02-30", "may", "Market 12 2020", "3 for 20"]
)
def test_other_text_is_no_time(text):
    assert read_time(text) == ()


def test_a_time_of_day():
    found = [read_clock(text) for text in ("0:05", "12:05 am", "2:30:10 PM", "25:00", "3:1")]
    assert found == [300, 300, 52_210, None, None]


def test_an_instant_is_the_same_in_any_unit_and_zone():
    second = 1_769_817_600
    numbers = [second, second * 1e3, str(second * 10**6), second * 10**9]
    others = [date(2026, 1, 31), "2026-01-30T18:30:00-05:30", "30 Jan 2026 23:30 -00:30"]
    assert {instant(each) for each in numbers + others} == {second}


@pytest.mark.parametrize(
    ("value", "cause"), [("03/04/2026", "ambiguous"), ("soon", "not a time"), (1e30, "not a time")]
)
def test_what_is_no_instant_is_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        instant(value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("STRASSE/Straße", ["strasse", "strasse"]),
        ("cafe\u0301 caf\u00e9", ["caf\u00e9"] * 2),
        ("पैसे वापस", ["पैसे", "वापस"]),
        ("ВЕРНИТЕ, пожалуйста", ["верните", "пожалуйста"]),
        ("请退款。", ["请", "退", "款", "请退", "退款"]),
        ("great👍\ud800x", ["great", "👍", "x"]),
    ],
)
def test_words_in_any_script(text, words):
    assert split_words(text) == words
