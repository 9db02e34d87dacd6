import gzip

import pytest

from ketflow.errors import InputError

CLEAN = "id,amount,city,label\n007,1250.5,Udine,ok\n008,-0.25,São Paulo,fraud\n009,,Udine,\n"
ROWS = [
    {"id": "007", "features": {"amount": 1250.5, "city": "Udine"}, "label": "ok"},
    {"id": "008", "features": {"amount": -0.25, "city": "São Paulo"}, "label": "fraud"},
    {"id": "009", "features": {"amount": None, "city": "Udine"}, "label": None},
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace("1250", "1\u202f250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip("\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": 'Payments, 5" cards,,\n,,,\n\n' + CLEAN,
    "export details": "Exported by,Finance\nRows,3\n" + CLEAN,
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n\n" + CLEAN.replace("ok\n", "ok\n\n  \n,,,\n") + ",,,\n\n",
    "padding": CLEAN.replace(",", " , "),
    "label and id in capitals": CLEAN.replace("id,", "ID,").replace("label", "Label"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "rows end in a separator": CLEAN.replace("ok\n", "ok,\n").replace("fraud", "fraud,,"),
    "two files joined": CLEAN.replace("ok\n", "ok\n\ufeffid,amount,city,label\n"),
    "separate accents": CLEAN.replace("ã", "a\u0303"),
    "accountants' negatives": CLEAN.replace("-0.25", "(0.25)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "currency": CLEAN.replace("1250.5", "$1250.5").replace("-0.25", "-$0.25"),
    "units": CLEAN.replace("1250.5", "1250.5 kg").replace("-0.25", "-0.25 kg"),
    "lettered currency": CLEAN.replace("1250.5", "R$ 1250.5").replace("-0.25", "-R$ 0.25"),
    "padded export details": "Exported by,Finance,,\nRows,3,,\n" + CLEAN,
    "a title with commas": "Payments, March, 2024, final, checked\n" + CLEAN,
    "names of groups": ",Payment,,Outcome\n" + CLEAN,
    "spelled-out missing": CLEAN.replace("009,,Udine,", "009, N/A ,Udine,?"),
    "spreadsheet error": CLEAN.replace("009,,", "009,#DIV/0!,"),
}


@pytest.mark.parametrize("chunk_bytes", [1, 30, 2**20])
@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_each_way_of_saving_gives_the_clean_rows(read, way, chunk_bytes):
    assert read(SAVED_OTHERWISE[way], chunk_bytes=chunk_bytes) == ROWS


def test_skipped_title_is_noted(read, caplog):
    read("Payments\n" + CLEAN)
    assert "the header is on line 2; skipped 'Payments'" in caplog.text


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize(
    "lines",
    [
        ["size,color,label", "XL,red,a", "M,blue,b", "44,red,a"],
        ["size,color,label", "-,-,-", "44,red,a"],
        ["word,kind", "label,noun", "run,verb"],
        [",word,kind", "0,label,noun", "1,run,verb"],
        ["word,,kind", "walk,en,verb", "run,en,verb"],
        ["note", "hello", "good"],
    ],
)
def test_no_row_under_the_first_line_is_taken_for_something_else(read, lines, chunk_bytes):
    rows = read("\n".join(lines), chunk_bytes=chunk_bytes)
    assert [row["id"] for row in rows] == list(range(len(lines) - 1))


def test_a_row_of_units_is_data_with_a_note(read, caplog):
    rows = read("temp,label\n[degC],\n21.5,ok\n")
    assert [row["features"]["temp"] for row in rows] == ["[degC]", "21.5"]
    (note,) = caplog.messages
    assert "'[degC]' (line 2, column 'temp') is text among numbers" in note


def test_a_models_features_show_the_header_of_a_table_of_text(read):
    rows = read("Words\nword,kind\nrun,verb\n", known_features=("word", "kind"))
    assert [row["features"] for row in rows] == [{"word": "run", "kind": "verb"}]


def test_numbers_that_count_up_are_names(read):
    assert read("0,1,2\n5,6,7\n")[0]["features"] == {"0": 5, "1": 6, "2": 7}


def test_any_number_that_the_model_knows_is_a_name(read):
    assert read("400,410.5\n5,6\n", known_features=("400", "410.5"))[0]["features"]["410.5"] == 6


def test_unnamed_row_numbers_are_noted_unless_they_are_the_id(read, caplog):
    assert read(",x,label\n0,5,a\n", id="column 1")[0]["features"] == {"x": 5}
    assert caplog.text == ""
    read(",x,label\n0,5,a\n")
    assert "the first column has no name" in caplog.text


@pytest.mark.parametrize("content", ["y,z\n1,2\n", '{"y": 1}\n'])
def test_a_file_without_the_models_features_is_noted(read, caplog, content):
    read(content, known_features=("y",))
    assert caplog.text == ""
    read(content, known_features=("amount",))
    assert "the model's features" in caplog.text
    assert "'amount'" in caplog.text


def test_clean_file_gets_no_note(read, caplog):
    read("when,user,x,label\n2024-01-31 10:00,user17,0.5,a\n31/01/2024,10.0.0.1,1e3,b\n")
    assert caplog.text == ""


def test_title_above_a_file_without_labels(read):
    rows = read("Sensor log\nSite,North\na,b,c\n1,2,3\n")
    assert rows == [{"id": 0, "features": {"a": 1, "b": 2, "c": 3}, "label": None}]


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
def test_quoted_cells_keep_separators_quotes_and_line_breaks(read, chunk_bytes):
    text = '"wrapped\nname",label\n"a,""b""\n\nc",x\n5" disk,y\n'
    rows = read(text, chunk_bytes=chunk_bytes)
    assert [row["features"]["wrapped\nname"] for row in rows] == ['a,"b"\n\nc', '5" disk']


def test_commas_in_names_do_not_hide_the_separator(read):
    rows = read("Weight, net, kg;label\n1,5;a\n")
    assert rows[0]["features"] == {"Weight, net, kg": 1.5}


def test_integers_turn_to_decimals_after_100_000_rows(read):
    rows = read("x;label\n" + "7;a\n" * 100_000 + "7,5;b\n", chunk_bytes=2**16)
    assert [row["features"]["x"] for row in rows] == [7] * 100_000 + [7.5]


def test_ids_are_text_as_written_or_the_position(read):
    rows = read("key,x\n007,1\n1.50,2\n,3\nNA,4\n12345678901234567890123,5\n", id="key")
    assert [row["id"] for row in rows] == ["007", "1.50", 2, "NA", "12345678901234567890123"]


def test_ignored_columns_are_left_out_even_if_doubled(read):
    rows = read("Note,x,Note,label\na,1,b,y\n", ignore=("note",))
    assert rows[0]["features"] == {"x": 1}


def test_headers_take_a_loaded_models_spelling(read):
    rows = read("AMOUNT,x,X\n1,2,3\n", known_features=("Amount", "x"))
    assert rows[0]["features"] == {"Amount": 1, "x": 2, "X": 3}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"label": "class"}, "'class' is not a column.*'id', 'amount', 'city', 'label'"),
        ("Title\n\n" + CLEAN, {"label": "class"}, "the columns are 'id', 'amount'"),
        (CLEAN, {"label": "fraud"}, "'fraud' is not a column"),
        ("x,class\n1,fraud\n", {"label": "fraud"}, "'fraud' is not a column"),
        ("x,y\n1,2,3\n4,5,6\n", {}, "line 2 has 3 cells"),
        ("x,y\na,b,c\nd,e,f\n", {}, "line 2 has 3 cells"),
        ("text,class\nhello,fraud\nbye,ok\n", {"label": "fraud"}, "'fraud' is not a column"),
        (CLEAN, {"id": "key"}, "--id 'key' is not a column"),
        (CLEAN, {"ignore": ("town",)}, "--ignore 'town' is not a column"),
        (CLEAN, {"label": "id", "id": "id"}, "both the label and the id"),
        ("x,y,x ,label\n1,2,3,a\n", {}, "columns 1 and 3 are both called 'x'"),
        ("id,label\n1,a\n", {}, "no column is left as a feature"),
        ("x,y,label\n1,2,a\n1,a\n", {}, "line 3 has 2 cells, but the header on line 1 has 3"),
        ("x,label\n\n1,5,a\n", {}, "line 3 has 3 cells"),
        ('x,y,label\n"1,2",3,a\n1,a\n', {}, "line 3 has 2 cells"),
        ('x,label\n1,a\n"2,b\n3,c\n', {}, "line 3 opens a quote"),
        ("1.5,2.5,a\n3.5,4.5,b\n", {}, "line 1 holds data such as '1.5'"),
        ("20,50,0\n21,48,1\n", {}, "line 1 holds data such as '20'"),
        ("x,label\n1,a\n1," + "b" * 300, {}, "line 3: a label of 300 characters"),
        ("id,x\n1,1\n" + "2" * 300 + ",1", {}, "line 3: an id is over the limit"),
        ("x" * 1025 + ",label\n", {}, "the name of column 1 is over"),
        ("x,label\n1,a\nSão,b\n".encode("latin-1"), {}, "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "line 1 is not UTF-8"),
        (CLEAN.encode("utf-16-le"), {}, "not UTF-8"),
        ("", {}, "the file is empty"),
        (" \n\n", {}, "the file is empty"),
        (b"PK\x03\x04 and so on", {}, "Excel workbook"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "damaged or cut short"),
        (",".join(f"c{n}" for n in range(8193)), {}, "8193 features; the limit is 8192"),
        ("x,label\n" + "1" * (2**24 + 1), {}, "line 2 is over the limit of 16 MiB"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read(content, **options)
