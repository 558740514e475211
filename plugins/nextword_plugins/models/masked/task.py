"""What every masked model here shares: how it is trained, scored and tested. A subclass builds the network."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from nextword import Batch, Prediction, Probe, Regularizer, State, TextData, Tokenizer
from nextword.data.base import Data
from nextword.data.tokenizers import UNSPACED
from nextword.errors import require
from nextword.evaluation import Evaluation
from nextword.language_model import MaskedModel, Masking
from nextword.machine import float32
from nextword.task import Weights
from nextword.types import Config
from nextword_plugins.models.masked import objective
from nextword_plugins.models.masked.evaluation import MaskedLoss, PseudoLikelihood
from nextword_plugins.models.masked.pooling import pooled
from nextword_plugins.models.masked.pseudo_likelihood import Tokens, masked_states
from nextword_plugins.models.masked.reader import WholeReader
from nextword_plugins.tokenizers.masked import MaskedTokenizer


class MaskedTask(MaskedModel):
    """A masked model whose backbone is a `WholeReader`."""

    backbone: WholeReader
    reads_causally = False  # whether it can also be read from left to right

    def set_masking(self, masking: Masking, mask_rate: float) -> None:
        require(0 < mask_rate < 1, f"mask_rate must be between 0 and 1, not {mask_rate}.")
        self.masking = masking
        self.mask_rate = mask_rate

    @property
    def masking(self) -> Masking:
        return self._masking

    @masking.setter
    def masking(self, masking: Masking) -> None:
        is_causal = masking == "causal"
        require(self.reads_causally or not is_causal, "This model cannot read causally: its masking is word or token.")
        require(is_causal or not self.adapters, "Adapters need a model that predicts the next token, not a masked one.")
        self._masking = masking
        self.offers = ("lexicon", "text") if is_causal else ("lexicon",)

    def check_compatible(self, plugin: Regularizer | Probe) -> None:
        changes_inputs = getattr(plugin, "changes_inputs", False)  # `words_of` refuses those that do not say so
        require(
            not changes_inputs, f"{type(plugin).__name__} changes the inputs, which a masked model makes for itself."
        )
        super().check_compatible(plugin)

    def choose_data_options(self, data: Data) -> Config:
        if isinstance(data, TextData):
            data.end_documents = False  # a row has its own closing marker
        return super().choose_data_options(data)

    def idle_options(self, command: str) -> dict[str, str]:
        if command == "fit":
            return {}
        return {"model.mask_rate": "it acts in training alone"}

    # Scores and vectors

    def masked_states(self, texts: Sequence[str], skipped: Sequence[int] | None = None) -> list[Tensor]:
        lines = self.tokens_of(texts)
        if skipped:
            lines = [line._replace(skipped=count) for line, count in zip(lines, skipped, strict=True)]
        return self.states_of(lines)

    def states_of(self, lines: Sequence[Tokens]) -> list[Tensor]:
        return masked_states(self.backbone, lines)

    def tokens_of(self, texts: Sequence[str]) -> list[Tokens]:
        rows = [self.tokenizer.encode(text).tolist() for text in texts]
        if self.masking == "token":
            return [Tokens(ids, [False] * len(ids)) for ids in rows]
        if isinstance(self.tokenizer, MaskedTokenizer):
            return list(map(Tokens, rows, self.tokenizer.continuations(texts)))
        return [Tokens(ids, continuations(self.tokenizer, text)) for ids, text in zip(rows, texts, strict=True)]

    @torch.inference_mode()
    @float32()
    def vectors(
        self, lines: Sequence[list[list[int]]], layers: Sequence[int] | None, unit: str, pooling: str | None
    ) -> list[Tensor]:
        return pooled(self.backbone, lines, layers, unit, pooling or "mean")

    # Training and testing

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self._unprepared = replace(batch, mask=batch.mask.clone())

    def words_of(self, batch: Batch) -> Tensor:
        """Return which tokens [B,T] are text, and no line ends. A regularizer may have narrowed the batch's mask."""
        if self.training and self.fitting:
            unchanged = batch.inputs is self._unprepared.inputs
            require(unchanged, "A regularizer changes the batch's inputs, which a masked model makes for itself.")
            batch = self._unprepared
        return batch.mask & (batch.targets != self.tokenizer.eos)

    def corrupted(self, batch: Batch, words: Tensor) -> tuple[Tensor, Tensor]:
        """Choose some of the `words` [B,T] to be predicted. Return the inputs [B,T], and the choice [B,T]."""
        mask = self.backbone.markers.mask
        if self.training:
            return objective.corrupted(batch, words, self.mask_rate, mask, len(self.tokenizer))
        return objective.masked_by_position(batch, words, self.mask_rate, mask)

    def rows(self, batch: Batch, inputs: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `inputs` [B,T] between their markers, and which of those ids are no padding."""
        reader = self.backbone
        length = inputs.size(1)
        require(length <= reader.room, f"--data.segment can be at most {reader.room} for this model, not {length}.")
        lengths = (words * torch.arange(1, length + 1, device=words.device)).amax(1)  # without a last line end
        return objective.between_markers(inputs, lengths, reader.markers)

    def predict(self, batch: Batch, state: State, weights: Weights | None = None) -> Prediction:
        """Predict some of the batch's tokens. The prediction's batch has them as its only targets."""
        words = self.words_of(batch)  # [B,T]
        inputs, chosen = self.corrupted(batch, words)
        hidden = self.using(weights, self.backbone.last_layer, *self.rows(batch, inputs, words))
        return self.scored(hidden, replace(batch, mask=batch.mask & chosen))

    def scored(self, hidden: Tensor, batch: Batch) -> Prediction:
        """Score the targets that count, from the states of the rows with their markers."""
        first = len(self.backbone.markers.opening) - self.backbone.shift
        hidden = hidden.narrow(1, first, batch.targets.size(1))  # [B,T,H]
        nll, total = self.lexicon.losses(batch.real(hidden), batch.real(batch.targets))  # [N], and its sum
        return Prediction(hidden, batch=batch, nll=batch.spread(nll), total=total, initial=None)

    def carry(self, state: State) -> State:
        return None

    def evaluation(self, split: str) -> Evaluation:
        if self.fitting:
            return MaskedLoss(self)
        return PseudoLikelihood(self, self.data, split, self.tokens_of, self.states_of)


def continuations(tokenizer: Tokenizer, text: str) -> list[bool]:
    """Return for each token whether it continues a word.

    A word is a run of letters and digits, or any other character, together with the space before it.
    """

    def is_letter(character: str) -> bool:
        return unicodedata.category(character)[0] in "LMN" and not UNSPACED.match(character)

    found = []
    for (start_before, end_before), (start, _) in pairwise([(0, 0), *tokenizer.offsets(text)]):
        splits_character = start < end_before
        follows_its_space = text[start_before:end_before] == " " and not text[start].isspace()
        within_run = start > 0 and is_letter(text[start - 1]) and is_letter(text[start])
        found.append(splits_character or follows_its_space or within_run)
    return found
