"""A filter bank: the drawn circuits and their spec, as saved and as sent to workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.circuits.quanvolution import Filter, integrated_filter, rotational_filter
from ketflow.errors import InputError
from ketflow.quanvolution.spec import DRAWING_FIELDS, MAX_LEVELS, BankSpec
from ketflow.saved.container import PathLike, recast, require
from ketflow.saved.filter_bank import FILTER_BANK, SavedBank

MappingFunction = Callable[[Any], Any]
"""Turns one intensity in [0, 1] into an angle in radians."""


@dataclass(frozen=True, eq=False, repr=False)
class FilterBank:
    """`curve` is a user's mapping at evenly spaced intensities: a function cannot be saved."""

    spec: BankSpec
    filters: tuple[Filter, ...]
    curve: Doubles | None = None

    def __post_init__(self) -> None:
        spec = self.spec
        require(len(self.filters) == spec.n_filters, "the number of filters is wrong")
        for filter_ in self.filters:
            require(filter_.circuit.n_qubits == spec.width, "a filter's width is wrong")
            pixels = {pixel for angle in filter_.angles for pixel in angle.pixels}
            require(pixels == set(range(spec.n_pixels)), "a filter must read the whole patch")
        require((self.curve is None) != (spec.mapping == "custom"), "the mapping is missing")
        if self.curve is not None:
            require(self.curve.shape == (spec.levels or MAX_LEVELS,), "the mapping is misshapen")
            require(np.isfinite(self.curve).all(), "the mapping is not finite")

    def __repr__(self) -> str:
        return f"FilterBank({self.fingerprint})"

    @classmethod
    def draw(cls, spec: BankSpec, function: MappingFunction | None = None) -> "FilterBank":
        """Each filter has its own random stream, so more filters keep the first ones."""
        if spec.mapping == "custom" and function is None:
            raise InputError("mapping must be simple, rndmul, rndlin or a function")
        filters = tuple(_draw_filter(spec, index) for index in range(spec.n_filters))
        return cls(spec, filters, None if function is None else _tabulate(function, spec))

    def with_spec(self, spec: BankSpec, function: MappingFunction | None = None) -> "FilterBank":
        """The same circuits, applied another way: with shots, say, or another stride."""
        for name in DRAWING_FIELDS + (() if self.curve is None else ("levels",)):
            drawn, wanted = getattr(self.spec, name), getattr(spec, name)
            if drawn != wanted:
                raise InputError(
                    f"the filter bank was drawn with {name}={drawn!r}; "
                    f"{name}={wanted!r} needs a new bank"
                )
        curve = self.curve
        if function and curve is not None and not np.allclose(_tabulate(function, spec), curve):
            raise InputError("the filter bank was drawn with another mapping function")
        return replace(self, spec=spec)

    def mapped(self, values: Floats) -> Floats:
        """Intensities as the filters' angles read them."""
        if self.curve is None:
            return values
        if self.spec.levels is not None:
            return self.curve.take(np.rint(values * (len(self.curve) - 1)).astype(int)).astype("f4")
        return np.interp(values, np.linspace(0, 1, len(self.curve)), self.curve).astype("f4")

    @property
    def work(self) -> int:
        """Amplitude updates to simulate one patch through every filter: a guide to its cost."""
        return sum(len(each.circuit.gates) for each in self.filters) << self.spec.width

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two banks only if their circuits and their specs are."""
        record = self._record()
        curve = b"" if record.curve is None else record.curve.astype("<f4").tobytes()
        content = msgspec.msgpack.encode((record.recipe, record.filters, curve))
        return hashlib.sha256(content).hexdigest()[:12]

    def to_bytes(self) -> bytes:
        return FILTER_BANK.dumps(self._record())

    @classmethod
    def from_bytes(cls, data: bytes) -> "FilterBank":
        return FILTER_BANK.loads(data, cls)

    def save(self, path: PathLike) -> None:
        FILTER_BANK.save(self._record(), path)

    @classmethod
    def load(cls, path: PathLike) -> "FilterBank":
        return FILTER_BANK.load(path, cls)

    @classmethod
    def from_record(cls, record: SavedBank) -> "FilterBank":
        filters = tuple(recast(each, Filter) for each in record.filters)
        return cls(recast(record.recipe, BankSpec), filters, record.curve)

    def _record(self) -> SavedBank:
        fields = {"recipe": self.spec, "filters": self.filters, "curve": self.curve}
        return recast(fields, SavedBank)


def _draw_filter(spec: BankSpec, index: int) -> Filter:
    rng = np.random.default_rng([spec.seed, index])
    if spec.encoding == "integrated":
        n_gates = spec.n_gates or 2 * spec.n_pixels
        return integrated_filter(
            rng, spec.n_pixels, spec.n_qubits, n_gates, spec.mapping, spec.edges
        )
    return rotational_filter(
        rng,
        spec.n_pixels,
        spec.connection_probability,
        spec.edges,
        higher_order=spec.encoding == "higher_order",
    )


def _tabulate(function: MappingFunction, spec: BankSpec) -> Doubles:
    """Without levels, the grid still holds every 8-bit and 16-bit intensity."""
    points = np.linspace(0, 1, spec.levels or MAX_LEVELS)
    curve = np.array([float(function(point)) for point in points])
    if not np.isfinite(curve).all():
        point = points[~np.isfinite(curve)][0]
        raise InputError(f"the mapping function gives no finite angle for intensity {point:g}")
    return curve
