import pytest

from ketflow.errors import InputError
from tests.support.command import ketflow

TABLES = {
    "commas": "1.5,2,a b,yes\n3,?,c,no\n\n",
    "commas and blanks": "\n1.5, 2, a b, yes\n3, ?, c, no\n",
    "blanks": '  1.5   2 "a b" yes \n 3  ?  c  no\n',
    "blanks and a tab": '1.5   2   7\t"a b"\tyes\n3 ? 7\tc\tno\n',
    "tabs": "1.5\t2\ta b\tyes\n3\t\tc\tno\n",
    "a comma ends each row": "1.5,2,a b,yes,\n3,?,c,no,\n",
    "a tab ends each row": "1.5\t2\ta b\tyes\t\n3\t\tc\tno\t\n",
    "doubled tabs": "1.5\t2\ta b\tyes\n3\t\t?\tc\t\tno\n",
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


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize("first", ['"Go on', 'Go, "on', "Go"])
def test_between_tabs_a_quote_that_encloses_no_cell_is_text(read, first, chunk_bytes):
    messages = [first, '"Free entry, 2', "Ok lar", 'foo"', '"Ok" lar']
    text = "".join(f"ham\t{each}\n" for each in [*messages, '"a\t""b"""'])
    events = read(text, chunk_bytes=chunk_bytes, header=False, label="1")
    assert [each["features"]["2"] for each in events] == [*messages, 'a\t"b"']


def test_a_label_that_the_first_rows_lack_keeps_its_column(read):
    assert [each["label"] for each in read("1,2,\n3,4,\n5,6,a\n", header=False)] == [
        None,
        None,
        "a",
    ]
    late = "1,2,\n" * 200 + "5,6,a\n"
    with pytest.raises(InputError, match=r"line 201 has 3 cells.*name the label with --label"):
        read(late, header=False)
    assert read(late, header=False, label="3")[-1]["label"] == "a"


@pytest.mark.parametrize("text", ["1\t\t2\ta\n3\t4\tb\n", "1\t2\ta\n\t\t\t4\tb\n"])
def test_doubled_tabs_that_leave_doubt_are_named(read, text):
    with pytest.raises(InputError, match="put one tab between cells"):
        read(text, header=False)


def test_a_bar_starts_a_comment_only_over_rows_with_none(read, caplog):
    (event,) = read("|1x3 Cross validator\n25, Private, <=50K.\n", header=False)
    assert event == {"id": 0, "features": {"1": 25, "2": "Private"}, "label": "<=50K."}
    assert "the first row is on line 2; skipped '|1x3" in caplog.text
    for text in ("|a\n1|b\n", "|a\n|b\n1|c\n", "|1|a\n|2|b\n"):
        assert len(read(text, header=False)) == text.count("\n")


@pytest.mark.parametrize(
    "header",
    [
        "name,2021,2019,label",
        "name,2021,2019,2020",
        "0,1,2,label",
        "7,0,3,label",
        ",0,1,2",
        "id,7,0,3",
    ],
)
def test_a_header_with_numbers_is_not_taken_for_data(read, header):
    assert len(read(f"{header}\n5,6,7,8\n")) == 1
