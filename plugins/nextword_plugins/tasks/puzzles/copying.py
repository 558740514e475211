"""Selective copying, from Gu & Dao (2024), "Mamba: Linear-Time Sequence Modeling with Selective State Spaces".

    _ s4 _ _ s1 _ =? =?        s4 s1

The gaps differ each time, so a model must choose what to keep by its content, and not by its place.
"""

import random
from typing import Any

from nextword.errors import require, require_positive
from nextword_plugins.tasks.puzzles.data import Drawn, Puzzle


class Copy(Puzzle):
    """A few symbols among blanks, which the model must repeat in order at the end (Gu & Dao, 2024)."""

    def __init__(self, items: int = 4, symbols: int = 16, **kwargs: Any) -> None:
        """
        Args:
            items: The symbols to copy. A longer puzzle has only more blanks.
            symbols: How many different symbols there are.
        """
        super().__init__(**kwargs)
        require_positive(items=items, symbols=symbols)
        require(self.length >= 2 * items, f"{items} items and their questions need a --data.length of {2 * items}.")
        self.items = items
        self.symbols = symbols

    def draw(self, rng: random.Random, length: int) -> Drawn:
        positions = rng.sample(range(length - self.items), self.items)
        shown = [f"s{rng.randrange(self.symbols)}" if n in positions else "_" for n in range(length - self.items)]
        return shown + ["=?"] * self.items, [symbol for symbol in shown if symbol != "_"]
