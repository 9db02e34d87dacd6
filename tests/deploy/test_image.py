"""The image's kernel build and entry point, run outside a container."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.deployment import ROOT, write_images
from tests.support.events import as_records, untidy_events
from tests.support.workers import COMPILE_KERNELS, SEARCH_PATH

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def environment():
    """With the CPU target that the Dockerfile pins for this kind of machine."""
    stage = f"AS base-{ARCHITECTURES[platform.machine()]}\n"
    lines = (ROOT / "docker/Dockerfile").read_text().split(stage)[1].split("\n\n")[0]
    target = dict(re.findall(r"(NUMBA_\w+)=(\S+)", lines))
    assert set(target) == {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"}
    return os.environ | target | {"PATH": SEARCH_PATH}


@pytest.fixture(scope="module")
def built_kernels(environment, pytestconfig, tmp_path_factory):
    # Compiling takes minutes, so the kernels are kept between runs. numba notices changed source.
    cache = pytestconfig.cache.mkdir("image-kernels")
    subprocess.run(COMPILE_KERNELS, env=environment | {"NUMBA_CACHE_DIR": str(cache)}, check=True)
    read_only = shutil.copytree(cache, tmp_path_factory.mktemp("image") / "kernels")
    for file in read_only.glob("*/*"):
        file.chmod(0o444)
    return read_only


def test_the_build_reaches_every_kernel(built_kernels):
    declared = {
        f"{file.stem}.{name}"
        for folder in ("stream", "services")
        for file in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", file.read_text(), re.MULTILINE)
    }
    compiled = {index.name.split("-")[0] for index in built_kernels.glob("*/*.nbi")}
    assert declared - compiled == {"sampling.draw_shots"}, "only Aer, an extra, may be left out"


def test_vectors_are_right_for_the_processor_of_the_image(environment, tmp_path):
    """With AVX-512, which this machine may have, they compile to other code."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/backends/test_simd.py"]
    command += ["-p", "no:cacheprovider"]
    environment = environment | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "command",
    [
        "run events.jsonl --qubits 3 --layers 3 --block-size 70",
        "quanvolve images --out features.parquet",
    ],
)
def test_a_container_starts_without_compiling(environment, built_kernels, tmp_path, command):
    write_images(tmp_path / "images", count=6, side=20)
    records = as_records(event for event in untidy_events(12_000) if isinstance(event, dict))
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(record.value for record in records))
    folders = {"BUILT_KERNELS": str(built_kernels), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    result = subprocess.run(
        ["sh", ROOT / "docker/entrypoint", *command.split()],
        env=environment | folders | {"NUMBA_DEBUG_CACHE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert f"[cache] data loaded from '{tmp_path / 'kernels'}" in result.stdout
    assert re.findall(r"\[cache\] data saved to (.*)", result.stdout) == []
