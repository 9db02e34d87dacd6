import json
import random

import pytest

from ketflow.errors import InputError
from ketflow_services.files.libsvm import FIRST_ROWS
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from tests.support.command import ketflow


def libsvm(rows):
    cells = ([f"{at}:{x}" for at, x in enumerate(row[:-1], 1) if x] for row in rows)
    return "".join(f"{row[-1]:+} {' '.join(each)}\n" for row, each in zip(rows, cells, strict=True))


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
def test_comments_queries_zeros_and_labels(read, chunk_bytes):
    text = "# from sklearn\n\n-1\n+1 qid:3  3:1e2\t1:.5 # 2:9\n2.0 2:0 \n1:7\n"
    events = read(text, chunk_bytes=chunk_bytes)
    assert [[*each["features"].values(), each["label"]] for each in events] == [
        [0, 0, 0, -1],
        [0.5, 0, 100, 1],
        [0, 0, 0, 2],
        [7, 0, 0, None],
    ]
    assert list(read("1 0:1 2:1\n", ignore=("1",))[0]["features"]) == ["0", "2"]


def test_the_predictions_are_those_of_csv_but_for_the_names(predict):
    chance, rows = random.Random(0), [[0, 0, 1]]
    for _ in range(450):
        a, b = (chance.choice([0, round(chance.gauss(0, 1), 3)]) for _ in range(2))
        rows.append([a, b, 1 if a > b else -1])
    found = predict(libsvm(rows))
    assert found == predict("\n".join(["1,2,label", *(f"{a},{b},{y}" for a, b, y in rows)]))
    named = ["a,b,label", *(f"{a},{b},{'up' if y > 0 else 'down'}" for a, b, y in rows)]
    for ours, theirs in zip(found, predict("\n".join(named)), strict=True):
        ours, theirs = (json.loads(each)["probabilities"] or {} for each in (ours, theirs))
        assert [ours.get("1"), ours.get("-1")] == [theirs.get("up"), theirs.get("down")]


@pytest.mark.parametrize("chunk_bytes", [7, 2**20])
def test_the_first_rows_settle_which_zeros_are_written_out(read, chunk_bytes):
    huge, head = str(10**17), "1 2:1\n" * (FIRST_ROWS - 1)
    events = read(f"{head}1 3:1\n0 4:1 5:0 {huge}:2\n", chunk_bytes=chunk_bytes)
    assert events[0]["features"] == {"1": 0, "2": 1, "3": 0}
    assert events[-1]["features"] == {"1": 0, "2": 0, "3": 0, "4": 1, huge: 2}
    events = read(f"{head}1 {huge}:1 3:0\n0\n", chunk_bytes=chunk_bytes)
    assert [each["features"] for each in events[-3:]] == [{"2": 1}, {huge: 1}, {}]


def test_a_models_last_feature_is_zero_in_a_file_that_never_has_it(read):
    assert read("1 1:5\n", known_features=("1", "2"))[0]["features"] == {"1": 5, "2": 0}


def test_a_million_sparse_features_are_learned(tmp_path):
    chance, lines = random.Random(0), []
    for _ in range(1500):
        label = chance.randrange(2)
        indices = {
            *chance.sample(range(1000, 10**6), 5),
            *chance.sample(range(1 + label, 80, 2), 3),
        }
        lines.append(" ".join([str(label), *(f"{at}:0.5" for at in sorted(indices))]))
    (path := tmp_path / "words").write_text("\n".join(lines))
    flags = "--json", "--baselines", "none", "--warm-up", 1000, "--label-delay", 5
    scores = json.loads(ketflow("evaluate", path, *flags).stdout)["models"]
    assert scores["ketflow"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2 1:1", "has several labels, '1,2'; ketflow learns one class a row"),
        ("1 1:1 2", "has '2' where LIBSVM has INDEX:VALUE"),
        ("1 -1:1", "has '-1:1' where"),
        (f"1 {10**19}:1", "with up to 18 digits"),
        ("1 1:x", "gives index 1 the value 'x', not a number"),
        ("1 2:1 1:1 2:3", "has index 2 twice"),
        ("1 " + " ".join(f"{at}:1" for at in range(8000)), "has 8000 values; the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named_after_the_rows_before_it(tmp_path, line, message):
    (path := tmp_path / "data").write_text(f"1 1:1\n\n0 1:2\n{line}\n1,2 3\n")
    batches = read_batches(path, ReadOptions())
    assert next(batches).labels == [1, 0]
    with pytest.raises(InputError, match=f"line 4 .*{message}"):
        next(batches)


def test_a_multi_label_file_and_flags_that_cannot_apply_are_refused(read):
    with pytest.raises(InputError, match="line 1 has several labels"):
        read("3,7 1:1\n")
    with pytest.raises(InputError, match="drop --label"):
        read("1 1:1\n", label="class")
    with pytest.raises(InputError, match="--ignore 'x' is not a feature"):
        read("1 1:1\n", ignore=("x",))


def test_the_suffix_tells_a_file_with_labels_in_text(read):
    assert read("spam 2:1\n", name="mail.SVM")[0]["label"] == "spam"
    assert read("x,label\n1,spam\n", name="mail.svm.csv")[0]["label"] == "spam"


def test_a_csv_header_that_starts_like_a_comment_is_still_one(read):
    assert read("#,% done\n1,2\n")[0]["features"] == {"#": 1, "% done": 2}
