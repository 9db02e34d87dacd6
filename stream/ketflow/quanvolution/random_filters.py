"""Draws a bank's random filters."""

from typing import get_args

import numpy as np

from ketflow.arrays import Ints
from ketflow.backends.registry import make_backend
from ketflow.circuits.quanvolution import (
    Filter,
    NamedMapping,
    PixelGate,
    integrated_filter,
    integrated_gates,
    pixel_gate,
    rotational_filter,
)
from ketflow.errors import InputError
from ketflow.quanvolution.decoding import AngleTable
from ketflow.quanvolution.spec import BankSpec

_PROBES = 16
_MAX_ROUNDS = 100
# A slope that should be zero comes out near 1e-7 in float32.
_LEAST_SLOPE = 1e-5
_LEAST_SHARE = 1e-3


def draw_filters(spec: BankSpec, every_pixel: bool) -> tuple[Filter, ...]:
    """Each filter has its own random stream, so more filters keep the first ones."""
    streams = (np.random.default_rng([spec.seed, index]) for index in range(spec.n_filters))
    if spec.encoding == "integrated":
        return tuple(_integrated(rng, spec, every_pixel) for rng in streams)
    spec.refuse_unused(
        f"the {spec.encoding} encoding, which turns a qubit for each pixel",
        n_qubits=[spec.n_pixels],
        n_gates=(),
        mapping=["simple"],
        levels=[spec.input_levels, None],
    )
    chance, higher_order = spec.connection_probability, spec.encoding == "higher_order"
    return tuple(
        rotational_filter(rng, spec.n_pixels, chance, spec.edges, higher_order) for rng in streams
    )


def _integrated(rng: np.random.Generator, spec: BankSpec, every_pixel: bool) -> Filter:
    """A gate may only change a phase, so a pixel with a gate can still have no effect."""
    edges = spec.edges
    gates = integrated_gates(rng, spec.n_pixels, spec.n_gates or 2 * spec.n_pixels, edges)
    for _ in range(_MAX_ROUNDS):
        if not every_pixel or not (ignored := set(_ignored_pixels(rng, gates, spec).tolist())):
            return integrated_filter(gates, spec.n_qubits, spec.mapping)
        gates = [pixel_gate(rng, g.pixel, edges) if g.pixel in ignored else g for g in gates]
    raise InputError(
        f"no filter of {len(gates)} gates on {spec.n_qubits} qubits was found in which every pixel "
        "changes the output; raise n_gates, or set every_pixel=False"
    )


def _ignored_pixels(rng: np.random.Generator, gates: list[PixelGate], spec: BankSpec) -> Ints:
    """Those in which the share of ones has next to no slope, on random patches.

    Every named mapping is tried, so that one seed gives the same gates under each.
    """
    filters = [integrated_filter(gates, spec.n_qubits, name) for name in get_args(NamedMapping)]
    qubits = [1 << qubit for qubit in range(spec.n_qubits)]
    program = make_backend("native").compile(filters[0].circuit, qubits)
    patches = rng.random((spec.n_pixels, _PROBES), np.float32)
    z, pullback = program.differentiate(
        np.vstack([AngleTable(f.angles).of(patches) for f in filters])
    )
    by_gate = pullback(np.ones_like(z)).T.reshape(len(gates), len(filters), _PROBES)
    scales = np.array([[angle.scale for angle in each.angles] for each in filters]).T
    by_pixel = np.zeros((spec.n_pixels, len(filters), _PROBES))
    np.add.at(by_pixel, [gate.pixel for gate in gates], by_gate * scales[..., None])
    slopes = abs(by_pixel).max(axis=2)
    least = np.maximum(_LEAST_SLOPE, _LEAST_SHARE * slopes.max(axis=0))
    return np.flatnonzero((slopes < least).any(axis=1))
