"""The warm-up, stable, decay schedule of Hu et al. (2024), "MiniCPM", with the linear end of Hägele et al. (2024)."""

from nextword.errors import require
from nextword.schedules import Annealing


class WSD(Annealing):
    """Warms up, holds the rate, and lowers it in a straight line at the end (Hu et al., 2024)."""

    def __init__(
        self, warmup: int | str = 0, steps: int | None = None, floor: float = 0.0, cooldown: float = 0.2
    ) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero, or "up to N" to fit a short run too.
            steps: The last step. By default it follows from --tokens or the trainer's max_epochs, or else max_steps.
            floor: The share of the rate that is left at the end.
            cooldown: The share of the steps over which the rate falls.
        """
        super().__init__(warmup, steps, floor)
        require(0 < cooldown <= 1, f"cooldown must be above 0 and at most 1, not {cooldown}.")
        self.cooldown = cooldown

    def shape(self, done: float) -> float:
        return min(1, (1 - done) / self.cooldown)
