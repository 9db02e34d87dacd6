"""Quanvolution as a step of a River pipeline."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from river import base

from ketflow.errors import InputError
from ketflow.quanvolution.layer import Quanvolution
from ketflow.quanvolution.pooling import DEFAULT_GRID, feature_names

_cached_names = lru_cache(maxsize=8)(feature_names)


class QuanvolutionFeatures(base.Transformer):
    """Replaces the image in a row with its features. The row's other fields pass through.

    >>> step = QuanvolutionFeatures(Quanvolution(n_filters=2, pool=2))
    >>> len(step.transform_one({"image": np.eye(8), "exposure": 1.5}))
    9

    Args:
        layer: The filters. The default pools each map as the sidecar does for events.
        on: The field that holds the image: an array, nested lists or a Pillow image. If the
            layer has an `image_shape`, the image may be flat.
    """

    def __init__(self, layer: Quanvolution | None = None, on: Hashable = "image") -> None:
        self.layer = Quanvolution(pool=DEFAULT_GRID) if layer is None else layer
        self.on = on

    def transform_one(self, x: dict[Any, Any]) -> dict[Any, Any]:
        if self.on not in x:
            raise InputError(f"the row has no image in field {self.on!r}")
        images = [x[self.on]]
        features = self.layer.transform(images)
        names = _cached_names(self.layer.fingerprint, self.layer.shape_for(images))
        others = {name: value for name, value in x.items() if name != self.on}
        return others | dict(zip(names, np.ravel(features).tolist(), strict=True))
