"""After Ross et al. (2011), "A Reduction of Imitation Learning and Structured Prediction to No-Regret Online Learning".

Text has no expert who could label any prefix, so the label of a rolled-out prefix is the gold token at that
position. A round's data is then just another input for each position of the corpus. Each epoch is one
round: the current model rolls out every batch, and each row trains on a round drawn from all so far.
"""

from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed

from nextword import Batch, LanguageModel, Regularizer, TextData
from nextword.decoding import Sampler, roll_in
from nextword.errors import require, require_positive


class DAgger(Regularizer):
    """Trains on the gold text together with all the model's own roll-outs so far (Ross et al., 2011)."""

    changes_inputs = True

    def __init__(self, decay: float = 0.9, rounds: int = 10, greedy: bool = False) -> None:
        """
        Args:
            decay: Round i (from 0) follows the gold text with probability decay^i at each token.
            rounds: How many of the latest roll-outs to keep. Each takes 4 bytes per training token.
            greedy: Roll out the likeliest token, not a sample.
        """
        require(0 <= decay <= 1, f"decay is a probability, and cannot be {decay}.")
        require_positive(rounds=rounds)
        self.decay = decay
        self.rounds = rounds
        self.sampler = Sampler(temperature=0 if greedy else 1)
        self.rollouts: dict[int, Tensor] = {}  # by round: the input at each position [N], or -1
        self._device = torch.device("cpu")
        self._forward = 0.0  # the FLOPs of a forward pass, for each token

    def flops(self, task: LanguageModel, data: TextData, forward: float) -> float:
        """Return those of a roll-out, which the first epoch lacks. `on_train_start` takes that epoch's back."""
        self._forward = forward
        return forward

    def on_train_start(self, trainer: Trainer, task: LanguageModel) -> None:
        steps = task.schedule.span(trainer) * trainer.accumulate_grad_batches
        if task.meter.flops_per_token and steps > 0:
            task.meter.flops_per_token -= self._forward * min(1, trainer.num_training_batches / steps)

    def prepare(self, task: LanguageModel, batch: Batch) -> Batch:
        epoch = task.current_epoch
        self._device = batch.inputs.device
        if epoch == 0:
            return batch
        if epoch not in self.rollouts:
            self._synchronize()
            self.rollouts = {i: inputs for i, inputs in self.rollouts.items() if i > epoch - self.rounds}
            self.rollouts[epoch] = torch.full((len(task.data.split("train")),), -1, dtype=torch.int32)
        use_prediction = torch.rand(batch.inputs.shape, device=self._device) >= self.decay**epoch
        rolled = roll_in(task, batch, use_prediction, self.sampler)
        positions = batch.positions.cpu()
        self.rollouts[epoch][batch.real(batch.positions).cpu()] = batch.real(rolled).int().cpu()

        # Each row trains on one round, drawn from the gold text and the stored roll-outs.
        rounds = torch.stack([batch.inputs.cpu(), *(inputs[positions] for inputs in self.rollouts.values())])  # [R,B,T]
        rows = torch.arange(len(positions))
        drawn = rounds[torch.randint(len(rounds), rows.shape), rows].to(self._device)
        return replace(batch, inputs=drawn.where(drawn >= 0, batch.inputs))  # gold where a round has no roll-out

    def _synchronize(self) -> None:
        """Merge the latest roll-out across processes, each of which has rolled out only its rows."""
        if distributed.is_available() and distributed.is_initialized() and self.rollouts:
            latest = self.rollouts[max(self.rollouts)]
            shared = latest.to(self._device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            latest.copy_(shared)

    def state_dict(self) -> dict[str, Any]:
        self._synchronize()
        return {"rollouts": self.rollouts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rollouts = {i: inputs.cpu() for i, inputs in state["rollouts"].items()}
