"""The logical inference of Bowman et al. (2015), "Tree-Structured Composition in Neural Networks without
Tree-Structured Architectures".

A formula is a variable, `( not x )`, `( x ( and y ) )` or `( x ( or y ) )`. A pair's label is the relation between the
sets of worlds in which its two formulas hold.
"""

import random
from collections.abc import Iterator

VARIABLES = "abcdef"
OPERATORS = ("and", "or", "not")
RELATIONS = {*"=<>^|v#"}
WORDS = {*VARIABLES, *OPERATORS, "(", ")"}
MOST_OPERATORS = 12  # the last bin also holds all longer pairs
# A set of worlds is a 64-bit number. In world w, variable i is true if bit i of w is set.
EVERYWHERE = 2**64 - 1
TRUTH = {name: sum(1 << world for world in range(64) if world >> i & 1) for i, name in enumerate(VARIABLES)}


def worlds(formula: str) -> int:
    """Where a formula holds. It raises ValueError for one that is ill-formed."""
    groups: list[list] = [[]]  # what stands in each open bracket
    for word in formula.split():
        if word == "(":
            groups.append([])
        elif word != ")":
            groups[-1].append(TRUTH.get(word, word))
        else:
            match groups.pop() if groups[1:] else None:
                case ["not", int(x)]:
                    groups[-1].append(EVERYWHERE ^ x)
                case ["and" | "or" as operator, int(y)]:
                    groups[-1].append((operator, y))
                case [int(x), (operator, int(y))]:
                    groups[-1].append(x & y if operator == "and" else x | y)
                case _:
                    break
    else:
        match groups:
            case [[int(x)]]:
                return x
    raise ValueError(f"{formula} is not a formula.")


def relation(premise: str, hypothesis: str) -> str:
    a, b = worlds(premise), worlds(hypothesis)
    if a & b in (a, b):
        return "=" if a == b else "<" if a & b == a else ">"
    if a | b == EVERYWHERE:
        return "v" if a & b else "^"
    return "#" if a & b else "|"


def operators(pair: tuple[str, str]) -> int:
    """A pair's bin: the larger count of operators."""
    return min(MOST_OPERATORS, max(sum(word in OPERATORS for word in formula.split()) for formula in pair))


def draw_formula(draw: random.Random, variables: list[str], budget: int = MOST_OPERATORS) -> str:
    if draw.random() < 4 / 9 and budget >= 2:
        left, right = (draw_formula(draw, variables, budget // 2) for _ in range(2))
        formula = f"( {left} ( {'and' if draw.random() < 0.5 else 'or'} {right} ) )"
    else:
        formula = variables[int(draw.random() * len(variables))]
    return f"( not {formula} )" if draw.random() < 1 / 3 else formula


def generate(draws: int, seed: int = 0) -> Iterator[tuple[str, str, str]]:
    """(label, premise, hypothesis) for each new pair among so many draws, but for tautologies and contradictions."""
    draw, seen = random.Random(seed), set()  # only `random()` is promised to be the same in every Python
    for _ in range(draws):
        variables = sorted(VARIABLES, key=lambda _: draw.random())[:4]
        pair = draw_formula(draw, variables), draw_formula(draw, variables)
        if pair not in seen and all(0 < worlds(formula) < EVERYWHERE for formula in pair):
            seen.add(pair)
            yield relation(*pair), *pair
