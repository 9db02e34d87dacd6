from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from ketflow.errors import InputError
from ketflow_services.cli.config import load_settings
from ketflow_services.cli.main import app
from ketflow_services.settings import LimitSettings, Settings
from tools import settings_page

DECLARED = [each for each in fields(Settings) if each.metadata]


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "ketflow.toml").write_text(text)
        return tmp_path / "ketflow.toml"

    return write


def test_flags_override_variables_which_override_the_file(config):
    path = config("seed = 1\nshots = 1\nblock-size = 32\nignore = ['a,b']")
    settings = load_settings({"seed": 3}, {"KETFLOW_SEED": "2", "KETFLOW_SHOTS": "2"}, path)
    assert (settings.seed, settings.shots, settings.block_size) == (3, 2, 32)
    assert (settings.ignore, settings.label) == (("a,b",), "label")
    assert settings.given == {"seed", "shots", "block_size", "ignore"}


def test_variables_take_their_settings_types(config):
    environ = {
        "KETFLOW_IGNORE": "a,b",
        "KETFLOW_FREEZE": "true",
        "KETFLOW_MODEL": "m.ketflow",
        "KETFLOW_LABEL": "1",
        "KETFLOW_SHOTS": "",
        "KETFLOW_CONFIG": str(config("seed = 5")),
    }
    settings = load_settings({}, environ)
    assert (settings.ignore, settings.freeze, settings.label) == (("a", "b"), True, "1")
    assert (settings.model, settings.shots, settings.seed) == (Path("m.ketflow"), None, 5)


@pytest.mark.parametrize(
    ("text", "environ", "message"),
    [
        ("blocksize = 3", {}, r"'blocksize' in .* is not a setting; did you mean block_size"),
        ("given = ['seed']", {}, "is not a setting"),
        ("seed = ", {}, "not valid TOML"),
        ("seed = 'x'", {}, r"ketflow.toml: seed must be a whole number \(it is 'x'\)"),
        ("model = 3", {}, "must be text"),
        ("[model]\nqubits = 3", {}, "must be text"),
        ("ignore = 'a'", {}, "must be a list"),
        ("", {"KETFLOW_QBITS": "3"}, "KETFLOW_QBITS is not a setting; did you mean KETFLOW_QUBITS"),
        ("", {"KETFLOW_HTTP_PORT": "65536"}, "KETFLOW_HTTP_PORT must be at most 65535"),
        ("", {"KETFLOW_BACKGROUND": "nan"}, "must be at least 0"),
        ("id = 'y'", {"KETFLOW_LABEL": "y"}, "KETFLOW_LABEL and .*toml: id must name different"),
        ("", {"KETFLOW_RETRAIN": "never"}, "must be one of always, drift"),
    ],
)
def test_bad_settings_are_refused_by_name(config, text, environ, message):
    with pytest.raises(InputError, match=message):
        load_settings({}, environ, config(text))


def test_the_variables_that_kubernetes_adds_are_not_settings():
    environ = {
        "KETFLOW_SERVICE_HOST": "127.0.0.1",
        "KETFLOW_SCORER_SERVICE_PORT_HTTP": "9464",
        "KETFLOW_HTTP_PORT": "tcp://127.0.0.1:9464",
        "KETFLOW_PORT_9464_TCP_ADDR": "127.0.0.1",
    }
    assert load_settings({}, environ) == Settings()


@pytest.mark.parametrize("name", [each.name for each in DECLARED if each.metadata["secret"]])
def test_secrets_are_never_shown(config, name):
    assert "s3cret" not in repr(load_settings({}, {f"KETFLOW_{name.upper()}": "a=s3cret"}))
    with pytest.raises(InputError) as caught:
        load_settings({}, {}, config(f"{name} = ['s3cret']"))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"max_pending": -1}, r"max_pending must be at least 2 \(it is -1\)"),
        ({"role": "boss"}, "role must be one of all, learner, scorer"),
        ({"ignore": "name"}, "ignore must be a list of text"),
        ({"label": "id"}, "label and id must name different fields"),
    ],
)
def test_values_from_python_are_checked_too(values, message):
    with pytest.raises(InputError, match=message):
        Settings(**values)
    with pytest.raises(InputError, match=message):
        replace(Settings(), **values)


def test_a_group_is_made_and_checked_by_itself():
    assert isinstance(Settings(), LimitSettings)
    assert LimitSettings(max_pending=10).max_pending == 10
    with pytest.raises(InputError, match="max_pending"):
        LimitSettings(max_pending=1)


@pytest.mark.parametrize(
    ("command", "name"),
    [("run", name) for name in ("qubits", "layers", "block_size", "false_alarm_rate", "epochs")]
    + [("run", name) for name in ("replay", "shots", "budget")]
    + [("quanvolve", name) for name in ("kernel_size", "filters", "filter_qubits", "gates")],
)
def test_the_librarys_range_errors_name_the_flag_or_variable(tmp_path, monkeypatch, command, name):
    np.save(tmp_path / "images.npy", np.zeros((1, 4, 4), np.uint8))
    arguments = [command, str(tmp_path / "images.npy")]
    if command == "quanvolve":
        arguments += ["--out", str(tmp_path / "out.npz")]
    flag, variable = "--" + name.replace("_", "-"), "KETFLOW_" + name.upper()
    with pytest.raises(InputError, match=f"^{flag}[ =]"):
        app([*arguments, flag, "-1"], standalone_mode=False)
    monkeypatch.setenv(variable, "-1")
    with pytest.raises(InputError, match=f"^{variable}[ =]"):
        app(arguments, standalone_mode=False)


def test_the_manual_has_every_setting_as_it_is_declared():
    page = settings_page.PAGE.read_text(encoding="utf-8")
    assert page == settings_page.current_page(), "run `make docs`"
    assert all(f"\n| `{each.name}` |" in page for each in DECLARED)


def test_numpys_numbers_are_taken_as_the_library_takes_them():
    assert Settings(seed=np.int64(3), replay=np.float32(2)) == Settings(seed=3, replay=2.0)
