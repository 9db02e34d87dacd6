"""Keeps finished chunks as parts beside an output file, until that can be written whole."""

import hashlib
import shutil
import sqlite3
from pathlib import Path

from ketflow.data.values import Label
from ketflow.errors import FormatError, InputError
from ketflow_services.quanvolution.formats import OutputContents, output_format
from ketflow_services.quanvolution.images import RawImage, SkippedImage
from ketflow_services.quanvolution.task import ChunkResult, Task
from ketflow_services.saved.sidecar import PART, SavedPart


class FileSink:
    """A part is named for the hash of its images and of the task.

    So a resumed job finds what it has done, and can never pick up a part made by another bank
    or from an image that has changed since.
    """

    def __init__(self, path: Path, first_chunk: list[RawImage], columns: tuple[str, str]) -> None:
        self._path, self._first_chunk, self._columns = path, first_chunk, columns
        self._format = output_format(path)
        self._found = self._format.fingerprint(path) if path.exists() else None
        self._folder = path.with_name(f".{path.name}.parts")
        self._paths: list[Path] = []
        self._rows: dict[int, tuple[list[str], list[Label | None]]] = {}
        self._lock: sqlite3.Connection | None = None

    def has_work_of(self, task: Task) -> bool:
        is_begun = self._part_path(task, self._first_chunk).exists()
        return is_begun or task.bank.fingerprint == self._found

    def begin(self, task: Task, force: bool) -> None:
        self._task = task
        if self._path.exists():
            self._check_replaceable(force)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = _lock(self._folder / "lock", self._path)

    def unfinished(self, number: int, items: list[RawImage]) -> list[RawImage]:
        self._paths[number:] = [self._part_path(self._task, items)]  # A rehearsal asks first.
        try:
            part = _load_part(self._paths[number])
        except (FileNotFoundError, FormatError):
            return items
        done = set(part.digests)
        skipped = [item for item in items if item.digest not in done]
        now_readable, _, _ = self._task.preparation.prepare(skipped)
        if now_readable:  # as when a codec has been installed since
            return items
        self._rows[number] = part.ids, part.labels
        return skipped  # They are tried again, so that this run names them too.

    def write(self, number: int, result: ChunkResult) -> None:
        if number not in self._rows:
            part = SavedPart(result.ids, result.labels, result.digests, result.features)
            PART.save(part, self._paths[number])
            self._rows[number] = part.ids, part.labels

    def finish(self, skipped: list[SkippedImage]) -> None:
        rows = [self._rows[number] for number in range(len(self._paths))]
        ids = [id for part_ids, _ in rows for id in part_ids]
        labels = [label for _, part_labels in rows for label in part_labels]
        if ids:
            skipped_ids = [each.id for each in skipped]
            contents = OutputContents(self._task, ids, labels, skipped_ids, self._columns)
            whole = self._folder / "whole"
            shutil.rmtree(whole, ignore_errors=True)
            whole.mkdir()
            parts = (_load_part(path).features for path in self._paths)
            self._format.write(whole / self._path.name, contents, filter(len, parts))
            if self._path.is_dir():
                self._path.rename(whole / "replaced")
            (whole / self._path.name).replace(self._path)
        self.close()
        shutil.rmtree(self._folder)

    def close(self) -> None:
        """The parts stay, for the next run."""
        if self._lock:
            self._lock.close()

    def _part_path(self, task: Task, items: list[RawImage]) -> Path:
        # Resizing decides which of the images a part holds, though not their features.
        name = f"{task.identity} {task.preparation.resize}"
        content = name.encode() + b"".join(item.digest for item in items)
        return self._folder / hashlib.sha256(content).hexdigest()

    def _check_replaceable(self, force: bool) -> None:
        found, ours = self._found, self._task.bank.fingerprint
        if found is None and self._path.is_dir():
            raise InputError(f"{self._path} is a folder that ketflow did not write; move it away")
        if found != ours and not force:
            holds = f"features of bank {found}, not {ours}" if found else "something else"
            raise InputError(f"{self._path} already holds {holds}; --force replaces it")


def _load_part(path: Path) -> SavedPart:
    part = PART.load(path, SavedPart)
    lengths = {len(part.ids), len(part.labels), len(part.digests)}
    if part.features.ndim != 4 or lengths != {len(part.features)}:
        raise FormatError(f"{path} is not a valid feature part: its columns do not match")
    return part


def _lock(path: Path, output: Path) -> sqlite3.Connection:
    """SQLite's lock is the one in the standard library that is portable and ends with a kill."""
    try:
        connection = sqlite3.connect(path, timeout=0)
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        cause = "another job is writing it" if busy else error
        raise InputError(f"cannot write {output}: {cause}") from None
    return connection
