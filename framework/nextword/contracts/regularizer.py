"""The contract of anything that changes how a model is trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lightning.pytorch import Callback
from torch import Tensor

from nextword.contracts.backbone import Prediction
from nextword.data.batches import Batch
from nextword.errors import require

if TYPE_CHECKING:
    from nextword.data.text_data import TextData
    from nextword.language_model import LanguageModel


class Regularizer(Callback):
    """A Lightning callback with six more hooks, all optional.

    `check` and `build` are called before training. `Task.training_step` calls `perturb` and `prepare` before the model
    runs, and `penalty` after it.

    Modules and parameters among its attributes are trained with the model, and are saved for a resume. They are no
    part of the model that is tested, loaded or exported.
    """

    needs: tuple[str, ...] = ("lexicon",)
    """What the task's `offers` must include. "lexicon" is any `LanguageModel`, a translator too; () suits any task."""

    panels: tuple[str, ...] = ()
    """What the wandb workspace plots: names that it passes to `task.meter.note`, or "penalty/NAME"."""

    @classmethod
    def example(cls) -> Regularizer:
        """Return an instance that `nextword.testing` can try. Override this if the constructor needs arguments."""
        return cls()

    def check(self, task: LanguageModel) -> None:
        """Raise `UserError` if this regularizer does not apply to `task`. Called once the model is built.

        By default it refuses a model that is not trained by gradients. Call `super().check(task)` to keep that.
        """
        require(
            any(parameter.requires_grad for parameter in task.parameters()),
            f"{type(self).__name__} acts on gradient training, and {type(task).__name__} has none.",
        )

    def build(self, task: LanguageModel) -> None:
        """Create the modules whose sizes depend on the model, and load whatever only training needs."""

    def flops(self, task: LanguageModel, data: TextData, forward: float) -> float | None:
        """Return the FLOPs that it adds for each token, where the model's forward pass takes `forward`.

        By default, those of `prepare` and three times those of `penalty` are counted on one batch, before `build`.
        """
        return None

    def prepare(self, task: LanguageModel, batch: Batch) -> Batch:
        """Return the batch to train on. `task.carried` is the state that it will begin from.

        A narrower `mask` takes targets out of the loss. The model still reads all the inputs.
        """
        return batch

    def perturb(self, task: LanguageModel) -> dict[str, Tensor]:
        """Return tensors that replace some parameters while this batch is embedded and read.

        The keys are names from `task.named_parameters()`, as `task.embeddings()` and `task.recurrent_weights()` give
        them. The output layer always uses the stored weights.
        """
        return {}

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor | None:
        """Return a scalar to add to the mean loss per token. It is never part of a reported perplexity."""
        return None
