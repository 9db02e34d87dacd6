"""The output formats. Each is written a part at a time, and carries the bank's fingerprint."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ketflow.arrays import Floats
from ketflow.checks import require_extra
from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow.saved.container import atomic_write
from ketflow_services.quanvolution.task import Task

FORMAT_VERSION = 1

_ZARR_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class OutputContents:
    task: Task
    ids: list[str]
    labels: list[Label | None]
    skipped: list[str]
    columns: tuple[str, str]
    """The names of the id and the label in a table."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.ids), *self.task.shape

    def attributes(self) -> dict[str, str]:
        return {
            "fingerprint": self.task.bank.fingerprint,
            "made_by": self.task.identity,
            "format_version": str(FORMAT_VERSION),
        }

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Everything but the features. An absent label is empty text, or NaN among numbers."""
        arrays = {
            "ids": np.array(self.ids),
            "skipped": np.array(self.skipped, str),
            "bank": np.frombuffer(self.task.bank.to_bytes(), np.uint8),
        }
        if any(label is not None for label in self.labels):
            absent = "" if any(isinstance(label, str) for label in self.labels) else np.nan
            arrays["labels"] = np.array([absent if each is None else each for each in self.labels])
        return arrays


class OutputFormat(Protocol):
    def write(self, path: Path, contents: OutputContents, parts: Iterable[Floats]) -> None:
        """`parts` are the features, in order. `path` is in an empty scratch folder."""

    def fingerprint(self, path: Path) -> str | None:
        """None if ketflow did not write it."""


def output_format(path: Path) -> OutputFormat:
    formats: dict[str, type[OutputFormat]] = {".npz": _Npz, ".zarr": _Zarr, ".parquet": _Parquet}
    if path.suffix.lower() not in formats:
        raise InputError(f"--out must end in .npz, .zarr or .parquet, or be kafka; got {path}")
    return formats[path.suffix.lower()]()


class _Npz:
    def write(self, path: Path, contents: OutputContents, parts: Iterable[Floats]) -> None:
        header = {"descr": np.dtype("f4").str, "fortran_order": False, "shape": contents.shape}
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            with archive.open("features.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for part in parts:
                    member.write(part.data)
            for name, value in (contents.arrays() | contents.attributes()).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value)

    def fingerprint(self, path: Path) -> str | None:
        try:
            with zipfile.ZipFile(path) as archive, archive.open("fingerprint.npy") as member:
                return str(np.load(member))
        except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
            return None


class _Zarr:
    def __init__(self) -> None:
        require_extra("zarr", "zarr", "a .zarr output")
        self._zarr = import_module("zarr")

    def write(self, path: Path, contents: OutputContents, parts: Iterable[Floats]) -> None:
        group = self._zarr.create_group(path, attributes=contents.attributes())
        for name, array in contents.arrays().items():
            dtype = str if array.dtype.kind == "U" else array.dtype
            stored = group.create_array(name, shape=array.shape, dtype=dtype)
            stored[:] = array
        per_chunk = max(1, _ZARR_CHUNK_BYTES // (4 * int(np.prod(contents.task.shape))))
        chunks = (min(per_chunk, len(contents.ids)), *contents.task.shape)
        features = group.create_array("features", shape=contents.shape, chunks=chunks, dtype="f4")
        start, held = 0, np.empty((0, *contents.task.shape), np.float32)
        for part in parts:
            # Whole chunks only: zarr would read and compress a partly written one again.
            held = np.concatenate([held, part])
            count = len(held) - len(held) % chunks[0]
            features[start : start + count], held = held[:count], held[count:]
            start += count
        features[start:] = held

    def fingerprint(self, path: Path) -> str | None:
        try:
            return str(json.loads((path / "zarr.json").read_bytes())["attributes"]["fingerprint"])
        except (OSError, KeyError, TypeError, ValueError):
            return None


class _Parquet:
    def write(self, path: Path, contents: OutputContents, parts: Iterable[Floats]) -> None:
        import polars as pl

        id, label = contents.columns
        columns = [pl.Series(id, contents.ids), pl.Series(label, contents.labels)]
        known = pl.DataFrame([column for column in columns if column.dtype != pl.Null])
        pieces: list[Path] = []
        for part in parts:
            pieces.append(path.with_name(f"{len(pieces)}.arrow"))
            known[: len(part)].hstack(contents.task.feature_frame(part)).write_ipc(pieces[-1])
            known = known[len(part) :]
        metadata = contents.attributes() | {"skipped": json.dumps(contents.skipped)}
        with atomic_write(path) as file:
            rows = pl.scan_ipc(pieces, glob=False, hive_partitioning=False)
            rows.sink_parquet(file, metadata=metadata, row_group_size=4096)

    def fingerprint(self, path: Path) -> str | None:
        import polars as pl

        try:
            with path.open("rb") as file:
                return pl.read_parquet_metadata(file).get("fingerprint")
        except (OSError, pl.exceptions.PolarsError):
            return None
