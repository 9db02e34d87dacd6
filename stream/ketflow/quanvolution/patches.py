"""Patches as packed keys: cut from images, unpacked for circuits, and put back as maps."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled.jit import kernel
from ketflow.quanvolution.pixels import Codes
from ketflow.quanvolution.spec import BankSpec

Keys: TypeAlias = np.ndarray[Any, np.dtype[np.uint64]]
"""(patches, words): a patch's codes side by side. Equal keys mean equal patches."""


@dataclass(frozen=True)
class Packing:
    """How the codes of one patch fill 64-bit words. By default a patch is a single word."""

    n_pixels: int
    bits: int

    @classmethod
    def of(cls, spec: BankSpec) -> "Packing":
        levels = spec.input_levels
        return cls(spec.n_pixels, 32 if levels is None else (levels - 1).bit_length())

    @property
    def n_words(self) -> int:
        return -(-self.n_pixels // (64 // self.bits))

    def unpack(self, keys: Keys) -> Codes:
        """(pixels, patches): each pixel's codes lie together, for vector instructions."""
        codes = np.empty((self.n_pixels, len(keys)), np.uint32)
        _unpack(keys, self.bits, codes)
        return codes


class Patches:
    """The patches of (planes, height, width) codes, numbered plane by plane and row by row."""

    def __init__(self, planes: Codes, spec: BankSpec) -> None:
        self._spec, self._packing = spec, Packing.of(spec)
        n_planes, height, width = planes.shape
        self._rows, self._columns = spec.map_shape(height, width)
        before, both = spec.margins[0], sum(spec.margins)
        self._padded = np.zeros((n_planes, height + both, width + both), np.uint32)
        self._padded[:, before : before + height, before : before + width] = planes

    def __len__(self) -> int:
        return len(self._padded) * self._rows * self._columns

    def keys(self, start: int, stop: int) -> Keys:
        keys = np.zeros((min(stop, len(self)) - start, self._packing.n_words), np.uint64)
        _, height, width = self._padded.shape
        size, stride = self._spec.kernel_size, self._spec.stride
        offsets = (np.arange(size)[:, None] * width + np.arange(size)).ravel()
        steps = (height * width, stride * width, stride)
        shape = (self._rows, self._columns)
        _pack(self._padded.ravel(), offsets, steps, shape, self._packing.bits, start, keys)
        return keys


@kernel
def _pack(
    codes: Codes,
    offsets: Ints,
    steps: tuple[int, int, int],
    shape: tuple[int, int],
    bits: int,
    start: int,
    keys: Keys,
) -> None:
    rows, columns = shape
    per_word = 64 // bits
    plane, row, column = start // (rows * columns), start // columns % rows, start % columns
    for patch in range(len(keys)):
        corner = plane * steps[0] + row * steps[1] + column * steps[2]
        for word in range(keys.shape[1]):
            key, shift = np.uint64(0), np.uint64(0)
            for pixel in range(word * per_word, min((word + 1) * per_word, len(offsets))):
                key |= np.uint64(codes[np.uint64(corner + offsets[np.uint64(pixel)])]) << shift
                shift += np.uint64(bits)
            keys[patch, word] = key
        column += 1
        if column == columns:
            row, column = row + 1, 0
            if row == rows:
                plane, row = plane + 1, 0


@kernel
def _unpack(keys: Keys, bits: int, codes: Codes) -> None:
    per_word, mask = 64 // bits, np.uint64((1 << bits) - 1)
    for word in range(keys.shape[1]):
        packed = keys[:, word].copy()
        for pixel in range(word * per_word, min((word + 1) * per_word, len(codes))):
            shift = np.uint64(pixel % per_word * bits)
            for patch in range(len(packed)):
                codes[pixel, patch] = packed[patch] >> shift & mask


@kernel
def scatter(values: Floats, entries: Ints, start: int, maps: Floats) -> None:
    """Put `values[entries[i]]` where patch `start + i` lies in (planes, outputs, places) maps."""
    places = maps.shape[2]
    done = 0
    while done < len(entries):
        plane, place = divmod(start + done, places)
        # A short run of values stays in the cache while each output's map is filled.
        run = entries[done : done + min(places - place, 256)]
        for output in range(maps.shape[1]):
            target = maps[plane, output, place:]
            for patch in range(len(run)):
                target[patch] = values[np.uint64(run[patch]), output]
        done += len(run)
