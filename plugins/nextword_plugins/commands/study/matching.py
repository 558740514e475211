"""Finds the whole number, such as a width, that gives a model a wanted size."""

import math
from collections.abc import Callable, Iterator
from functools import cache

from nextword.errors import UserError

TOLERANCE = 0.05
ROUND = (8, 4, 2, 1)  # a multiple of the first of these is fastest, and heads are likeliest to divide it


def matched(size: Callable[[int], int], target: int, name: str, start: int) -> int:
    """`size` grows with its argument, and raises `UserError` for one that the model cannot take."""
    sizes = {start: size(start)}

    @cache
    def possible(value: int) -> bool:
        try:
            sizes[value] = size(value)
        except UserError:
            return False
        return True

    def error(value: int) -> float:
        return abs(sizes[value] / target - 1)

    # Sizes follow a power of the value closely, so the two nearest so far predict the next.
    guess, power = float(start), 1.5
    for _ in range(12):
        best, *others = sorted(sizes, key=lambda value: abs(math.log(max(sizes[value], 1) / target)))
        if others and sizes[others[0]] != sizes[best] and min(sizes.values()):
            power = max(0.1, math.log(sizes[others[0]] / sizes[best]) / math.log(others[0] / best))
        guess = best * min(4, max(0.25, (target / max(sizes[best], 1)) ** (1 / power)))
        known = set(sizes)
        if next(filter(possible, _near(guess)), best) in known:
            break
    for closeness in TOLERANCE / 2, TOLERANCE:
        for value in _near(guess):
            if possible(value) and error(value) <= closeness:
                return value
    best = min(sizes, key=error)
    raise UserError(
        f"no {name} brings it within {TOLERANCE:.0%} of {target:,} parameters. The nearest, {best}, gives "
        f"{sizes[best]:,}. Match by another setting, or another size."
    )


def _near(guess: float) -> Iterator[int]:
    for step in ROUND:
        below = int(guess // step) * step
        yield from sorted((value for value in (below, below + step) if value > 0), key=lambda x: abs(x - guess))
