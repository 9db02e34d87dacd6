"""Reads the deployment files with their own tools, and runs what they say outside a container."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from tests.support.monitoring import program
from tests.support.workers import SEARCH_PATH

ROOT = Path(__file__).parents[2]


def output_of(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose_services():
    arguments = ("--file", "docker/compose.yaml", "--profile", "sidecar", "config")
    return json.loads(output_of("docker-compose", *arguments, "--format", "json"))["services"]


def manifests():
    """Every Kubernetes object, as kustomize builds it."""
    folders = ("deploy/kubernetes", "deploy/kubernetes/sidecar")
    built = (output_of("kustomize", "build", folder) for folder in folders)
    return [each for text in built for each in yaml.safe_load_all(text)]


def pods(objects):
    workloads = (each for each in objects if each["kind"] in ("Deployment", "StatefulSet", "Job"))
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in workloads}


def write_images(folder, count, side):
    """Noise, in a sub-folder for each of two labels."""
    rng = np.random.default_rng(0)
    for at in range(count):
        path = folder / "ab"[at % 2] / f"{at}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(side, side), dtype=np.uint8)).save(path)


def outside_a_container(command, folder, port):
    """The command with its mounts in `folder`, and a port that is free here."""
    moved = (
        f"{folder}{word}" if word.startswith(("/images", "/data")) else word for word in command
    )
    (folder / "data").mkdir(exist_ok=True)
    return [str(port) if word == "9464" else word for word in moved]


@contextmanager
def running(command, environment, log):
    """A process and its children, all ended on the way out. Their output is shown on a failure."""
    environment = os.environ | {"PATH": SEARCH_PATH} | environment
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(f"--- {log.name}\n{log.read_text()[-3000:]}")


def on_loopback(environment, broker, application_id, port):
    """A container's settings, with only the addresses and the topics' prefix changed."""
    return environment | {
        "KETFLOW_BOOTSTRAP_SERVERS": broker.bootstrap_servers,
        "KETFLOW_APPLICATION_ID": application_id,
        "KETFLOW_HTTP_HOST": "127.0.0.1",
        "KETFLOW_HTTP_PORT": str(port),
    }
