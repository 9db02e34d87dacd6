"""Start a schema registry, Apicurio, on loopback. It keeps its schemas in memory."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from tools.kafka.broker import CACHE, HOST, POM, free_port

_ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
_START_SECONDS = 180


class SchemaRegistry:
    def __init__(self, folder: Path, port: int | None = None) -> None:
        self._folder, self.port = folder, port or free_port()
        self.url = f"http://{HOST}:{self.port}/apis/ccompat/v6"

    def __enter__(self) -> "SchemaRegistry":
        self._folder.mkdir(parents=True, exist_ok=True)
        log = self._folder / "registry.log"
        command = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        command += [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"]
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                [*command, "-jar", _jar()], stdout=file, stderr=file, cwd=self._folder
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), urlopen(f"{self.url}/subjects", timeout=30):
                return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError(f"the registry did not start:\n{log.read_text()[-3000:]}")

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


def _jar() -> Path:
    folder = CACHE / _ARTIFACT.replace(":", "-")
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as name:
            goal = ["dependency:copy", f"-Dartifact={_ARTIFACT}", f"-DoutputDirectory={name}"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal], check=True)
            Path(name, "files").mkdir()
            archive = next(Path(name).glob("*.tar.gz"))
            subprocess.run(["tar", "-xzf", archive, "-C", Path(name, "files")], check=True)
            Path(name, "files").rename(folder)
    return next(folder.glob("**/*-runner.jar"))
