"""Arithmetic on the rows of float32 matrices. A pair is two vectors, which cover a usual row."""

from typing import Any

from ketflow.arrays import Floats
from ketflow.compiled.jit import inline
from ketflow.compiled.simd import LANES, Vector, fma, load_first, splat, store_first, total

PAIR = 2 * LANES

Pair = tuple[Vector, Vector]


@inline
def load_pair(memory: Floats, at: int, count: int) -> Pair:
    return load_first(memory, at, count), load_first(memory, at + LANES, count - LANES)


@inline
def store_pair(memory: Floats, at: int, values: Pair, count: int) -> None:
    store_first(memory, at, values[0], count)
    store_first(memory, at + LANES, values[1], count - LANES)


@inline
def plus_scaled(sums: Pair, terms: Pair, scale: Any) -> Pair:
    return fma(terms[0], scale, sums[0]), fma(terms[1], scale, sums[1])


@inline
def copy_row(target: Floats, at: int, source: Floats, row: int, width: int) -> None:
    for lane in range(0, width, LANES):
        values = load_first(source, row * source.shape[1] + lane, width - lane)
        store_first(target, at * target.shape[1] + lane, values, width - lane)


@inline
def add_scaled(out: Floats, at: int, source: Floats, row: int, scale: Any) -> None:
    width, start = source.shape[1], at * out.shape[1]
    for lane in range(0, width, LANES):
        term = load_first(source, row * width + lane, width - lane)
        sums = fma(term, scale, load_first(out, start + lane, width - lane))
        store_first(out, start + lane, sums, width - lane)


@inline
def dot(left: Floats, at: int, right: Floats, row: int, width: int) -> Any:
    sums = splat(0)
    for lane in range(0, width, LANES):
        term = load_first(right, row * right.shape[1] + lane, width - lane)
        sums = fma(load_first(left, at * left.shape[1] + lane, width - lane), term, sums)
    return total(sums)
