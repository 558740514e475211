"""Imports the kernels that Numba compiles. Where it is missing or unusable, their callers use the reference code."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

log = logging.getLogger("nextword.plugins")


@cache
def compiled(module: str) -> Any:
    try:
        return import_module(f"nextword_plugins.kernels.{module}")
    except (ImportError, RuntimeError) as error:
        log.warning(f"This model runs on its slower reference code, because Numba cannot be used ({error}).")
        return None
