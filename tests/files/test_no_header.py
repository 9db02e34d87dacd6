import pytest

from ketflow.errors import InputError
from tests.support.command import ketflow

TABLES = {
    "commas": "1.5,2,a b,yes\n3,?,c,no\n\n",
    "commas and blanks": "\n1.5, 2, a b, yes\n3, ?, c, no\n",
    "blanks": '  1.5   2 "a b" yes \n 3  ?  c  no\n',
    "blanks and a tab": '1.5   2   7\t"a b"\tyes\n3 ? 7\tc\tno\n',
    "tabs": "1.5\t2\ta b\tyes\n3\t\tc\tno\n",
    "semicolons": "1,5;2;a b;yes\n3;;c;no\n",
}


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize("way", TABLES)
def test_columns_are_numbered_and_the_last_is_the_label(read, way, chunk_bytes, caplog):
    ignore = ("3",) if way == "blanks and a tab" else ()
    events = read(TABLES[way], chunk_bytes=chunk_bytes, header=False, ignore=ignore)
    assert [[*each["features"].values(), each["label"]] for each in events] == [
        [1.5, 2, "a b", "yes"],
        [3, None, "c", "no"],
    ]
    (note,) = caplog.messages
    assert "the label is the last column" in note


def test_commas_that_are_not_the_separator(read):
    assert read("1,5;2,5;3,5\n", header=False)[0]["features"] == {"1": 1.5, "2": 2.5}
    (event,) = read("ham\tWell, well, well\n", header=False, label="1")
    assert event == {"id": 0, "features": {"2": "Well, well, well"}, "label": "ham"}


def test_a_row_that_equals_the_made_up_names_is_kept(read):
    assert len(read("1,2,3\n1,2,3\n", header=False)) == 2


def test_a_ragged_row_is_named(read):
    with pytest.raises(InputError, match="line 2 has 2 cells, but the first row on line 1 has 3"):
        read("1 2 3\n4 5\n", header=False)


@pytest.mark.parametrize(
    "line",
    [
        "5.1,3.5,1.4,0.2,Iris-setosa",
        "p,x,s,n,t,p",
        "vhigh,vhigh,2,2,small,low,unacc",
        "39, State-gov, 77516, Bachelors, 13, <=50K",
        "1000025,5,1,1,2",
        "0.00632  18.00   2.310  0",
        "92 115 120 94 3",
        "0.5 a",
    ],
)
def test_without_the_flag_the_refusal_names_it(read, line):
    with pytest.raises(InputError, match="pass --no-header"):
        read(f"{line}\n{line}\n")


def test_a_long_run_of_digits_is_refused_without_backtracking(read):
    with pytest.raises(InputError, match="the name of column 1 is over"):
        read("1" * 1_000_000 + "x\n1\n")


def test_ordered_numbers_among_words_are_names(read):
    assert list(read("site,2026,2025,2020\na,1,2,3\n")[0]["features"])[1:] == [
        "2026",
        "2025",
        "2020",
    ]


def test_the_flag_gives_the_predictions_of_the_table_with_a_header(predict):
    rows = "".join(f"{at % 3},{at * 0.37 % 1:.2f},{at % 7}\n" for at in range(300))
    done = ketflow("run", "-", "--no-header", "--label", "1", input=rows)
    assert done.stdout.encode().splitlines() == predict("label,2,3\n" + rows)
