"""`send` and `serve` together give the predictions of `run`, for each kind of file."""

import json
import random

import polars as pl
import pytest

from tests.files.test_arff import NOMINALS, arff
from tests.files.test_excel import workbook
from tests.files.test_other_inputs import parquet
from tests.support.command import ketflow

_chance = random.Random(0)
ROWS = [(round(_chance.gauss(0, 1), 3), 1 + at % 9, _chance.randrange(2)) for at in range(300)]
NESTED = [{"pay": {"x": x, "at": [x, 0.5]}, "meta": {"y": y, "w": w}} for x, w, y in ROWS]
PATHS = {"features": "pay", "label": "meta.y", "weight": "meta.w"}
# The content, the flags of `send` and `run`, and the settings of `serve`.
FILES = {
    "ARFF": (
        arff(NOMINALS, [f"{x},{n},{['up', 'down'][y]},{{{n}}}" for x, n, y in ROWS]).encode(),
        [],
        {"field": {"store": "category"}, "weight": "weight"},
    ),
    "LIBSVM": ("".join(f"{y} {n}:{x} {n}000:1\n" for x, n, y in ROWS).encode(), [], {}),
    "no header": (
        "".join(f"{y} {n} {x}\n" for x, n, y in ROWS).encode(),
        ["--no-header", "--label=1"],
        {},
    ),
    "Excel": (workbook(Data=[("x", "n", "label"), *ROWS]), [], {}),
    "Parquet": (parquet(pl.DataFrame(NESTED)), [f"--{k}={v}" for k, v in PATHS.items()], PATHS),
}


@pytest.mark.parametrize("kind", FILES)
def test_send_and_serve_give_what_run_gives(default_app, kind):
    app, (content, flags, settings) = default_app, FILES[kind]
    (path := app.folder / "data").write_bytes(content)
    said = app.command("send", path, *flags).stderr
    assert "sent 300 rows" in said
    for flag in ("serve with --field store=category", "serve with --weight weight"):
        assert (flag in said) == (kind == "ARFF")
    app.serve(**settings)
    expected = list(map(json.loads, ketflow("run", path, *flags).stdout.splitlines()))
    assert app.predictions(len(ROWS)) == expected
