"""Runs a filter bank over images. The transformers and the sidecar all go through here."""

import copy
import itertools
import math
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ketflow.arrays import Floats
from ketflow.backends.base import Backend
from ketflow.backends.metered import check_budget
from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import check_plan
from ketflow.errors import InputError
from ketflow.quanvolution.axes import as_stack, empty_maps
from ketflow.quanvolution.bank import FilterBank
from ketflow.quanvolution.bypass import MemoBypass
from ketflow.quanvolution.decoding import FilterProgram
from ketflow.quanvolution.memo import DEFAULT_MEMO_MB, MemoTable
from ketflow.quanvolution.patches import Keys, Packing, Patches, scatter
from ketflow.quanvolution.pixels import dequantize, intensities, quantize
from ketflow.quanvolution.pooling import pool

MAX_MAP_BYTES = 512 << 20
"""The limit on one image's feature maps."""

# Sized so that each step's arrays stay in the processor's caches.
_GROUP_BYTES = 2 << 20
_BATCH_PATCHES = 1 << 14
_RUN_PATCHES = (1 << 12) + 16  # Columns a power of two apart would share their places in the cache.


@dataclass
class PatchCounts:
    """Patches seen, those among them that went through the filters, and what that cost."""

    patches: int = 0
    computed: int = 0
    circuits: int = 0
    shots: int = 0

    @property
    def memo_hits(self) -> int:
        return self.patches - self.computed

    def add(self, other: "PatchCounts") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


def output_shape(bank: FilterBank, height: int, width: int, channels: int) -> tuple[int, int, int]:
    """One image's (maps, rows, columns) before pooling. Refuses an image that is too large."""
    rows, columns = bank.spec.map_shape(height, width)
    size = 4 * channels * bank.n_outputs * rows * columns
    if size > MAX_MAP_BYTES:
        raise InputError(
            f"the feature maps of one {width}x{height} image would take {size >> 20} MiB, over "
            f"the limit of {MAX_MAP_BYTES >> 20} MiB; resize it or raise the stride"
        )
    return channels * bank.n_outputs, rows, columns


class Extractor:
    """A bank compiled for a backend, with its memo table. `memo_mb=None` turns that off."""

    def __init__(
        self,
        bank: FilterBank,
        backend: str | Backend = "native",
        memo_mb: float | None = DEFAULT_MEMO_MB,
    ) -> None:
        spec = bank.spec
        self.backend = make_backend(backend, shots=spec.shots, seed=spec.seed)
        if spec.shots not in (None, self.backend.shots):
            raise InputError(f"shots={spec.shots}, but the backend takes {self.backend.shots}")
        # Results with shot noise are other features, so the fingerprint must show them.
        self.bank = bank.with_spec(replace(spec, shots=self.backend.shots))
        self.tally = PatchCounts()
        self._packing = Packing.of(spec)
        self._programs = [FilterProgram(f, spec.decoding, self.backend) for f in bank.filters]
        self._lock = threading.Lock()
        self._bypass = MemoBypass(bank, self.backend)
        self.memo: MemoTable | None = None
        if memo_mb is not None:
            identity = self.memo_identity(self.bank)
            self.memo = MemoTable(identity, self._packing.n_words, bank.n_outputs, memo_mb)

    def transform(self, images: ArrayLike, *, pooled: bool = True, scaled: bool = False) -> Floats:
        """(N, height, width[, channels]) pixels to (N, maps, rows, columns) features.

        `scaled` says that the pixels are intensities already, whatever the spec's `max_value`.
        """
        stack = as_stack(images, "last")
        spec = self.bank.spec
        shape = output_shape(self.bank, *stack.shape[1:])
        grid = spec.pool if pooled else None
        final = spec.pooled_shape(shape) if pooled else shape
        features = empty_maps((len(stack), *final))
        step = max(1, _GROUP_BYTES // (4 * max(math.prod(shape), math.prod(stack.shape[1:]))))
        with self._lock:
            check_plan(
                self.backend,
                lambda rehearsal: self._copy_on(rehearsal).transform(stack, scaled=scaled),
                f"transforming {len(stack):,} images",
                trains=False,
            )
            for start in range(0, len(stack), step):
                group, target = stack[start : start + step], features[start : start + step]
                maps = target if grid is None else np.empty((len(group), *shape), np.float32)
                self._fill_maps(group, 1.0 if scaled else spec.max_value, maps)
                if grid is not None:
                    target[:] = pool(maps, grid)
        return features

    def memo_identity(self, bank: FilterBank) -> str:
        """The name of a memo table that the bank fills on this backend."""
        # A patch's value is the same wherever it is cut from, and whatever is done with it next.
        neutral = replace(bank.spec, stride=1, padding="same", pool=None, max_value=None)
        return f"filters {bank.with_spec(neutral).fingerprint} on {self.backend.name}"

    def _copy_on(self, backend: Backend) -> "Extractor":
        other = Extractor(self.bank, backend, None)
        other.memo, other._bypass = copy.deepcopy((self.memo, self._bypass))
        return other

    def _fill_maps(self, group: NDArray[Any], max_value: float | None, maps: Floats) -> None:
        spec = self.bank.spec
        planes = np.moveaxis(group, 3, 1).reshape(-1, *group.shape[1:3])
        codes = quantize(intensities(planes, max_value), spec.input_levels)
        patches = Patches(codes, spec)
        places = maps.reshape(len(planes), self.bank.n_outputs, -1)
        step = _BATCH_PATCHES if self.memo is None else min(_BATCH_PATCHES, self.memo.capacity // 2)
        for start in range(0, len(patches), step):
            keys = patches.keys(start, start + step)
            if self.memo is None or self._bypass.skips(len(keys)):
                values = np.empty((len(keys), self.bank.n_outputs), np.float32)
                self._run_circuits(keys, values)
                scatter(values, np.arange(len(keys)), start, places)
            else:
                before = self.tally.computed
                entries = self.memo.look_up(keys, self._run_circuits)
                scatter(self.memo.values, entries, start, places)
                self._bypass.count(len(keys), self.tally.computed - before)
            self.tally.patches += len(keys)

    def _run_circuits(self, keys: Keys, values: Floats) -> None:
        usage, before = self.backend.usage, replace(self.backend.usage)
        # A patch is of use only once every filter has run, so spend nothing on half a batch.
        n_filters = len(self._programs)
        check_budget(self.backend, len(keys) * n_filters, -(-len(keys) // _RUN_PATCHES) * n_filters)
        spans = list(itertools.pairwise(itertools.accumulate(self.bank.outputs, initial=0)))
        for start in range(0, len(keys), _RUN_PATCHES):
            codes = self._packing.unpack(keys[start : start + _RUN_PATCHES])
            pixels = self.bank.mapped(dequantize(codes, self.bank.spec.input_levels))
            out = np.empty((values.shape[1], codes.shape[1]), np.float32)
            for program, (first, last) in zip(self._programs, spans, strict=True):
                program.run(pixels, out[first:last])
            values[start : start + _RUN_PATCHES] = out.T
        self.tally.computed += len(keys)
        self.tally.circuits += usage.circuits - before.circuits
        self.tally.shots += usage.shots - before.shots
