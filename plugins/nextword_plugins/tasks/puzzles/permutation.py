"""Composing permutations, from Merrill et al. (2024), "The Illusion of State in State-Space Models".

    ab? bc? ab?        bac bca cba

Each symbol swaps two places. The order of the swaps matters, so counting them cannot give the answer. From five items
on, a model whose steps can all be computed at once is believed to need more layers for a longer puzzle.
"""

import random
from string import ascii_lowercase
from typing import Any

from nextword.errors import require
from nextword_plugins.tasks.puzzles.data import Drawn, Puzzle


class Permutation(Puzzle):
    """Swaps of a few items, after each of which the model must give their order (Merrill et al., 2024)."""

    def __init__(self, items: int = 5, **kwargs: Any) -> None:
        """
        Args:
            items: How many items are swapped. Five have 120 orders.
        """
        super().__init__(**kwargs)
        require(2 < items < 8, f"items must be from 3 to 7, not {items}: each of their orders is an answer.")
        self.items = items

    def draw(self, rng: random.Random, length: int) -> Drawn:
        order = list(ascii_lowercase[: self.items])
        swaps = []
        answers = []
        pairs = [(i, j) for j in range(self.items) for i in range(j)]
        for i, j in rng.choices(pairs, k=length):
            order[i], order[j] = order[j], order[i]
            swaps.append(f"{ascii_lowercase[i]}{ascii_lowercase[j]}?")
            answers.append("".join(order))
        return swaps, answers
