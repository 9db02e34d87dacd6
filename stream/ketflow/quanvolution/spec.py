"""Every choice that decides a quanvolution's features, checked once."""

import itertools
import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ketflow.checks import one_of, real_number, whole_number
from ketflow.circuits.circuit import MAX_QUBITS
from ketflow.circuits.quanvolution import Edge, NamedMapping
from ketflow.errors import InputError

Encoding = Literal["integrated", "rotational", "threshold", "higher_order"]
Decoding = Literal["mean", "mode", "qubits"]
Padding = Literal["same", "valid"]

MAX_KERNEL_SIZE = 32
MAX_FILTERS = 256
MAX_LEVELS = 65_536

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
"""The fields that decide the circuits. The others say how they are applied to images."""


def _named(name: str, value: object, choices: tuple[str, ...]) -> object:
    return value if value == "custom" else one_of(name, value, choices)


def _padding(name: str, value: object) -> object:
    if isinstance(value, str):
        return one_of(name, value, get_args(Padding))
    return whole_number(name, value, 0, MAX_KERNEL_SIZE)


def _pairs(name: str, value: Any) -> tuple[Edge, ...]:
    if isinstance(value, Iterator):
        raise InputError(f"{name} is read more than once, so pass a list, not an iterator")
    try:
        return tuple((operator.index(a), operator.index(b)) for a, b in value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold pairs of qubits, got {value!r}") from None


_CHECKS: dict[str, tuple[Any, ...]] = {
    "kernel_size": (whole_number, 1, MAX_KERNEL_SIZE),
    "n_filters": (whole_number, 1, MAX_FILTERS),
    "n_qubits": (whole_number, 1, MAX_QUBITS),
    "encoding": (_named, get_args(Encoding)),
    "mapping": (_named, get_args(NamedMapping)),
    "levels": (whole_number, 2, MAX_LEVELS),
    "shots": (whole_number, 1),
    "seed": (whole_number, 0),
    "n_gates": (whole_number, 1, 4096),
    "coupling_map": (_pairs,),
    "connection_probability": (real_number, 0, 1),
    "decoding": (one_of, get_args(Decoding)),
    "stride": (whole_number, 1, 1024),
    "padding": (_padding,),
    "pool": (whole_number, 1, 1024),
    "max_value": (real_number, 1e-38, 1e38),
}
_OPTIONAL = {"levels", "shots", "n_gates", "coupling_map", "pool", "max_value"}


@dataclass(frozen=True)
class BankSpec:
    """The fields are `Quanvolution`'s parameters.

    "custom" is the mapping of a function, and the encoding of a user's own circuits.
    """

    kernel_size: int = 3
    n_filters: int = 8
    n_qubits: int = 4
    encoding: Literal[Encoding, "custom"] = "integrated"
    mapping: Literal[NamedMapping, "custom"] = "rndmul"
    levels: int | None = 50
    shots: int | None = None
    seed: int = 0
    n_gates: int | None = None
    coupling_map: tuple[Edge, ...] | None = None
    connection_probability: float = 0.15
    decoding: Decoding = "mean"
    stride: int = 1
    padding: Padding | int = "same"
    pool: int | None = None
    max_value: float | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, (check, *limits) in _CHECKS.items():
            if fields[name] is not None or name not in _OPTIONAL:
                fields[name] = check(name, fields[name], *limits)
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
        if self.mapping == "custom" and self.encoding not in ("integrated", "custom"):
            raise InputError("only the integrated encoding takes a mapping function")
        if self.coupling_map is None or self.width == 1:
            return
        if alone := set(range(self.width)).difference(*self.edges):
            raise InputError(
                f"coupling_map joins qubit {min(alone)} to none of qubits 0 to {self.width - 1}"
            )

    def refuse_unused(self, circuits: str, **harmless: Collection[object]) -> None:
        """These fields have no effect on `circuits`. Each may be its default, or harmless.

        It is checked only for a new bank: a saved one opens whatever they are.
        """
        for name, values in harmless.items():
            if (value := getattr(self, name)) not in (getattr(BankSpec, name), *values):
                shown = str(value).replace(" ", "")[:40]
                raise InputError(f"{name}={shown} cannot be used with {circuits}; leave it out")

    @property
    def n_pixels(self) -> int:
        return self.kernel_size**2

    @property
    def width(self) -> int:
        """The qubits of the widest circuit."""
        return self.n_qubits if self.encoding in ("integrated", "custom") else self.n_pixels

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
