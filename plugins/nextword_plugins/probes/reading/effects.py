"""The difference between two conditions at one word, and a table of such effects that was published."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import Role, key, number
from nextword.data.records import Table
from nextword.errors import UserError, require

READERS = "readers"
SYNONYMS = {
    "offset": "offset, roi | position, word",
    "mean": "mean, effect, estimate",
    "low": "low, lower, ci low, ci lower",
    "high": "high, upper, ci high, ci upper",
    "contrast": "contrast, construction, coef | condition",
}


class Effect(NamedTuple):
    """The mean difference over items, with its 95% interval."""

    contrast: str
    source: str  # a model, or READERS
    unit: str  # "bits" or "ms"
    offset: int  # words after the critical one
    mean: float
    low: float | None
    high: float | None
    items: int | None = None


def read_effects(path: Path, contrasts: Collection[str], after: int, encoding: str | None) -> list[Effect]:
    """Read the readers' effects in milliseconds, for these contrasts and up to `after` words after the critical one."""
    required = ("offset", "mean", "contrast") if len(contrasts) > 1 else ("offset", "mean")
    roles = [
        Role(name, "--probe.effects", None, names, optional=name not in required) for name, names in SYNONYMS.items()
    ]
    try:
        rows = list(Table(path, roles, encoding))
    except UserError as error:
        raise UserError(
            f"{path} needs the columns offset and mean, and may have low, high and contrast. {error}"
        ) from None
    effects: dict[tuple[str, float], Effect] = {}
    for line, (*cells, label) in rows:
        offset, mean, low, high = map(number, cells)
        if offset is None or offset % 1 or mean is None:
            raise UserError(
                f"{path}, line {line}: expected a whole number of words and a mean, not {cells[0]} and {cells[1]}."
            )
        contrast = _matching(label, contrasts) if len(contrasts) > 1 else next(iter(contrasts))
        if contrast and 0 <= offset <= after:
            require(
                (contrast, offset) not in effects,
                f"{path}, line {line}: {contrast} has a second effect at word {offset:g}.",
            )
            effects[contrast, offset] = Effect(contrast, READERS, "ms", int(offset), mean, low, high)
    missing = [contrast for contrast in contrasts if (contrast, 0) not in effects]
    require(
        not missing,
        f"{path} has no effect at offset 0, the critical word, for {', '.join(missing)}. Label its rows so.",
    )
    return sorted(effects.values(), key=lambda effect: effect.offset)


def _matching(label: str, contrasts: Collection[str]) -> str | None:
    """Return the contrast of this name, or else the only one that shares a part with it, as NPS_AMB with GPE_NPS."""

    def parts(name: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", name.casefold()))

    equal = [contrast for contrast in contrasts if key(contrast) == key(label)]
    shared_by_all = set.intersection(*map(parts, contrasts))
    matches = equal or [contrast for contrast in contrasts if parts(contrast) & parts(label) - shared_by_all]
    return matches[0] if len(matches) == 1 else None
