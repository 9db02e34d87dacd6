"""A contact sheet: a row for each image, with its feature maps beside it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ketflow.arrays import Floats
from ketflow.saved.container import atomic_write

SHEET_IMAGES = 10

_MAX_MAPS = 32
_TILE, _GAP, _CAPTION = 96, 6, 16


def write_sheet(path: Path, ids: list[str], images: Floats, maps: Floats) -> None:
    """Each filter's maps are stretched over one range, so they can be compared down a column."""
    maps = maps[:, :_MAX_MAPS]
    low = maps.min(axis=(0, 2, 3), keepdims=True)
    maps = (maps - low) / np.maximum(maps.max(axis=(0, 2, 3), keepdims=True) - low, 1e-6)
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    size = (_GAP + width * (1 + maps.shape[1]), _CAPTION + _GAP + height * len(ids))
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for column, title in enumerate(["image", *(f"map {i}" for i in range(maps.shape[1]))]):
        draw.text((_GAP + column * width, _GAP), title, "black")
    for row, (id, image) in enumerate(zip(ids, images, strict=True)):
        top = _CAPTION + _GAP + row * height
        shown = image if image.shape[2] == 3 else image.mean(axis=2)
        for column, values in enumerate([shown, *maps[row]]):
            sheet.paste(_tile(values), (_GAP + column * width, top))
        draw.text((_GAP, top + _TILE + 2), " ".join(id.split()), "black")
    with atomic_write(path) as file:
        sheet.save(file, "PNG")


def _tile(values: Floats) -> Image.Image:
    image = Image.fromarray(np.rint(values * 255).astype(np.uint8))
    scale = _TILE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)
