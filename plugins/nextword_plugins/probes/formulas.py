"""SyntaxGym's predictions, such as [(5;%a%) - (5;%b%)] > 0 & (6;%a%) < (6;%b%). They are parsed, and never run."""

import operator
import re
from collections.abc import Callable, Mapping

from nextword.errors import require

TIE = 1e-4  # bits; a smaller difference is rounding, and neither side is greater
EQUAL = 1e-3  # what SyntaxGym takes for equal
MAX_DEPTH = 50  # brackets
TOKEN = re.compile(r"\(\s*(\d+|\*)\s*;\s*%([^%]+)%\s*\)|\d+\.?\d*|\S")
Surprisals = Mapping[str, Mapping[str, float]]  # by condition and region
LEVELS: list[dict[str, Callable[..., float]]] = [  # the operators by precedence, the lowest first
    {"|": operator.or_},
    {"&": operator.and_},
    {"<": lambda a, b: a < b - TIE, ">": lambda a, b: a > b + TIE, "=": lambda a, b: abs(a - b) <= EQUAL},
    {"+": operator.add, "-": operator.sub},
]
OPERANDS = [bool, bool, float, float]  # the type that each level's operators take


def holds(formula: str, surprisals: Surprisals) -> bool:
    """Return whether the surprisals satisfy a formula. One that is ill-formed raises a UserError."""
    parser = _Parser(formula, surprisals)
    value = parser.expression(0, 0)
    require(not parser.tokens, f"{parser.peek()} is unexpected after the end")
    require(isinstance(value, bool), "it compares nothing")
    return bool(value)


class _Parser:
    """Evaluates a formula while it parses it, by recursive descent."""

    def __init__(self, formula: str, surprisals: Surprisals) -> None:
        self.tokens = list(TOKEN.finditer(formula))[::-1]  # a stack, with the next token on top
        self.surprisals = surprisals

    def peek(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def expression(self, level: int, depth: int) -> float | bool:
        """Evaluate the operators of this level of precedence and above. `depth` counts the open brackets."""
        if level == len(LEVELS):
            return self.term(depth)
        value = self.expression(level + 1, depth)
        while (sign := self.peek()) in LEVELS[level]:
            self.tokens.pop()
            right = self.expression(level + 1, depth)
            kind = OPERANDS[level]
            operand_name = "a comparison" if kind is bool else "a number"
            require(type(value) is type(right) is kind, f"{sign} needs {operand_name} on each side")
            value = LEVELS[level][sign](value, right)
        return value

    def term(self, depth: int) -> float | bool:
        """Evaluate a region's surprisal, an expression in brackets, a negation or a number."""
        require(self.tokens, "it ends too soon")
        require(depth < MAX_DEPTH, f"it has brackets over {MAX_DEPTH} deep")
        text, region, condition = self.tokens.pop().group(0, 1, 2)
        if condition:
            require(condition in self.surprisals, f"there is no condition {condition}")
            regions = self.surprisals[condition]
            require(region == "*" or region in regions, f"{condition} has no region {region}")
            return float(sum(regions.values()) if region == "*" else regions[region])
        if text in "[(":
            value = self.expression(0, depth + 1)
            closing = "]" if text == "[" else ")"
            require(self.peek() == closing, f"a {closing} is missing")
            self.tokens.pop()
            return value
        if text == "-":
            value = self.term(depth + 1)
            require(isinstance(value, float), "- needs a number")
            return -value
        require(text[0].isdecimal(), f"{text} is unexpected there")
        return float(text)
