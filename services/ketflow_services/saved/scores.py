"""The record of `scoring.class_counts.ClassCounts`."""

import msgspec

from ketflow.data.values import Label


class SavedClassCounts(msgspec.Struct):
    """Most numbers in the long lists are small, and MessagePack gives those one byte each."""

    classes: list[Label]
    probability_sums: list[int]
    weight: int
    square: int
    gaps: list[int]
    """From each cell's number to the next."""
    weights: list[int]
    squares: list[int]
    """Empty where every row had the weight 1."""
