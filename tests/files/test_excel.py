import datetime
import gzip
import io
import random
import re
import zipfile

import openpyxl
import pytest

from ketflow.errors import InputError

SHEET = "xl/worksheets/sheet1.xml"
SMALL = [["x", "label"], [1, "a"], [2, "b"]]


def workbook(hidden=(), merged=(), **sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(data)
    return data.getvalue()


def edited(data, part, change):
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return copy.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_types_a_title_and_empty_rows(read, pack, caplog):
    day, wait = datetime.datetime(2026, 4, 3), datetime.timedelta(seconds=90)
    rows = [
        ["Payments, by day"],
        [],
        ["id", "net; gross", "at", "wait", "ok", "note", "label"],
        [7, 1.234e-13, day, wait, True, 'a\t"b"\nc', 1],
        [],
        [8, "#DIV/0!", day.replace(hour=9), datetime.time(8, 30)],
    ]
    first, second = read(pack(workbook(Data=rows)))
    assert (first["id"], first["label"], second["label"]) == ("7", 1, None)
    assert [*first["features"].values()] == [1.234e-13, "2026-04-03", "90.0", 1, 'a\t"b" c']
    assert [*second["features"].values()] == [None, "2026-04-03T09:00:00", "08:30:00", None, None]
    assert "the header is on line 3" in caplog.text


def test_a_sheet_gives_the_predictions_of_csv(predict):
    chance = random.Random(0)
    rows = [[x := round(chance.gauss(0, 1), 9), "pq"[x > 1], int(x > 0)] for _ in range(300)]
    rows.insert(0, ["x", "kind", "label"])
    expected = predict("\n".join(",".join(map(str, row)) for row in rows))
    assert predict(workbook(Data=rows)) == predict(workbook(Data=rows), decimal="comma") == expected


def test_of_several_sheets_the_one_named_or_with_the_label_is_read(read, caplog):
    sheets = {"Empty": [], "Lists": [["z"], [1]], "Data": SMALL}
    assert len(read(workbook(hidden=["Lists"], **sheets))) == 2
    with pytest.raises(InputError, match="sheets 'Lists', 'Data'; name one with --worksheet"):
        read(workbook(**sheets | {"Lists": SMALL}))
    assert len(read(workbook(**sheets))) == 2
    assert "only 'Data' names the label" in caplog.text
    assert len(read(workbook(**sheets), worksheet="lists")) == 1
    with pytest.raises(InputError, match="'Date' is not among the sheets, 'Empty', 'Lists'"):
        read(workbook(**sheets), worksheet="Date")


def test_a_sheet_without_a_header_or_with_too_small_a_stated_range(read):
    events = read(workbook(Data=[[0], *SMALL[1:]]), header=False)
    assert [each["label"] for each in events] == [None, "a", "b"]
    understated = edited(workbook(Data=SMALL), SHEET, lambda xml: xml.replace(b"A1:B3", b"A1:A1"))
    assert len(read(understated)) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xml: xml + b" " * 20_000_000, "unpacks to 19 MiB, over the limit of 100 times"),
        (lambda xml: xml.replace(b'<row r="3"', b'<row r="4000000000"'), "over 1,048,576 rows"),
        (lambda xml: xml.replace(b'r="B3"', b'r="XFD3"'), "line 3 has 16384 cells"),
        (lambda xml: xml[:-200], "workbook is damaged"),
    ],
)
def test_a_bad_workbook_is_refused(read, change, message):
    with pytest.raises(InputError, match=message):
        read(edited(workbook(Data=SMALL), SHEET, change))


def test_another_zip_archive_is_refused(read):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", "x\n1\n")
    with pytest.raises(InputError, match="unpack it"):
        read(data.getvalue())


@pytest.mark.parametrize("decimal", [None, "comma"])
@pytest.mark.parametrize("numbers", [(1.234, 2.125), (1.5, 2)])
def test_the_decimal_mark_applies_only_to_text(read, numbers, decimal):
    rows = [["n", "text", "label"], [numbers[0], "1,5", 0.5], [numbers[1], "2,750", 1.5]]
    events = read(workbook(Data=rows), decimal=decimal)
    assert [[*each["features"].values(), each["label"]] for each in events] == [
        [numbers[0], 1.5, 0.5],
        [numbers[1], 2.75, 1.5],
    ]


def test_formulas_with_no_saved_value_are_noted(read, caplog):
    data = workbook(Data=[["x", "y", "label"], [1, "=A2*2", "a"], [2, "=A3*2", "b"]])
    saved = edited(data, SHEET, lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>4</v>", xml))
    assert read(saved)[1]["features"]["y"] == 4
    empty_text = edited(data, SHEET, lambda xml: xml.replace(b"><f>", b' t="str"><f>'))
    assert read(empty_text)[1]["features"]["y"] is None
    assert caplog.text == ""
    assert read(data)[1]["features"]["y"] is None
    assert "no saved value count as missing: 2, from cell 'B2' on" in caplog.text


def test_merged_cells_give_their_value_to_each_row(read):
    rows = [["site", "Size", None, "label"], [None, "w", "h"], ["N", 1, 2, "a"], [None, 3, 4]]
    data = workbook(merged=["A1:A2", "B1:C1", "D1:D2", "A3:A4", "D3:D4"], Data=[*rows, ["S", 5, 6]])
    assert [(each["features"], each["label"]) for each in read(data)] == [
        ({"site": "N", "w": 1, "h": 2}, "a"),
        ({"site": "N", "w": 3, "h": 4}, "a"),
        ({"site": "S", "w": 5, "h": 6}, None),
    ]


@pytest.mark.parametrize(("name", "label"), [("default", "default"), ("label", None)])
def test_the_second_of_two_header_rows_may_name_the_label(read, name, label):
    rows = [[None, "X1", "X2", "Y"], ["ID", "LIMIT", "SEX", name], [1, 20000, 2, 1]]
    assert read(workbook(Data=rows), label=label) == [
        {"id": "1", "features": {"LIMIT": 20000, "SEX": 2}, "label": 1}
    ]
