"""Variable-length BPTT, from Merity et al. (2018), "Regularizing and Optimizing LSTM Language Models".

With fixed segments the same tokens begin one in every epoch, and never get a gradient through their context.
Here the lengths are drawn once and shuffled in each epoch, so that all epochs have equally many steps.
"""

import numpy as np
from lightning.pytorch import Trainer
from torch.optim import Optimizer

from nextword import Batch, Regularizer, Task
from nextword.errors import require


class VariableBPTT(Regularizer):
    """Varies the segment length, and scales each step's learning rate with it (Merity et al., 2018)."""

    needs = ("text",)

    def __init__(self, spread: float = 5.0, halved: float = 0.05, minimum: int = 5) -> None:
        """
        Args:
            spread: The standard deviation of a length around --data.segment.
            halved: The share of segments whose mean length is half of that.
            minimum: The shortest length.
        """
        require(spread >= 0 and minimum >= 1, "spread must be at least 0, and minimum at least 1.")
        self.spread = spread
        self.halved = halved
        self.minimum = minimum
        self.lengths: list[int] = []  # of the batches since the last update

    def setup(self, trainer: Trainer, task: Task, stage: str) -> None:
        require(
            task.data.context == "stream", "VariableBPTT moves the cuts in a stream, so it needs --data.context stream."
        )
        task.data.cut = self.cut

    def cut(self, length: int, segment: int, epoch: int) -> list[int]:
        """Return random segment lengths that add up to `length`, in this epoch's order."""
        generator = np.random.default_rng(0)
        lengths = []
        while length:
            mean = segment / 2 if generator.random() < self.halved else segment
            drawn = max(self.minimum, int(generator.normal(mean, self.spread)))
            lengths.append(drawn if length - drawn >= self.minimum else length)
            length -= lengths[-1]
        return np.random.default_rng(epoch).permutation(lengths).tolist()

    def on_train_batch_start(self, trainer: Trainer, task: Task, batch: Batch, index: int) -> None:
        self.lengths.append(batch.inputs.size(1))

    def on_before_optimizer_step(self, trainer: Trainer, task: Task, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:  # the schedule sets the rate afresh before each batch
            group["lr"] *= sum(self.lengths) / len(self.lengths) / task.data.segment
        self.lengths = []
