"""SyntaxGym's predictions, such as [(5;%a%) - (5;%b%)] > 0 & (6;%a%) < (6;%b%). They are parsed, and never run."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from nextword.errors import require

TIE = 1e-4  # bits; a smaller difference is rounding, and neither side is greater
EQUAL = 1e-3  # what SyntaxGym takes for equal
DEEPEST = 50  # brackets
TOKEN = re.compile(r"\(\s*(\d+|\*)\s*;\s*%([^%]+)%\s*\)|\d+\.?\d*|\S")
Surprisals = Mapping[str, Mapping[str, float]]  # by condition and region
LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [  # from the loosest
    {"|": operator.or_},
    {"&": operator.and_},
    {"<": lambda a, b: a < b - TIE, ">": lambda a, b: a > b + TIE, "=": lambda a, b: abs(a - b) <= EQUAL},
    {"+": operator.add, "-": operator.sub},
]
OPERANDS = [bool, bool, float, float]


def holds(formula: str, surprisals: Surprisals) -> bool:
    reader = _Reader(formula, surprisals)
    value = reader.expression(0, 0)
    require(not reader.tokens, f"it cannot go on with {reader.peek()}")
    require(isinstance(value, bool), "it compares nothing")
    return bool(value)


class _Reader:
    """Works a formula out as it reads it, by recursive descent."""

    def __init__(self, formula: str, surprisals: Surprisals) -> None:
        self.tokens, self.surprisals = [*TOKEN.finditer(formula)][::-1], surprisals

    def peek(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def expression(self, level: int, depth: int) -> float | bool:
        if level == len(LEVELS):
            return self.term(depth)
        value = self.expression(level + 1, depth)
        while (sign := self.peek()) in LEVELS[level]:
            self.tokens.pop()
            other, kind = self.expression(level + 1, depth), OPERANDS[level]
            wanted = "a comparison" if kind is bool else "a number"
            require(type(value) is type(other) is kind, f"{sign} needs {wanted} on each side")
            value = LEVELS[level][sign](value, other)
        return value

    def term(self, depth: int) -> float | bool:
        require(self.tokens, "it ends too soon")
        require(depth < DEEPEST, f"it has brackets over {DEEPEST} deep")
        text, region, condition = self.tokens.pop().group(0, 1, 2)
        if condition:
            require(condition in self.surprisals, f"there is no condition {condition}")
            regions = self.surprisals[condition]
            require(region == "*" or region in regions, f"{condition} has no region {region}")
            return float(sum(regions.values()) if region == "*" else regions[region])
        if text in "[(":
            value, closing = self.expression(0, depth + 1), "]" if text == "[" else ")"
            require(self.peek() == closing, f"a {closing} is missing")
            self.tokens.pop()
            return value
        if text == "-":
            require(isinstance(value := self.term(depth + 1), float), "- needs a number")
            return -value
        require(text[0].isdecimal(), f"it cannot have {text} there")
        return float(text)
