"""Every choice that decides a quanvolution's features, checked once."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta

from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.circuits.quanvolution import Edge, NamedMapping
from ketflow.errors import InputError

Encoding = Literal["integrated", "rotational", "threshold", "higher_order"]
Decoding = Literal["mean", "mode", "qubits"]
Padding = Literal["same", "valid"]

MAX_KERNEL_SIZE = 32
MAX_FILTERS = 256
MAX_GATES = 4096
MAX_LEVELS = 65_536

_CHOICES = {
    "encoding": get_args(Encoding),
    "decoding": get_args(Decoding),
    "mapping": (*get_args(NamedMapping), "or a function"),
    "padding": (*get_args(Padding), f"or a number up to {MAX_KERNEL_SIZE}"),
}

DRAWING_FIELDS = (
    "kernel_size",
    "n_filters",
    "n_qubits",
    "n_gates",
    "encoding",
    "mapping",
    "coupling_map",
    "connection_probability",
    "seed",
)
"""The fields that decide the circuits. The others say how images meet them."""


@dataclass(frozen=True)
class Recipe:
    """The fields are `Quanvolution`'s parameters. Build one with `checked`."""

    kernel_size: Annotated[int, Meta(ge=1, le=MAX_KERNEL_SIZE)] = 3
    n_filters: Annotated[int, Meta(ge=1, le=MAX_FILTERS)] = 8
    n_qubits: Annotated[int, Meta(ge=1, le=MAX_QUBITS)] = 4
    encoding: Encoding = "integrated"
    mapping: Literal[NamedMapping, "custom"] = "rndmul"
    levels: Annotated[int, Meta(ge=2, le=MAX_LEVELS)] | None = 50
    shots: Annotated[int, Meta(ge=1)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    n_gates: Annotated[int, Meta(ge=1, le=MAX_GATES)] | None = None
    coupling_map: tuple[Edge, ...] | None = None
    connection_probability: Annotated[float, Meta(ge=0, le=1)] = 0.15
    decoding: Decoding = "mean"
    stride: Annotated[int, Meta(ge=1, le=1024)] = 1
    padding: Padding | Annotated[int, Meta(ge=0, le=MAX_KERNEL_SIZE)] = "same"
    pool: Annotated[int, Meta(ge=1, le=1024)] | None = None
    max_value: Annotated[float, Meta(gt=0, le=1e38)] | None = None

    @classmethod
    def checked(cls, **fields: Any) -> "Recipe":
        """Like the constructor, but checks types and ranges, and accepts NumPy numbers."""
        try:
            return msgspec.convert(msgspec.to_builtins(fields, enc_hook=_plain), cls)
        except (msgspec.ValidationError, TypeError) as error:
            problem, _, field = str(error).partition(" - at `$.")
            name = field.rstrip("`").partition("[")[0]
            if name in _CHOICES:
                problem = f"choose from {', '.join(_CHOICES[name])}"
            setting = f"{name}={fields[name]!r} cannot be used: " if name else ""
            raise InputError(setting + problem) from None

    def __post_init__(self) -> None:
        if self.width > MAX_QUBITS:
            raise InputError(
                f"the {self.encoding} encoding needs a qubit per pixel: {self.width} for "
                f"kernel_size={self.kernel_size}, over the limit of {MAX_QUBITS}. "
                "The integrated encoding takes larger kernels"
            )
        if self.n_gates is not None and self.n_gates < self.n_pixels:
            raise InputError(
                f"n_gates={self.n_gates} cannot use each of a patch's {self.n_pixels} pixels"
            )
        if self.mapping == "custom" and self.encoding != "integrated":
            raise InputError("only the integrated encoding takes a mapping function")
        alone = set(range(self.width)).difference(*self.edges)
        if alone and self.width > 1:
            raise InputError(
                f"coupling_map joins qubit {min(alone)} to none of qubits 0 to {self.width - 1}"
            )

    @property
    def n_pixels(self) -> int:
        return self.kernel_size**2

    @property
    def width(self) -> int:
        """The qubits of each circuit."""
        return self.n_qubits if self.encoding == "integrated" else self.n_pixels

    @property
    def edges(self) -> list[Edge]:
        """The ordered pairs of qubits that a random gate may join."""
        pairs = itertools.permutations(range(self.width), 2)
        if self.coupling_map is None:
            return list(pairs)
        coupled = set(self.coupling_map)
        return [pair for pair in pairs if pair in coupled or pair[::-1] in coupled]

    @property
    def input_levels(self) -> int | None:
        """Threshold encoding is rotational encoding of black-and-white pixels."""
        return 2 if self.encoding == "threshold" else self.levels

    @property
    def n_outputs(self) -> int:
        """The feature maps made from each colour channel."""
        return self.n_filters * (self.width if self.decoding == "qubits" else 1)

    @property
    def margins(self) -> tuple[int, int]:
        """The zeros added on top and left, and on bottom and right."""
        if self.padding == "same":
            return self.kernel_size // 2, (self.kernel_size - 1) // 2
        return (0, 0) if self.padding == "valid" else (self.padding, self.padding)

    def map_shape(self, height: int, width: int) -> tuple[int, int]:
        """The size of an image's feature maps before pooling."""
        rows, columns = (
            (side + sum(self.margins) - self.kernel_size) // self.stride + 1
            for side in (height, width)
        )
        if min(rows, columns) < 1:
            raise InputError(
                f"an image of {width}x{height} pixels is smaller than "
                f"kernel_size={self.kernel_size}"
            )
        return rows, columns

    def pooled_shape(self, shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """What pooling, if there is any, makes of (maps, rows, columns)."""
        return shape if self.pool is None else (shape[0], self.pool, self.pool)


def _plain(value: Any) -> object:
    """NumPy values, and iterables such as Qiskit's `CouplingMap`."""
    if isinstance(value, Iterator):
        raise InputError("a parameter is read more than once, so pass a list, not an iterator")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else list(value)
