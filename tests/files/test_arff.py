import gzip
import json
import random

import pytest

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow_services.files.sparse import MAX_FILLED
from tests.support.command import ketflow

ODD = r"""% Weka's own way; it's a comment
@RELATION it's

@Attribute 'net weight' REAL % in kg
@attribute "say \"it\"" string
@ATTRIBUTE grade{'a, b',"?", 50\%}
@attribute	day DATE "dd/MM/yy 'at' HH:mm"
@attribute Class {NA,null,'two words'}
@DATA
1.5,'it\'s 5% {ok}\n', 'a, b' ,"03/04/26 at 10:05",NA % not a value
% between rows

? "" '?' ? null
{0 -2e3,2 50\%,4 'two words'}, {2.5}
{}
7,x,?,?,?,{0}
""".replace("50\\%", "'50\\%'")
HEAD = "@relation r\n@attribute x numeric\n@attribute when date\n@attribute y {a,b}\n@data\n"


def arff(attributes, rows):
    declared = "".join(f"@attribute {name} {kind}\n" for name, kind in attributes.items())
    return f"@relation r\n{declared}@data\n" + "".join(f"{row}\n" for row in rows)


def dense(rows):
    return [",".join(map(str, row)) for row in rows]


def sparse(rows, defaults):
    cells = ([f"{at} {x}" for at, x in enumerate(row) if x != defaults[at]] for row in rows)
    return ["{" + ", ".join(row) + "}" for row in cells]


@pytest.fixture(scope="module")
def rows():
    chance, found = random.Random(0), []
    for _ in range(450):
        x, store = chance.choice([0, round(chance.gauss(0, 1), 3)]), chance.randrange(1, 10)
        found.append([x, store, "up" if x + store % 2 > 0.5 else "down"])
    return found


NOMINALS = {"x": "numeric", "store": "{1,2,3,4,5,6,7,8,9}", "class": "{up,down}"}


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: data.replace(b"\n", b"\r\n")])
def test_quotes_escapes_comments_dates_and_weights(read, pack, chunk_bytes, caplog):
    events = read(pack(ODD.encode()), chunk_bytes=chunk_bytes)
    assert list(events[0]["features"]) == ["net weight", 'say "it"', "grade", "day"]
    assert [[*each["features"].values(), each["label"], each.get("weight")] for each in events] == [
        [1.5, "it's 5% {ok}\n", "a, b", "2026-04-03T10:05:00", "NA", None],
        [None, "", "?", None, "null", None],
        [-2000, None, "50%", None, "two words", 2.5],
        [0, None, "a, b", None, "NA", None],
        [7, "x", None, None, None, 0],
    ]
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("pattern", "written", "meant"),
    [
        ("", "2026-01-31T08:00:05", "2026-01-31T08:00:05"),
        ("MM/dd/yyyy", "03/04/2026", "2026-03-04"),
        ("yyyy-MM", "2026-02", "2026-02-01"),
        ("'h:mm a'", "'2:05 PM'", "14:05:00"),
        (
            "'EEE, d MMM yyyy HH:mm Z'",
            "'Sat, 31 Jan 2026 08:00 +0100'",
            "2026-01-31T08:00:00+01:00",
        ),
        ("yyyyMMddHHmmss.SSS", "20260131080005.250", "2026-01-31T08:00:05.250000"),
    ],
)
def test_date_formats(read, pattern, written, meant):
    (event,) = read(arff({"at": f"date {pattern}", "class": "{a}"}, [f"{written},a"]))
    assert event["features"] == {"at": meant}


def test_nan_is_no_numeric_label_and_only_ascii_blanks_separate(read):
    (event,) = read(arff({"city": "string", "class": "real"}, ["New\xa0York, NaN"]))
    assert event == {"id": 0, "features": {"city": "New\xa0York"}, "label": None}


def test_the_label_is_the_one_named_or_called_label_or_last(read, caplog):
    text = arff({"a": "numeric", "b": "numeric", "c": "numeric"}, ["1,2,3"])
    assert read(text, label="A")[0]["label"] == 1
    assert read(text.replace(" b ", " Label "))[0]["label"] == 2
    assert caplog.text == ""
    assert read(text)[0]["label"] == 3
    assert "the label is the last column, 'c'" in caplog.text
    for part in ({"id": "c"}, {"ignore": ("c",)}, {"known_features": ("a", "b", "c")}):
        assert read(text, **part)[0]["label"] is None


def test_dense_and_sparse_give_the_predictions_of_csv_with_nominals_declared(predict, rows):
    table = "\n".join(["x,store,label", *dense(rows)])
    expected = predict(table, field={"store": "category"})
    assert predict(arff(NOMINALS, dense(rows))) == expected
    assert predict(arff(NOMINALS, sparse(rows, [0, 1, "up"]))) == expected
    as_number = predict(arff(NOMINALS, dense(rows)), field={"STORE": "number"})
    assert as_number == predict(table, field={"store": "number"}) != expected


def test_instance_weights_are_sample_weights(predict, rows):
    weights = [1, 0.5, 3] * 150
    weighed = [
        f"{row},{{{w}}}" if w != 1 else row for row, w in zip(dense(rows), weights, strict=True)
    ]
    table = ["x,store,label,w", *dense([*row, w] for row, w in zip(rows, weights, strict=True))]
    expected = predict("\n".join(table), weight="w", field={"store": "category"})
    assert predict(arff(NOMINALS, weighed)) == expected != predict(arff(NOMINALS, dense(rows)))


