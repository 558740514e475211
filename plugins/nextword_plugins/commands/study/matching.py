"""Finds the whole number, such as a width, that gives a model a wanted size."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from nextword.errors import UserError

TOLERANCE = 0.05
MULTIPLES = (8, 4, 2, 1)  # a multiple of the first of these is fastest, and heads are likeliest to divide it
MAX_GUESSES = 12
REFUSALS = UserError, AssertionError, ValueError  # how plugins and torch's modules refuse a setting


def matched(size: Callable[[int], int], target: int, name: str, start: int) -> int:
    """Return a value of the setting `name` whose size is within TOLERANCE of `target`.

    `size` must grow with its argument, and raise one of REFUSALS for one that the model cannot take.
    """
    sizes = {start: size(start)}

    @cache
    def is_possible(value: int) -> bool:
        with suppress(*REFUSALS):
            sizes[value] = sizes.get(value) or size(value)
        return value in sizes

    def error(value: int) -> float:
        return abs(sizes[value] / target - 1)

    # Sizes follow a power of the value closely, so the two nearest so far predict the next.
    power = 1.5
    for _ in range(MAX_GUESSES):
        best, *others = sorted(sizes, key=lambda value: abs(math.log(max(sizes[value], 1) / target)))
        if others and sizes[others[0]] != sizes[best] and min(sizes.values()):
            power = max(0.1, math.log(sizes[others[0]] / sizes[best]) / math.log(others[0] / best))
        factor = (target / max(sizes[best], 1)) ** (1 / power)
        guess = best * min(4, max(0.25, factor))
        already_tried = set(sizes)
        if next(filter(is_possible, _round_values_near(guess)), best) in already_tried:
            break
    for tolerance in TOLERANCE / 2, TOLERANCE:
        for value in _round_values_near(guess):
            if is_possible(value) and error(value) <= tolerance:
                return value
    best = min(sizes, key=error)
    raise UserError(
        f"no {name} brings it within {TOLERANCE:.0%} of {target:,} parameters. The nearest, {best}, gives "
        f"{sizes[best]:,}. Match by another setting, or another size."
    )


def _round_values_near(guess: float) -> Iterator[int]:
    """Yield the multiples on either side of `guess`: the roundest first, and of those the nearer."""
    for step in MULTIPLES:
        below = int(guess // step) * step
        neighbours = [value for value in (below, below + step) if value > 0]
        yield from sorted(neighbours, key=lambda value: abs(value - guess))
