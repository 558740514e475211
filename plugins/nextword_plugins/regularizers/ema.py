"""An exponential moving average of the weights, after Polyak & Juditsky (1992).

mean ← mean + max(1 − decay, 1 / n) · (weights − mean)        after the n-th optimizer step

At first that is the plain mean, so the untrained weights leave no trace.
"""

from nextword.errors import require_fraction
from nextword_plugins.regularizers.averaging import Averaging


class EMA(Averaging):
    """Validates and saves an exponential average of the weights, while training goes on with the raw ones."""

    def __init__(self, decay: float = 0.99) -> None:
        """
        Args:
            decay: The share of the mean that each step keeps. It reaches back about 1 / (1 − decay) steps.
        """
        super().__init__()
        require_fraction(decay=decay)
        self.decay = decay

    def share(self) -> float:
        return max(1 - self.decay, super().share())
