"""The values that an arm tunes, and the points to try next where the best lies at their edge."""

import itertools
import math
from collections.abc import Sequence

from nextword.types import Config


def points(grid: Config) -> list[Config]:
    """Return every combination of the values to try."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def neighbours(point: Config, grid: Config, limit: int) -> list[tuple[str, Config | None]]:
    """Return the points one step from this one, each with the setting that differs. Only numbers have steps.

    The grid may be extended by `limit` values at each end. A step beyond that is given as None.
    """
    found: list[tuple[str, Config | None]] = []
    for name, values in grid.items():
        if len(values) < 2 or not all(type(value) in (int, float) and math.isfinite(value) for value in values):
            continue
        below = _continued(sorted(values, reverse=True), limit + 1)
        above = _continued(sorted(values), limit + 1)
        line = [*reversed(below), *sorted(values), *above]
        beyond_limit = below[limit:] + above[limit:]
        index = line.index(point[name])
        for value in line[max(0, index - 1) : index] + line[index + 1 : index + 2]:
            found.append((name, None if value in beyond_limit else point | {name: value}))
    return found


def _continued(values: Sequence[float], count: int) -> list[float]:
    """Return up to `count` more values of a sorted list, by its last ratio, or its last difference if it is even.

    They stay whole numbers if all are, and do not fall below 0 unless the list does.
    """
    steps = [after - before for before, after in itertools.pairwise(values)]
    is_even = len(steps) > 1 and all(math.isclose(step, steps[0]) for step in steps)
    before, last = values[-2:]
    more: list[float] = []
    for distance in range(1, count + 1):
        if is_even or min(before, last) <= 0:
            value = last + distance * (last - before)
        else:
            value = last * (last / before) ** distance
        value = round(value) if all(type(one) is int for one in values) else float(f"{round(value, 15):.3g}")
        if value < 0 <= min(values):
            break
        if value not in (*values, *more):
            more.append(value)
    return more
