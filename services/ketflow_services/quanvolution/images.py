"""The images of a job, in order, each with an id and perhaps a label."""

import hashlib
import math
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketflow.data.values import Label, read_label
from ketflow.errors import InputError
from ketflow.quanvolution.axes import Channels, as_stack

MAX_IMAGE_FILE_BYTES = 512 << 20
MAX_ARCHIVE_MEMBER_BYTES = 4 << 30

_SYSTEM_FILES = frozenset({"thumbs.db", "desktop.ini", "__macosx"})
_LABEL_KEYS = ("labels", "label", "targets", "target", "y")
_DAMAGED = (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error, NotImplementedError)


@dataclass(frozen=True)
class SkippedImage:
    id: str
    cause: str


@dataclass(frozen=True)
class RawImage:
    """A file's bytes, an array's (height, width, channels) pixels, or why there are none."""

    id: str
    label: Label | None
    content: bytes | NDArray[Any] | InputError

    @property
    def n_bytes(self) -> int:
        if isinstance(self.content, np.ndarray):
            return self.content.nbytes
        return len(self.content) if isinstance(self.content, bytes) else 0

    @cached_property
    def digest(self) -> bytes:
        """Tells an image that was done before from a new one of the same name."""
        content = self.content
        if isinstance(content, np.ndarray):
            content = f"{content.dtype.str}{content.shape}".encode() + content.tobytes()
        digest = hashlib.sha256(ascii((self.id, self.label)).encode())
        digest.update(content if isinstance(content, bytes) else b"")
        return digest.digest()[:16]


@dataclass(frozen=True)
class ImageSource:
    name: str
    labels: list[Label | None]
    read: Callable[[int], RawImage]
    is_array: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def order(self, shuffle_seed: int | None) -> list[int]:
        if shuffle_seed is None:
            return list(range(len(self)))
        return [int(index) for index in np.random.default_rng(shuffle_seed).permutation(len(self))]


def open_source(
    path: Path,
    images_key: str | None,
    labels_key: str | None,
    channels: Channels | None,
    outputs: Collection[Path],
) -> ImageSource:
    """A folder, one image file, a .npy or a .npz. The job's own `outputs` are not read."""
    path.stat()
    if (images_key or labels_key) and path.suffix.lower() != ".npz":
        raise InputError(f"--images-key and --labels-key name arrays of a .npz, not of {path}")
    if channels and path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--channels names an axis of a .npy or a .npz, not of {path}")
    if path.is_dir():
        source = _files(path, list(_walk(path, {each.resolve() for each in outputs}, set())))
    elif path.suffix.lower() in (".npy", ".npz"):
        try:
            source = _arrays(path, *_load_arrays(path, images_key, labels_key, channels))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except _DAMAGED:
            raise InputError(
                f"{path} is damaged, or is not a NumPy file of plain arrays (pickles are not read)"
            ) from None
    else:
        source = _files(path.parent, [path])
    if not len(source):
        raise InputError(f"{path} holds no images")
    return source


def _walk(folder: Path, outputs: set[Path], ancestors: set[Path]) -> Iterator[Path]:
    """Files in order of name. Links are followed, except back into a folder above."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        hidden = entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES
        if hidden or real / entry.name in outputs:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), outputs, ancestors | {real})
        else:
            yield Path(entry)


def _files(root: Path, paths: list[Path]) -> ImageSource:
    name = _text(root.resolve().name)
    relative = [_text(path.relative_to(root).as_posix()) for path in paths]
    labels = [read_label(each.rpartition("/")[0]) for each in relative]

    def read(index: int) -> RawImage:
        return RawImage(f"{name}/{relative[index]}", labels[index], _read_file(paths[index]))

    return ImageSource(name, labels, read)


def _read_file(path: Path) -> bytes | InputError:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return InputError("it is not a regular file")
        if status.st_size > MAX_IMAGE_FILE_BYTES:
            return InputError(f"the file is over the limit of {MAX_IMAGE_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        return InputError(error.strerror or str(error))


def _arrays(path: Path, stack: NDArray[Any], labels: NDArray[Any] | None) -> ImageSource:
    name = _text(path.name)
    known: list[Label | None] = [None] * len(stack)
    if labels is not None:
        if labels.shape not in ((len(stack),), (len(stack), 1)):
            raise InputError(f"{len(stack)} images need one label each, not {labels.shape}")
        text = np.strings.decode(labels) if labels.dtype.kind == "S" else labels
        known = [read_label(label) for label in text.ravel().tolist()]
    return ImageSource(name, known, lambda i: RawImage(f"{name}:{i}", known[i], stack[i]), True)


def _load_arrays(
    path: Path, images_key: str | None, labels_key: str | None, channels: Channels | None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return as_stack(loaded, channels), None
    with loaded as archive:
        names = [name for name in archive.files if f"{name}.npy" in archive.zip.namelist()]
        if images_key is None:
            stacks = [name for name in names if len(_header(archive, name)[0]) >= 3]
            if "images" not in names and len(stacks) != 1:
                raise InputError(f"name its images with --images-key, one of: {', '.join(names)}")
            images_key = "images" if "images" in names else stacks[0]
        if labels_key is None:
            # NAME_images goes with NAME_labels, x_NAME with y_NAME, and NAME_x with NAME_y.
            paired = (
                images_key.replace("images", "labels"),
                f"y{images_key[1:]}",
                f"{images_key[:-1]}y",
                *_LABEL_KEYS,
            )
            labels_key = next((key for key in paired if key in names and key != images_key), None)
        if channels is None and images_key == "features" and "made_by" in names:
            channels = "first"  # the output of another job
        images = as_stack(_member(archive, images_key, names), channels)
        return images, None if labels_key is None else _member(archive, labels_key, names)


def _header(archive: Any, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with archive.zip.open(f"{name}.npy") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def _member(archive: Any, name: str, names: list[str]) -> NDArray[Any]:
    if name not in names:
        raise InputError(f"it has no array {name!r}, only: {', '.join(names)}")
    shape, dtype = _header(archive, name)
    if dtype.hasobject:
        raise InputError(
            f"array {name!r} holds Python objects, and pickles are not read; "
            "save it as numbers or as text, with astype"
        )
    if math.prod(shape) * dtype.itemsize > MAX_ARCHIVE_MEMBER_BYTES:
        raise InputError(
            f"array {name!r} is over the limit of {MAX_ARCHIVE_MEMBER_BYTES >> 30} GiB; "
            "unzip the file and pass the .npy, which may be of any size"
        )
    return np.asarray(archive[name])


def _text(name: str) -> str:
    """A file name that any output can hold, even if it is not valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
