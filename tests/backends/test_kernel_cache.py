"""Edits a copy of the library, and runs a kernel of it in a new process after each edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ketflow

SOURCES = {
    "../ketflow_services/__init__.py": "",
    "first/constants.py": """
import numpy as np
BASE, ATTRIBUTE, DEFAULT, NESTED = 1, 2, 3, 4
TABLES = (np.full(5000, 5),)
""",
    "second/derived.py": """
from ketflow.first.constants import BASE
DOUBLE = 2 * BASE
""",
    "../ketflow_services/helpers.py": """
from ketflow.compiled.jit import inline
from ketflow.first.constants import DEFAULT
@inline
def literal():
    return 6
@inline
def default(value=DEFAULT):
    return value
""",
    "third/kernels.py": """
from ketflow.compiled.jit import inline, kernel
from ketflow.first import constants
from ketflow.first.constants import NESTED, TABLES
from ketflow_services import helpers
from ketflow.second.derived import DOUBLE
@kernel
def derived():
    return DOUBLE
@kernel
def attribute():
    return constants.ATTRIBUTE
@kernel
def default():
    return helpers.default()
@kernel
def nested():
    def inner():
        return NESTED
    return inner()
@kernel
def table():
    return TABLES[0][2500]
@kernel
def helper():
    return defined_later()
@inline
def defined_later():
    return helpers.literal()
""",
}
SCRIPT = """
from ketflow.third.kernels import *
kernels = derived, attribute, default, nested, table, helper
print(*(each() for each in kernels), "compiled", sum(len(k.stats.cache_misses) for k in kernels))
"""
# The index is written and the code is not, as another process may also find them for a moment.
FULL_DISK = """
from numba.core.caching import IndexDataCacheFile
def fail(*_):
    raise OSError
IndexDataCacheFile._save_data = fail
"""


def test_an_edit_in_another_folder_recompiles_the_kernels_that_it_changes(tmp_path):
    copy = tmp_path / "ketflow"
    shutil.copytree(
        Path(ketflow.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    for name, text in SOURCES.items():
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text(text)

    def edit(name, old, new):
        (copy / name).write_text((copy / name).read_text().replace(old, new))

    def run(before=""):
        # -B: Python's own cache misses an edit of the same length within the same second.
        command = [sys.executable, "-B", "-c", before + SCRIPT]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert run() == "2 2 3 4 5 6 compiled 6"
    edit("first/constants.py", "import numpy", "UNUSED = 0\nimport numpy")
    assert run() == "2 2 3 4 5 6 compiled 0"
    edit("first/constants.py", "1, 2, 3, 4", "10, 20, 30, 40")
    edit("first/constants.py", "5),)", "5),)\nTABLES[0][2500] = 50")
    assert run() == "20 20 30 40 50 6 compiled 5"
    edit("../ketflow_services/helpers.py", "return 6", "return 60")
    assert run() == "20 20 30 40 50 60 compiled 1"
    edit("../ketflow_services/helpers.py", "return 60", "return 600")
    assert run(FULL_DISK) == run() == "20 20 30 40 50 600 compiled 1"
