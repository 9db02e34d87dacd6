"""A filter bank: the drawn circuits and their recipe, as saved and as sent to workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.circuits.quanvolution import Filter, integrated_filter, rotational_filter
from ketflow.errors import InputError
from ketflow.quanvolution.recipe import DRAWING_FIELDS, MAX_LEVELS, Recipe
from ketflow.saved.container import Format, PathLike, require

MappingFunction = Callable[[Any], Any]
"""Turns one intensity in [0, 1] into an angle in radians."""


@dataclass(frozen=True, eq=False, repr=False)
class FilterBank:
    """`curve` is a user's mapping at evenly spaced intensities: a function cannot be saved."""

    recipe: Recipe
    filters: tuple[Filter, ...]
    curve: Doubles | None = None

    def __post_init__(self) -> None:
        recipe = self.recipe
        require(len(self.filters) == recipe.n_filters, "the number of filters is wrong")
        for filter_ in self.filters:
            require(filter_.circuit.n_qubits == recipe.width, "a filter's width is wrong")
            pixels = {pixel for angle in filter_.angles for pixel in angle.pixels}
            require(pixels == set(range(recipe.n_pixels)), "a filter must read the whole patch")
        require((self.curve is None) != (recipe.mapping == "custom"), "the mapping is missing")
        if self.curve is not None:
            require(self.curve.shape == (recipe.levels or MAX_LEVELS,), "the mapping is cut")
            require(np.isfinite(self.curve).all(), "the mapping is not finite")

    def __repr__(self) -> str:
        return f"FilterBank({self.fingerprint})"

    @classmethod
    def draw(cls, recipe: Recipe, function: MappingFunction | None = None) -> "FilterBank":
        """Each filter has its own random stream, so more filters keep the first ones."""
        if recipe.mapping == "custom" and function is None:
            raise InputError("mapping must be 'simple', 'rndmul', 'rndlin' or a function")
        filters = tuple(_draw_filter(recipe, index) for index in range(recipe.n_filters))
        return cls(recipe, filters, None if function is None else _tabulate(function, recipe))

    def with_recipe(self, recipe: Recipe, function: MappingFunction | None = None) -> "FilterBank":
        """The same circuits, applied another way: with shots, say, or another stride."""
        for name in DRAWING_FIELDS + (() if self.curve is None else ("levels",)):
            drawn, wanted = getattr(self.recipe, name), getattr(recipe, name)
            if drawn != wanted:
                raise InputError(
                    f"the filter bank was drawn with {name}={drawn!r}; "
                    f"{name}={wanted!r} needs a new bank"
                )
        curve = self.curve
        if function and curve is not None and not np.allclose(_tabulate(function, recipe), curve):
            raise InputError("the filter bank was drawn with another mapping function")
        return replace(self, recipe=recipe)

    def mapped(self, values: Floats) -> Floats:
        """Intensities as the filters' angles read them."""
        if self.curve is None:
            return values
        if self.recipe.levels is not None:
            return self.curve.take(np.rint(values * (len(self.curve) - 1)).astype(int)).astype("f4")
        return np.interp(values, np.linspace(0, 1, len(self.curve)), self.curve).astype("f4")

    @property
    def work(self) -> int:
        """Amplitude updates to simulate one patch through every filter: a guide to its cost."""
        return sum(len(each.circuit.gates) for each in self.filters) << self.recipe.width

    @property
    def fingerprint(self) -> str:
        """Equal for two banks only if their circuits and their recipes are."""
        curve = b"" if self.curve is None else self.curve.astype("<f4").tobytes()
        content = msgspec.msgpack.encode((self.recipe, self.filters, curve))
        return hashlib.sha256(content).hexdigest()[:12]

    def to_bytes(self) -> bytes:
        return _FORMAT.dumps(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FilterBank":
        return _FORMAT.loads(data, FilterBank)

    def save(self, path: PathLike) -> None:
        _FORMAT.save(self, path)

    @classmethod
    def load(cls, path: PathLike) -> "FilterBank":
        return _FORMAT.load(path, FilterBank)


_FORMAT = Format("filter bank", 1, FilterBank)


def _draw_filter(recipe: Recipe, index: int) -> Filter:
    rng = np.random.default_rng([recipe.seed, index])
    if recipe.encoding == "integrated":
        n_gates = recipe.n_gates or 2 * recipe.n_pixels
        return integrated_filter(
            rng, recipe.n_pixels, recipe.n_qubits, n_gates, recipe.mapping, recipe.edges
        )
    return rotational_filter(
        rng,
        recipe.n_pixels,
        recipe.connection_probability,
        recipe.edges,
        higher_order=recipe.encoding == "higher_order",
    )


def _tabulate(function: MappingFunction, recipe: Recipe) -> Doubles:
    """Without levels, the grid still holds every 8-bit and 16-bit intensity."""
    points = np.linspace(0, 1, recipe.levels or MAX_LEVELS)
    curve = np.array([float(function(point)) for point in points])
    if not np.isfinite(curve).all():
        point = points[~np.isfinite(curve)][0]
        raise InputError(f"the mapping function gives no finite angle for intensity {point:g}")
    return curve
