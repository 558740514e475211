"""The option that names one layer, or several to average."""

import re

from nextword.errors import require


def layer_numbers(value: int | str | list[int] | None, option: str) -> list[int] | None:
    """Return the layers that a value such as 3, "1,12" or [1, -1] names."""
    if value is None:
        return None
    names = str(value).strip("[] ").split(",")
    is_valid = all(re.fullmatch(r"\s*-?[0-9]{1,4}\s*", name) for name in names)
    require(is_valid, f"{option} takes a layer's number, or several with commas between them, and not {value}.")
    return list(map(int, names))
