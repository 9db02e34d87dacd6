"""Saved models open whole, and damaged or forged ones get a clear refusal."""

import hashlib
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit.library import zz_feature_map

from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend
from ketflow.errors import FormatError, InputError, KetflowError
from tests.support.learning import blobs

ROWS, LABELS = blobs(1000)
HEADER, VERSION_AT = 60, 24
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_v1"


def trained(make=HybridQuantumClassifier, n_rows=450, **parameters):
    model = make(**parameters)
    model.learn_many(ROWS[:n_rows], LABELS[:n_rows])
    model.observe_many(ROWS[:30])
    return model


@pytest.mark.parametrize("make", [HybridQuantumClassifier, HybridQuantumClassifier.paper])
def test_a_new_process_goes_on_exactly(make, tmp_path):
    model = trained(make)
    model.save(tmp_path / "model")
    script = """
import sys
from ketflow import HybridQuantumClassifier
from tests.support.learning import blobs
rows, labels = blobs(1000)
model = HybridQuantumClassifier.load(sys.argv[1])
model.learn_many(rows[450:], labels[450:])
model.save(sys.argv[1])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)
    model.learn_many(ROWS[450:], LABELS[450:])
    assert (tmp_path / "model").read_bytes() == model.to_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_serving_copy_is_small_and_predicts_the_same():
    model = trained(n_rows=1000)
    data = model.to_bytes(serving_only=True)
    assert len(data) < len(model.to_bytes()) / 3
    served = HybridQuantumClassifier.from_bytes(data)
    assert served.predict_proba_many(ROWS).equals(model.predict_proba_many(ROWS))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: data[:500] + b"!" + data[501:], "truncated or damaged"),
        (lambda data: data[:VERSION_AT] + b"\x09" + data[VERSION_AT + 1 :], "format 9.*upgrade"),
        (lambda data: b"\x80\x04K\x01.", "not a ketflow model"),
    ],
)
def test_a_damaged_file_is_refused(damage, cause, tmp_path):
    (tmp_path / "model").write_bytes(damage(trained().to_bytes()))
    with pytest.raises(FormatError, match=cause):
        HybridQuantumClassifier.load(tmp_path / "model")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(FormatError, match="limit of 1024 MiB"):
        HybridQuantumClassifier.load(tmp_path / "model")


def test_a_row_that_is_only_predicted_does_not_stay_in_the_model():
    model = HybridQuantumClassifier()
    model.learn_many(*blobs(300))
    model.predict_one({"card number": 4111})
    assert b"card number" not in pickle.dumps(model)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "model").write_bytes(b"old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        trained().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_loading_does_not_refill_a_budget():
    model = trained(backend=make_backend(budget=10**6))
    assert HybridQuantumClassifier.from_bytes(model.to_bytes()).usage == model.usage


def test_loading_does_not_reach_for_a_paid_device():
    backend = make_backend()
    backend.name = "ibm:some_device"
    data = trained(backend=backend).to_bytes()
    with pytest.raises(InputError, match="name a backend"):
        HybridQuantumClassifier.from_bytes(data)
    assert HybridQuantumClassifier.from_bytes(data, "native").backend == "native"


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.fixture(scope="module", params=["default", "paper", "own circuit"])
def saved(request):
    if request.param == "own circuit":
        return trained(feature_map=zz_feature_map(2), observables=["XZ", "ZZ - YI"]).to_bytes()
    make = HybridQuantumClassifier.paper if request.param == "paper" else HybridQuantumClassifier
    return trained(make, n_qubits=2, block_size=70).to_bytes()


def forge(saved, random):
    """A forger can fix the checksum, so the content is checked too."""
    body = msgspec.msgpack.decode(saved[HEADER:])
    node, key = random.choice(list(places(body)))
    old = node[key]
    choices = [None, -1, 0, 1, 2**40, -1e300, np.nan, "x", [], {}, b""]
    if isinstance(old, bytes):
        choices = [old[8:], random.randbytes(len(old)), bytes(len(old)), b"\xff" * len(old)]
    elif isinstance(old, list):
        choices += [old[1:], old * 2, old[::-1]]
    node[key] = random.choice(choices)
    return with_body(saved, body)


def with_body(saved, body):
    forged = msgspec.msgpack.encode(body)
    return saved[: HEADER - 32] + hashlib.sha256(forged).digest() + forged


@settings(max_examples=300)
@given(random=st.randoms(use_true_random=True))
def test_a_forged_file_is_refused_or_works(saved, random):
    data = forge(saved, random)
    try:
        with np.errstate(all="ignore"):
            model = HybridQuantumClassifier.from_bytes(data)
            outcome = model.process_many(ROWS[:150], LABELS[:150])
    except KetflowError:
        return
    assert outcome.probabilities.sum(axis=1) == pytest.approx(1)


def test_a_label_prior_that_would_overflow_is_refused():
    model = trained()
    model._loop.state.learner.calibration.bonus[0, 3] = 1e9
    with pytest.raises(FormatError, match="label prior is out of range"):
        HybridQuantumClassifier.from_bytes(model.to_bytes())


def field_paths(node, path=()):
    if isinstance(node, dict):
        for name, child in node.items():
            yield (*path, name)
            yield from field_paths(child, (*path, name))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from field_paths(child, path)


@pytest.mark.parametrize("make", [HybridQuantumClassifier, HybridQuantumClassifier.paper])
def test_every_field_of_the_working_state_has_a_place_in_the_record(make):
    """Fields are copied by name, so one that a record lacked would be lost in silence."""
    model = trained(make)
    state = vars(model._loop.state) | {"saved_backend": None}
    working = set(field_paths(msgspec.to_builtins(state, enc_hook=lambda array: None)))
    saved = set(field_paths(msgspec.msgpack.decode(model.to_bytes()[HEADER:])))
    assert working - saved == {("saved_backend",)}


@settings(max_examples=200)
@given(name=st.sampled_from(["default", "paper"]), random=st.randoms(use_true_random=True))
def test_a_forged_file_of_format_1_is_refused_or_opens(name, random):
    saved = (FORMAT_1 / f"{name}.ketflow").read_bytes()
    with suppress(KetflowError), np.errstate(all="ignore"):
        model = HybridQuantumClassifier.from_bytes(forge(saved, random))
        outcome = model.process_many(ROWS[:150], [None] * 150)
        assert outcome.probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda body: body["parameters"].update(n_qubits=2**40),
        lambda body: body["labelled"]["table"]["columns"][0].__setitem__(1, -1e300),
    ],
)
def test_a_number_that_cannot_be_migrated_is_refused(damage):
    saved = (FORMAT_1 / "default.ketflow").read_bytes()
    damage(body := msgspec.msgpack.decode(saved[HEADER:]))
    with pytest.raises(FormatError, match="out of range"):
        HybridQuantumClassifier.from_bytes(with_body(saved, body))
