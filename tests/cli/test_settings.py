from dataclasses import fields
from pathlib import Path

import pytest

from ketflow.errors import InputError
from ketflow_services.cli.sources import load_settings
from ketflow_services.settings import Settings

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
        ("seed = 'x'", {}, r"seed in .* must be a whole number \(it is 'x'\)"),
        ("model = 3", {}, "must be text"),
        ("[model]\nqubits = 3", {}, "must be text"),
        ("ignore = 'a'", {}, "must be a list"),
        ("", {"KETFLOW_QBITS": "3"}, "KETFLOW_QBITS is not a setting; did you mean KETFLOW_QUBITS"),
        ("", {"KETFLOW_QUBITS": "17"}, "KETFLOW_QUBITS must be at most 16"),
        ("", {"KETFLOW_FALSE_ALARM_RATE": "nan"}, "must be at least 0"),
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


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "events-and-settings.md").read_text()
    assert [each.name for each in DECLARED if f"| `{each.name}` |" not in manual] == []
