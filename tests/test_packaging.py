import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from ketflow.checks import require_extra
from ketflow.errors import InputError

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_both_packages_with_their_pages_and_templates(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {
        path.relative_to(ROOT / folder).as_posix()
        for folder in ("stream", "services")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert packed == expected


def test_a_missing_extra_is_named_with_an_install_from_the_clone():
    with pytest.raises(InputError, match=r"--flag needs the aer extra: .* '\.\[aer\]'"):
        require_extra("a_module_that_is_not_installed", "aer", "--flag")
