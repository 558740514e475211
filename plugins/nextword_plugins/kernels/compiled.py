"""Imports the kernels that Numba compiles. Where it is missing or unusable, their callers use the reference code."""

from functools import cache
from importlib import import_module
from typing import Any

from nextword.diagnostics import warn


@cache
def compiled(module: str) -> Any:
    """Return this module of `kernels`, or warn and return None if Numba cannot be used."""
    try:
        return import_module(f"nextword_plugins.kernels.{module}")
    except (ImportError, RuntimeError) as error:
        warn(f"This model runs on its slower reference code, because Numba cannot be used ({error}).")
        return None