def test_a_loaded_model_keeps_the_type_that_it_has_learned(predict, rows, tmp_path):
    model = HybridQuantumClassifier()
    model.learn_many([{"x": x, "store": store} for x, store, _ in rows], [row[2] for row in rows])
    model.save(saved := tmp_path / "model")
    table = "\n".join(["x,store,label", *dense(rows)])
    assert predict(arff(NOMINALS, dense(rows)), model=saved) == predict(table, model=saved)


def test_a_wide_sparse_file_lists_only_what_is_not_zero(read):
    attributes = {f"w{at}": "numeric" for at in range(20_000)}
    attributes |= {"kind": "{p,q}", "note": "string", "id": "string", "class": "{no,yes}"}
    lines = ["{3 1, 7 0, 19999 2.5, 20000 q, 20001 'a b', 20003 yes}", "{20000 p, 20002 k}"]
    assert read(arff(attributes, lines), weight="w5", ignore=("w3",)) == [
        {"id": 0, "features": {"w5": 0, "w19999": 2.5, "kind": "q", "note": "a b"}, "label": "yes"},
        {"id": "k", "features": {"w5": 0}, "label": "no"},
    ]


def test_evaluate_takes_a_piped_file_with_its_types_and_its_last_label(rows):
    def scores(text, *flags):
        done = ketflow("evaluate", "-", "--json", "--baselines", "linear", *flags, input=text)
        models = json.loads(done.stdout)["models"]
        return [(each["accuracy"], each["log_loss"]) for each in models.values()]

    table = "\n".join(["x,store,label", *dense(rows)])
    assert scores(arff(NOMINALS, dense(rows))) == scores(table, "--field", "store=category")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "1,?,a\n1,?\n", "line 7 has 2 values for 3 attributes"),
        (HEAD + "1,,a\n", "line 6 has 2 values"),
        (HEAD + ",,\n", "line 6 has only commas"),
        (HEAD + "one,?,a\n1,?\n", "line 6 gives 'x' 'one', which is not a number"),
        (HEAD + "1,?,c\n", "line 6 gives 'y' 'c', which is not one of the values on line 4"),
        (HEAD + "1,2026,a\n", "line 6 gives 'when' '2026', which is not a date of the form"),
        (HEAD + "1,?,'a\n", "line 6 opens a quote"),
        (HEAD + "1,},a\n", "line 6 has a brace"),
        (HEAD + "{0 1, 2}\n", "line 6 is not a sparse row"),
        (HEAD + "{3 1}\n", "line 6 has the index '3'; the attributes are 0 to 2"),
        (HEAD + "{0 1, 0 2}\n", "line 6 has index 0 twice"),
        (HEAD + "1,?,a,{-1}\n", "line 6 has the weight '-1'"),
        (HEAD.replace("date", "date yyyy-ww") + "{}", "line 3 has 'ww' in its date format"),
        (HEAD.replace("date", "relational"), "line 3 gives 'when' the type 'relational'"),
        (HEAD.replace("when", "x") + "{}", "columns 1 and 2 are both called 'x'"),
        (HEAD.replace("b}", "b"), "line 4 does not end the values of 'y'"),
        (HEAD.replace("@data", "1,?,a"), "line 5 has '1 . a' where ARFF has @attribute"),
        (HEAD.replace("@data\n", ""), "no @data line"),
        ("@relation r\n@data\n1\n", "no @attribute line"),
        (arff({f"w{at}": "real" for at in range(8194)}, ["0," * 8194]), "8193 features"),
        (arff({f"w{at}": "real" for at in range(9000)}, ["{}", "1 " * 9000]), "9004 has 9000"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_zeros_are_written_out_up_to_the_limit(read):
    for width, size in ((MAX_FILLED, MAX_FILLED), (MAX_FILLED + 1, 1)):
        (event,) = read(arff({f"w{at}": "real" for at in range(width)}, ["{1 5}"]))
        assert len(event["features"]) == size


@pytest.mark.parametrize("options", [{}, {"needs_label": True}, {"label": "@@class@@"}])
@pytest.mark.parametrize("row", ["{0 pos,1 2,3 1}", "pos,2,0,1"])
def test_a_word_is_not_the_label_or_the_id(read, options, row):
    words = {"@@class@@": "{neg,pos}", "id": "numeric", "label": "numeric", "zoo": "numeric"}
    features = {"id": 2, "label": 0, "zoo": 1}
    assert read(arff(words, [row]), **options) == [{"id": 0, "features": features, "label": "pos"}]


def test_a_nominal_class_is_the_label_wherever_it_stands(read, caplog):
    assert read(arff({"Class": "{a,b}", "V1": "real", "V2": "real"}, ["b,1,2"]))[0]["label"] == "b"
    assert caplog.text == ""
    assert read(arff({"mood": "{a,b}", "class": "real"}, ["{1 2}"]))[0]["label"] == "a"
    assert "the label is column 1, 'mood'" in caplog.text


def test_a_numeric_label_or_id_of_a_sparse_file_must_be_named(read, caplog):
    text = arff({"id": "numeric", "x": "numeric", "label": "numeric"}, ["{0 7,2 1}"])
    assert read(text) == [{"id": 0, "features": {"id": 7, "x": 0, "label": 1}, "label": None}]
    assert "--label names one" in caplog.text
    assert read(text, label="label", id="id") == [{"id": "7", "features": {"x": 0}, "label": 1}]


def test_only_a_comment_may_be_in_another_encoding(read):
    text = "% Université\n" + arff({"s": "string", "class": "{a,b}"}, ["x,a % é", "'5% e',b"])
    assert read(text.encode("latin-1")) == read(text)
    with pytest.raises(InputError, match=r"line 7 is not UTF-8 .*save the file as UTF-8$"):
        read(text.replace("% e", "% é").encode("latin-1"))
