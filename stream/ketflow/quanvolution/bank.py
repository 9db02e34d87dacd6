"""A filter bank: the circuits and their spec, as saved and as sent to workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.circuits.quanvolution import Filter
from ketflow.errors import InputError
from ketflow.quanvolution.random_filters import draw_filters
from ketflow.quanvolution.spec import DRAWING_FIELDS, MAX_LEVELS, BankSpec
from ketflow.saved.container import PathLike, recast, require
from ketflow.saved.filter_bank import FILTER_BANK, SavedBank

MappingFunction = Callable[[Any], Any]
"""Turns one intensity in [0, 1] into an angle in radians."""


@dataclass(frozen=True, eq=False, repr=False)
class FilterBank:
    """`curve` is a user's mapping at evenly spaced intensities: a function cannot be saved."""

    spec: BankSpec
    filters: tuple[Filter | ParametricCircuit, ...]
    curve: Doubles | None = None

    def __post_init__(self) -> None:
        spec = self.spec
        require(len(self.filters) == spec.n_filters, "the number of filters is wrong")
        require((self.curve is None) != (spec.mapping == "custom"), "the mapping is missing")
        if self.curve is not None:
            require(self.curve.shape == (spec.levels or MAX_LEVELS,), "the mapping is misshapen")
            require(np.isfinite(self.curve).all(), "the mapping is not finite")
        widths = [each.circuit.n_qubits for each in self.filters]
        require(max(widths) == spec.width, "a filter's width is wrong")
        for index, filter_ in enumerate(self.filters):
            is_own = isinstance(filter_, ParametricCircuit)
            require(is_own == (spec.encoding == "custom"), "a filter is not of the encoding")
            if isinstance(filter_, ParametricCircuit):
                check_circuit(f"circuit {index}", filter_, spec, self.curve)
            else:
                pixels = {pixel for angle in filter_.angles for pixel in angle.pixels}
                require(pixels == set(range(spec.n_pixels)), "a filter must read the whole patch")

    def __repr__(self) -> str:
        return f"FilterBank({self.fingerprint})"

    @classmethod
    def draw(
        cls, spec: BankSpec, function: MappingFunction | None = None, every_pixel: bool = True
    ) -> "FilterBank":
        """With `every_pixel`, the gates of a pixel that has no effect are drawn again."""
        if spec.mapping == "custom" and function is None:
            raise InputError("mapping must be simple, rndmul, rndlin or a function")
        if spec.encoding == "custom":
            raise InputError("encoding must be left out: circuits=[...] gives a custom one")
        curve = None if function is None else tabulate(function, spec)
        return cls(spec, draw_filters(spec, every_pixel), curve)

    def for_resuming(self, has_work: Callable[["FilterBank"], bool]) -> "FilterBank":
        """This drawn bank, or else its seed's without `every_pixel`, if only that one has work.

        Jobs, topics and memo tables of the first release were all made without it.
        """
        if has_work(self):
            return self
        plain = replace(self, filters=draw_filters(self.spec, every_pixel=False))
        return plain if has_work(plain) else self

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
        if function and curve is not None and not np.allclose(tabulate(function, spec), curve):
            raise InputError("the filter bank was drawn with another mapping function")
        return replace(self, spec=spec)

    def mapped(self, values: Floats) -> Floats:
        """Intensities as the filters' angles read them."""
        if self.curve is None:
            return values
        if self.spec.levels is not None:
            return self.curve.take(np.rint(values * (len(self.curve) - 1)).astype(int)).astype("f4")
        return np.interp(values, np.linspace(0, 1, len(self.curve)), self.curve).astype("f4")

    @cached_property
    def outputs(self) -> list[int]:
        """The feature maps that each filter makes from a colour channel."""
        by_qubit = self.spec.decoding == "qubits"
        return [each.circuit.n_qubits if by_qubit else 1 for each in self.filters]

    @property
    def n_outputs(self) -> int:
        return sum(self.outputs)

    @property
    def work(self) -> int:
        """Amplitude updates to simulate one patch through every filter: a guide to its cost."""
        return sum(len(each.circuit.gates) << each.circuit.n_qubits for each in self.filters)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two banks only if their circuits and their specs are."""
        record = self._record()
        curve = b"" if record.curve is None else record.curve.astype("<f4").tobytes()
        content = msgspec.msgpack.encode((record.recipe, record.filters or record.circuits, curve))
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
        filters: list[Filter | ParametricCircuit] = [
            *(recast(each, Filter) for each in record.filters),
            *(recast(each, ParametricCircuit) for each in record.circuits),
        ]
        return cls(recast(record.recipe, BankSpec), tuple(filters), record.curve)

    def _record(self) -> SavedBank:
        own, drawn = (self.filters, ()) if self.spec.encoding == "custom" else ((), self.filters)
        fields = {"recipe": self.spec, "filters": drawn, "curve": self.curve, "circuits": own}
        return recast(fields, SavedBank)


def check_circuit(
    name: str, circuit: ParametricCircuit, spec: BankSpec, curve: Doubles | None
) -> None:
    """Refuse a user's circuit unless it gives a feature for every patch."""
    if circuit.n_parameters != spec.n_pixels:
        size = spec.kernel_size
        raise InputError(
            f"{name} has {circuit.n_parameters} parameters, and needs one for each of the "
            f"{spec.n_pixels} pixels of a {size}x{size} patch. Give any weights their values first"
        )
    if not circuit.circuit.n_slots:
        raise InputError(f"{name} has no gate that depends on a pixel")
    values = np.array([0, 1] if curve is None else curve, np.float32)
    low, high = float(values.min()), float(values.max())
    if slots := circuit.formulas.undefined([(low, high)] * spec.n_pixels):
        gate = next(each for each in circuit.circuit.gates if each.slot in slots)
        pixels = ", ".join(map(str, sorted(circuit.formulas.sources()[gate.slot or 0])))
        raise InputError(
            f"{name} turns qubit {gate.qubits[0]} by a formula of pixel {pixels} that may have no "
            f"value for pixels from {low:g} to {high:g}; keep it away from poles, and logarithms, "
            "roots and inverse sines within their domains"
        )


def tabulate(function: MappingFunction, spec: BankSpec) -> Doubles:
    """Without levels, the grid still holds every 8-bit and 16-bit intensity."""
    points = np.linspace(0, 1, spec.levels or MAX_LEVELS)
    curve = np.array([float(function(point)) for point in points])
    if not np.isfinite(curve).all():
        point = points[~np.isfinite(curve)][0]
        raise InputError(f"the mapping function gives no finite angle for intensity {point:g}")
    return curve
