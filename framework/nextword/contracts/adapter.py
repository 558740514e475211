"""The contract of a method that improves a trained model while it is being tested."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from torch import Tensor, nn

from nextword.contracts.backbone import Prediction
from nextword.types import Record

if TYPE_CHECKING:
    from nextword.data.text_data import TextData
    from nextword.language_model import LanguageModel


class Adapter(ABC):
    """Changes the probabilities that `validate` and `test` score. It may use a target only after scoring it."""

    changes_weights = False
    """Whether `adapt` changes the model's weights."""

    @classmethod
    def example(cls, task: LanguageModel) -> Self:
        """Return an instance that `nextword.testing` can try on `task` with a text of about twenty tokens."""
        return cls()

    def calibrate(self, task: LanguageModel, data: TextData, valid_nll: Callable[[], Tensor]) -> Record:
        """Fit settings on validation data, and return them to be stored with the results.

        `valid_nll()` gives the loss of each validation token under the model and the adapters before this one.
        """
        return {}

    def other_models(self) -> list[nn.Module]:
        """Return the models that it predicts with besides the task. Their parameters count in a test's record."""
        return []

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:  # noqa: B027
        """Get ready for a pass over `split`, or raise `UserError` if the method does not apply."""

    @abstractmethod
    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        """Return the losses [B,T] that replace `output.nll`."""

    def end(self, task: LanguageModel) -> None:  # noqa: B027
        """Restore the model to what it was before the pass."""
