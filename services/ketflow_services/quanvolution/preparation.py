"""From a file's bytes or an array's pixels to intensities of one size and colour."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ketflow.arrays import Floats
from ketflow.errors import InputError
from ketflow.quanvolution.pixels import intensities, narrow_range
from ketflow_services.quanvolution.image_files import Decoded, check_size, decode
from ketflow_services.quanvolution.images import ImageSource, RawImage, SkippedImage

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow's own conversion
_PROBES = 16


@dataclass(frozen=True)
class Preparation:
    """`shape` is (height, width, channels). Other sizes are resized to it, or else refused."""

    shape: tuple[int, int, int]
    resize: bool
    max_value: float | None = None
    background: float = 0.0

    @classmethod
    def for_source(
        cls,
        source: ImageSource,
        size: tuple[int, int] | None,
        color: Literal["gray", "rgb"] | None,
        max_value: float | None,
        background: float,
        levels: int | None,
    ) -> "Preparation":
        """Without a (height, width), the commonest among the first readable images is taken."""
        channels = 3 if color == "rgb" else 1
        draft = cls((0, 0, 0), size is not None, max_value, background)
        if size is None or source.is_array:
            shape = draft._commonest_shape(source)
            size = size or shape[:2]
            channels = shape[2] if source.is_array and color is None else channels
            if source.is_array and color and shape[2] not in (1, 3, 4):
                raise InputError(f"--color needs 1, 3 or 4 channels, not {shape[2]}")
        preparation = replace(draft, shape=(*size, channels))
        if max_value is None and (problem := narrow_range(preparation._readable(source), levels)):
            raise InputError(
                f"{problem}. Give the value of white with --max-value, such as 4095 for 12-bit "
                "scans or 1 for masks, or rescale them"
            )
        return preparation

    def prepare(
        self, items: Iterable[RawImage]
    ) -> tuple[list[RawImage], Floats, list[SkippedImage]]:
        """The readable items, their stacked intensities, and the others."""
        kept, images, skipped = [], [], []
        for item in items:
            try:
                images.append(self._fit(self._intensities(item)))
                kept.append(item)
            except InputError as error:
                skipped.append(SkippedImage(item.id, str(error)))
        return kept, np.array(images, np.float32).reshape(-1, *self.shape), skipped

    def _readable(self, source: ImageSource) -> Iterator[NDArray[Any]]:
        for index in range(len(source)):
            with suppress(InputError):  # The job will name it.
                pixels = self._decoded(source.read(index)).pixels
                intensities(pixels)
                yield pixels

    def _commonest_shape(self, source: ImageSource) -> tuple[int, int, int]:
        shapes: Counter[Any] = Counter()
        first_problem = ""
        # An array's images share one cause of failure, which should not be told 70,000 times.
        for index in range(min(len(source), _PROBES) if source.is_array else len(source)):
            item = source.read(index)
            try:
                height, width, channels = self._intensities(item).shape
                shapes[height, width, channels if source.is_array else 0] += 1
            except InputError as error:
                first_problem = first_problem or f"{item.id}: {error}"
            if shapes.total() == _PROBES:
                break
        if not shapes:
            raise InputError(f"no image could be read; the first is {first_problem}")
        return shapes.most_common(1)[0][0]  # type: ignore[no-any-return]

    def _decoded(self, item: RawImage) -> Decoded:
        if isinstance(item.content, InputError):
            raise item.content
        if isinstance(item.content, np.ndarray):
            check_size(*item.content.shape[:2])
            return Decoded(item.content)
        return decode(item.content, self.shape[:2] if self.resize else (0, 0), self.max_value)

    def _intensities(self, item: RawImage) -> Floats:
        pixels, alpha = self._decoded(item)
        values = intensities(pixels, self.max_value)
        return values if alpha is None else self._over_background(values, intensities(alpha))

    def _over_background(self, values: Floats, opacity: Floats) -> Floats:
        return values * opacity + np.float32(self.background) * (1 - opacity)

    def _fit(self, values: Floats) -> Floats:
        height, width, channels = self.shape
        if values.shape[:2] != (height, width) and not self.resize:
            raise InputError(
                f"it is {values.shape[1]}x{values.shape[0]} and the others are {width}x{height}; "
                "--size resizes them all"
            )
        if values.shape[2] == 4 != channels:
            values = self._over_background(values[..., :3], values[..., 3:])
        if values.shape[2] != channels:
            # Summed in float64, so that a gray pixel keeps its exact value.
            values = values if channels == 3 else np.einsum("yxc,c->yx", values, _LUMA)[..., None]
        if values.shape[:2] != (height, width):
            planes = np.moveaxis(values, 2, 0)
            values = np.dstack([_resize(plane, width, height) for plane in planes])
        return values if values.shape[2] == channels else values.repeat(channels, axis=2)


def _resize(plane: Floats, width: int, height: int) -> Floats:
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
