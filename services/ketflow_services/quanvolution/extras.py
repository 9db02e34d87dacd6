"""Imports of packages that only an extra installs."""

from importlib import import_module
from typing import Any

from ketflow.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs the {extra} extra: in ketflow's folder, pip install '.[{extra}]'"
        ) from None
