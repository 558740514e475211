"""Parity, as in Grazzi et al. (2025), "Unlocking State-Tracking in Linear RNNs Through Negative Eigenvalues".

    1? 0? 1? 1?        odd odd even odd

One bit of state is enough, if a symbol can flip it. Attention and a recurrence that only decays must count instead.
"""

import random
from itertools import accumulate

from nextword_plugins.tasks.puzzles.data import Drawn, Puzzle


class Parity(Puzzle):
    """Bits, after each of which the model must say whether the number of ones so far is odd or even."""

    def draw(self, rng: random.Random, length: int) -> Drawn:
        bits = rng.choices([0, 1], k=length)
        return [f"{bit}?" for bit in bits], ["odd" if ones % 2 else "even" for ones in accumulate(bits)]
