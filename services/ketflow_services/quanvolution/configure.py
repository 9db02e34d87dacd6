"""Turns settings into a filter bank, a source of images and their preparation."""

import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from ketflow.errors import InputError
from ketflow.quanvolution.bank import FilterBank
from ketflow.quanvolution.bank_choice import choose_bank
from ketflow.quanvolution.spec import BankSpec
from ketflow_services.quanvolution.image_files import MAX_PIXELS
from ketflow_services.quanvolution.images import ImageSource, open_source
from ketflow_services.quanvolution.preparation import Preparation
from ketflow_services.settings import Settings

# Where a setting's name is not the spec's.
_SETTING_NAMES = {"n_filters": "filters", "n_qubits": "filter_qubits", "n_gates": "gates"}


def spec_from(settings: Settings, base: BankSpec | None = None) -> BankSpec:
    """`base`, or the default spec, changed by whatever the user set."""
    chosen = asdict(base or BankSpec())
    for name in chosen:
        if (setting := _SETTING_NAMES.get(name, name)) in settings.given:
            chosen[name] = getattr(settings, setting)
    chosen["levels"] = chosen["levels"] or None
    if isinstance(chosen["padding"], str) and chosen["padding"].isdecimal():
        chosen["padding"] = int(chosen["padding"])
    if isinstance(text := chosen["coupling_map"], str):
        chosen["coupling_map"] = [_pair(edge, "-", "0-1,1-2,2-3") for edge in text.split(",")]
    return BankSpec(**chosen)


def open_bank(settings: Settings) -> FilterBank:
    saved = FilterBank.load(settings.bank) if settings.bank else None
    circuits = []
    if settings.circuit:
        from ketflow.circuits.qasm import read_qasm

        circuits = [(path, read_qasm(path)) for path in settings.circuit]
    return choose_bank(
        spec_from(settings, saved.spec if saved else None),
        saved,
        circuits,
        every_pixel=settings.every_pixel,
        infer_kernel_size="kernel_size" not in settings.given,
    )


def open_images(
    path: Path, settings: Settings, spec: BankSpec, outputs: Collection[Path] = ()
) -> tuple[ImageSource, Preparation]:
    size = None
    if settings.size is not None:
        text = settings.size.lower().strip()
        width, height = _pair(f"{text}x{text}" if text.isdecimal() else text, "x", "28 or 64x48")
        if not 0 < width * height <= MAX_PIXELS:
            raise InputError(f"--size must give from 1 to {MAX_PIXELS:,} pixels")
        size = height, width
    source = open_source(path, settings.images_key, settings.labels_key, settings.channels, outputs)
    return source, Preparation.for_source(
        source, size, settings.color, spec.max_value, settings.background, spec.levels
    )


def _pair(text: str, separator: str, example: str) -> tuple[int, int]:
    if not (match := re.fullmatch(rf"\s*(\d{{1,9}})\s*{separator}\s*(\d{{1,9}})\s*", text)):
        raise InputError(f"cannot read {text!r}; write it like {example}")
    return int(match[1]), int(match[2])
