"""Limits on images and their filters."""

import os
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.limits.circuits import turns
from benchmarks.limits.limit import KETFLOW, MIB, Command, Limit
from ketflow import Quanvolution
from ketflow.quanvolution.memo import identity_of
from ketflow.saved.memo_table import MEMO_TABLE, SavedMemoTable


def quanvolve(path: Path, *flags: object, out: str = "out.npz") -> Command:
    return [*KETFLOW, "quanvolve", path, "--out", path.with_name(out), *flags]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def stack(folder: Path, *shape: int) -> Path:
    np.save(path := folder / "images.npy", noise(*shape))
    return path


def with_flag(flag: str, folder: Path, size: int, *, more: str = "", side: int = 32) -> Command:
    return quanvolve(stack(folder, 4, side, side), flag, size, *more.split())


def colour_png(folder: Path, height: int) -> Command:
    Image.fromarray(np.tile(noise(height, 80, 3), (1, 100, 1))).save(path := folder / "a.png")
    return quanvolve(path, "--size", 64, "--color", "rgb")


def deep_tiff(folder: Path, height: int) -> Command:
    tifffile.imwrite(path := folder / "a.tiff", noise(height, 8000, 3) * np.uint16(257))
    return quanvolve(path, "--size", 64, "--color", "rgb")


def long_file(folder: Path, size: int) -> Command:
    Image.fromarray(noise(32, 32)).save(path := folder / "a.png")
    os.truncate(path, size)
    return quanvolve(path)


def large_member(folder: Path, n_images: int) -> Command:
    """Each image takes 1 MiB. They are black but for a corner, so that the file is small."""
    image = np.zeros((1024, 1024), np.uint8)
    image[:64, :64] = 255
    header = {"descr": "|u1", "fortran_order": False, "shape": (n_images, *image.shape)}
    with (
        zipfile.ZipFile(
            path := folder / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as npz,
        npz.open("images.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        for _ in range(n_images):
            member.write(image)
    return quanvolve(path, "--size", 16)


def own_filter(folder: Path, n_gates: int) -> Command:
    (circuit := folder / "filter.qasm").write_text(turns(n_gates, 3, 4))
    return quanvolve(stack(folder, 4, 32, 32), "--circuit", circuit)


def pooled_row(folder: Path, side: int) -> Command:
    return quanvolve(stack(folder, 4, 64, 64), "--pool", side, out="out.parquet")


def filled_memo(folder: Path, size: int) -> Command:
    """14 million distinct patches overfill it. With fewer filters it would be bypassed."""
    flags = "--memo-mb", size, "--filters", 16, "--pool", 4, "--workers", 1
    return quanvolve(stack(folder, 220, 256, 256), *flags)


class PaddedTable(SavedMemoTable):
    padding: bytes


def large_saved_file(folder: Path, size: int) -> Command:
    """A memo table, the largest thing that is saved. The job opens it, and saves what fits."""
    Quanvolution().save_memo(path := folder / "memo")
    keys = np.arange(size // 40 - 10, dtype=np.uint64)[:, None]
    table = PaddedTable(identity_of(path), keys, np.zeros((len(keys), 8), np.float32), bytes(256))
    table.padding += bytes(size - len(MEMO_TABLE.dumps(table)))
    path.write_bytes(MEMO_TABLE.dumps(table))
    return quanvolve(stack(folder, 4, 32, 32), "--memo", path, "--memo-mb", 1000)


LIMITS = [
    Limit("Rows of a colour PNG, 8,000 wide", 8000, colour_png, "limit of 64,000,000 pixels"),
    Limit("The same, of a 16-bit TIFF", 8000, deep_tiff, "limit of 64,000,000 pixels", cap_gib=3),
    Limit("Bytes of an image file", 512 * MIB, long_file, "over the limit of 512 MiB"),
    Limit(
        "Rows of an image 4,096 wide, not resized",
        4096,
        lambda folder, height: quanvolve(stack(folder, 1, height, 4096)),
        "feature maps of one",
        cap_gib=3,
    ),
    Limit("Channels", 16, lambda folder, n: quanvolve(stack(folder, 4, 32, 32, n)), "channels"),
    Limit("MiB of an array in a `.npz`", 4096, large_member, "limit of 4 GiB", cap_gib=6),
    Limit("Qubits of a filter", 16, partial(with_flag, "--filter-qubits", side=8), "qubits must"),
    Limit(
        "Kernel size with a qubit per pixel",
        4,
        partial(with_flag, "--kernel-size", more="--encoding rotational", side=8),
        "over the limit of 16",
    ),
    Limit("Kernel size", 32, partial(with_flag, "--kernel-size"), "kernel.size must"),
    Limit("Filters", 256, partial(with_flag, "--filters"), "filters must"),
    Limit("Gates of a drawn filter", 4096, partial(with_flag, "--gates"), "gates must"),
    Limit("Gates of your own filter", 20_000, own_filter, "20,000 elementary"),
    Limit("Levels", 65_536, partial(with_flag, "--levels"), "levels must"),
    Limit("Side of a row's grid, with 8 filters", 32, pooled_row, "8,192"),
    Limit("MiB of a memo table, filled", 1000, filled_memo, "memo.mb must"),
    Limit("Bytes of a saved file", 1024 * MIB, large_saved_file, "limit of 1024 MiB", cap_gib=4),
]
