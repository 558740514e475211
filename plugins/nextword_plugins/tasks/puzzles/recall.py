"""Multi-query associative recall, from Arora et al. (2024), "Zoology".

    k3 v7 k1 v2 _ k1? _ k3?        v2 v7

Attention looks a key up. A recurrent model must have stored every pair, in a state that does not grow.
"""

import random
from typing import Any

from nextword.errors import require, require_positive
from nextword_plugins.tasks.puzzles.data import Drawn, Puzzle


class Recall(Puzzle):
    """Keys with their values, and then each key again, for which the model must give the value (Arora et al., 2024)."""

    def __init__(self, pairs: int = 4, symbols: int = 32, **kwargs: Any) -> None:
        """
        Args:
            pairs: The key-value pairs in a training puzzle. A longer puzzle has proportionally more.
            symbols: How many keys there are, and how many values.
        """
        super().__init__(**kwargs)
        require_positive(pairs=pairs)
        self.pairs = pairs
        self.symbols = symbols
        most_keys = pairs * max([1, *self.longer])
        require(self.length >= 3 * pairs, f"{pairs} pairs and their questions need a --data.length of {3 * pairs}.")
        require(
            symbols >= most_keys,
            f"The longest puzzle has {most_keys} different keys. Raise --data.symbols to at least that.",
        )

    def draw(self, rng: random.Random, length: int) -> Drawn:
        count = self.pairs * length // self.length
        keys = [f"k{n}" for n in rng.sample(range(self.symbols), count)]
        values = [f"v{n}" for n in rng.sample(range(self.symbols), count)]
        asked = [*range(count), *[None] * (length - 3 * count)]  # None is a blank
        rng.shuffle(asked)
        opening = [symbol for pair in zip(keys, values, strict=True) for symbol in pair]
        questions = ["_" if n is None else f"{keys[n]}?" for n in asked]
        return opening + questions, [values[n] for n in asked if n is not None]
