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
ALL_WORLDS = 2**64 - 1
TRUTH = {name: sum(1 << world for world in range(64) if world >> i & 1) for i, name in enumerate(VARIABLES)}


def worlds(formula: str) -> int:
    """Return the set of worlds in which a formula holds. Raise ValueError if it is ill-formed."""
    stack: list[list[object]] = [[]]  # what stands in each open bracket
    for word in formula.split():
        if word == "(":
            stack.append([])
        elif word != ")":
            stack[-1].append(TRUTH.get(word, word))
        else:
            match stack.pop() if len(stack) > 1 else None:
                case ["not", int(x)]:
                    stack[-1].append(ALL_WORLDS ^ x)
                case ["and" | "or" as operator, int(y)]:
                    stack[-1].append((operator, y))
                case [int(x), (operator, int(y))]:
                    stack[-1].append(x & y if operator == "and" else x | y)
                case _:
                    break
    else:
        match stack:
            case [[int(x)]]:
                return x
    raise ValueError(f"{formula} is not a formula.")


def relation(premise: str, hypothesis: str) -> str:
    """Return a pair's label: = equivalence, < and > entailment, ^ negation, | alternation, v cover, # independence."""
    a = worlds(premise)
    b = worlds(hypothesis)
    if a == b:
        return "="
    if a & b in (a, b):
        return "<" if a & b == a else ">"
    if a | b == ALL_WORLDS:
        return "v" if a & b else "^"
    return "#" if a & b else "|"


def operators(pair: tuple[str, str]) -> int:
    """Return a pair's bin: the larger of its formulas' counts of operators."""
    return min(MOST_OPERATORS, max(sum(word in OPERATORS for word in formula.split()) for formula in pair))


def draw_formula(rng: random.Random, variables: list[str], budget: int = MOST_OPERATORS) -> str:
    """Draw a formula at random. Each binary operator halves the `budget` of its operands."""
    if rng.random() < 4 / 9 and budget >= 2:
        left = draw_formula(rng, variables, budget // 2)
        right = draw_formula(rng, variables, budget // 2)
        operator = "and" if rng.random() < 0.5 else "or"
        formula = f"( {left} ( {operator} {right} ) )"
    else:
        formula = variables[int(rng.random() * len(variables))]
    return f"( not {formula} )" if rng.random() < 1 / 3 else formula


def generate(draws: int, seed: int = 0) -> Iterator[tuple[str, str, str]]:
    """Yield (label, premise, hypothesis) for each new pair in so many draws, except tautologies and contradictions."""
    rng = random.Random(seed)  # only its `random()` is promised to be the same in every Python
    seen = set()
    for _ in range(draws):
        variables = sorted(VARIABLES, key=lambda _: rng.random())[:4]
        pair = draw_formula(rng, variables), draw_formula(rng, variables)
        if pair not in seen and all(0 < worlds(formula) < ALL_WORLDS for formula in pair):
            seen.add(pair)
            yield relation(*pair), *pair
