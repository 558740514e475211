"""Any masked model of the `transformers` library, such as BERT, or an encoder without an output layer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import Batch, Lexicon, Prediction, Probe, Regularizer, State, TextData, UserError
from nextword.errors import require, require_package
from nextword.evaluation import Evaluation
from nextword.language_model import MaskedModel, Masking
from nextword.machine import float32
from nextword.task import Weights
from nextword.types import Record
from nextword_plugins.models.masked import objective
from nextword_plugins.models.masked.evaluation import MaskedLoss, PseudoLikelihood
from nextword_plugins.models.masked.pooling import pooled
from nextword_plugins.models.masked.pseudo_likelihood import Tokens, masked_states
from nextword_plugins.models.masked.reader import Markers, WholeReader
from nextword_plugins.models.pretrained import Pretrained
from nextword_plugins.models.pretrained_parts import EmbeddingAndHead
from nextword_plugins.tokenizers.masked import MaskedTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

NO_HEAD = "This model has no output layer for words, so it gives vectors, but no scores and no loss."


class EmbeddingAlone(Lexicon):
    """The lexicon of a model that predicts no words, such as one of sentence-transformers."""

    def __init__(self, original: "PreTrainedModel") -> None:
        super().__init__()
        self.table = original.get_input_embeddings  # the backbone holds it

    def embed(self, tokens: Tensor) -> Tensor:
        return self.table()(tokens)

    def log_probs(self, hidden: Tensor) -> Tensor:
        raise UserError(NO_HEAD)

    def word_vectors(self) -> Tensor:
        return self.table().weight


class PretrainedMasked(MaskedModel, Pretrained):
    """A masked model of the transformers library, such as BERT, as `nextword import` and hf:NAME make it.

    Its inventory has the `markers`, whether it has a `head`, and a sentence model's `pooling` and `normalize`.
    """

    backbone: WholeReader

    def __init__(self, masking: Masking = "word", mask_rate: float = 0.15, **kwargs: Any) -> None:
        """
        Args:
            masking: In scoring, hide a token with the rest of its word, or the token alone.
            mask_rate: The share of the tokens that fine-tuning predicts.
        """
        super().__init__(**kwargs)
        require(0 < mask_rate < 1, f"mask_rate must be between 0 and 1, not {mask_rate}.")
        require(not kwargs.get("stride"), "A masked model centres its window on each token, so leave out the stride.")
        require(not self.adapters, "Adapters need a model that predicts the next token, and not a masked one.")
        self.masking = masking
        self.mask_rate = mask_rate

    # Building

    @property
    def auto_class(self) -> str:  # type: ignore[override]
        return "AutoModelForMaskedLM" if self.inventory["head"] else "AutoModel"

    def begin(self, data: TextData) -> None:
        require(not self.source, f"To train from {self.source}, pass --init_from hf:{self.source}.")
        require_package("transformers", "huggingface")
        tokenizer = data.tokenizer
        markers = Markers([tokenizer.eos], [tokenizer.eos], tokenizer.unk or 0, tokenizer.eos)
        self.build(tokenizer, tiny_inventory(len(tokenizer), markers))

    def split_model(self, original: Any) -> None:
        self.__dict__["original"] = original
        has_head = self.inventory["head"]
        self.lexicon = EmbeddingAndHead(original) if has_head else EmbeddingAlone(original)
        self.lexicon.size = len(self.tokenizer)
        self.backbone = WholeReader(original.base_model, self.window, Markers(**self.inventory["markers"]))
        limit = self.inventory["window"]
        require(self.window <= limit, f"This model's window is at most {limit:,}, not {self.window:,}.")
        require(self.backbone.room > 0, f"A window of {self.window} has no room beside the model's markers.")
        self.width = self.lexicon.embed(torch.zeros(1, 1, dtype=torch.long)).size(2)

    def check_compatible(self, plugin: Regularizer | Probe) -> None:
        changes_inputs = isinstance(plugin, Regularizer) and type(plugin).prepare is not Regularizer.prepare
        require(not changes_inputs, f"{type(plugin).__name__} changes the inputs of a model that reads left to right.")
        super().check_compatible(plugin)

    def idle_options(self, command: str) -> dict[str, str]:
        if command == "fit":
            return {}
        return {"model.mask_rate": "it acts in training alone"}

    # Scores and vectors

    def masked_states(self, texts: Sequence[str], skipped: Sequence[int] | None = None) -> list[Tensor]:
        lines = self._tokens_of(texts)
        if skipped:
            lines = [line._replace(skipped=count) for line, count in zip(lines, skipped, strict=True)]
        return self._states_of(lines)

    def _states_of(self, lines: Sequence[Tokens]) -> list[Tensor]:
        require(self.inventory["head"], NO_HEAD)
        return masked_states(self.backbone, lines)

    def _tokens_of(self, texts: Sequence[str]) -> list[Tokens]:
        rows = [self.tokenizer.encode(text).tolist() for text in texts]
        if self.masking == "word" and isinstance(self.tokenizer, MaskedTokenizer):
            return list(map(Tokens, rows, self.tokenizer.continuations(texts)))
        return [Tokens(ids, [False] * len(ids)) for ids in rows]

    @torch.inference_mode()
    @float32()
    def vectors(
        self, lines: Sequence[list[list[int]]], layers: Sequence[int] | None, unit: str, pooling: str | None
    ) -> list[Tensor]:
        # For its last layer's lines under its own pooling, a sentence model gives the vectors that it was made for.
        own_pooling = self.inventory.get("pooling", "mean") if unit == "line" else "mean"
        pooling = pooling or own_pooling
        is_default = unit == "line" and pooling == own_pooling
        require(pooling != "cls" or self.backbone.markers.opening, "This model has no opening marker to pool at.")
        by_layer = pooled(self.backbone, lines, layers, unit, pooling)
        depth = getattr(self.backbone.model.config, "num_hidden_layers", -1)
        is_last = layers is not None and list(layers) in ([-1], [depth])
        if is_default and is_last and self.inventory.get("normalize"):
            return [F.normalize(by_layer[0])]
        return by_layer

    # Fine-tuning and testing

    def predict(self, batch: Batch, state: State, weights: Weights | None = None) -> Prediction:
        """Predict some of the batch's tokens. The prediction's batch has them as its only targets."""
        require(self.inventory["head"], NO_HEAD)
        reader = self.backbone
        markers = reader.markers
        length = batch.targets.size(1)
        require(length <= reader.room, f"--data.segment can be at most {reader.room} for this model, not {length}.")
        words = batch.mask & (batch.targets != self.tokenizer.eos)  # [B,T]
        if self.training:
            inputs, chosen = objective.corrupted(batch, words, self.mask_rate, markers.mask, len(self.tokenizer))
        else:
            inputs, chosen = objective.masked_by_position(batch, words, self.mask_rate, markers.mask)
        lengths = (words * torch.arange(1, length + 1, device=words.device)).amax(1)  # without a last line end
        ids, real = objective.between_markers(inputs, lengths, markers)
        hidden = self.using(weights, reader.last_layer, ids, real).narrow(1, len(markers.opening), length)  # [B,T,H]

        # The output layer sees only the N chosen tokens.
        targets = objective.narrowed(batch, chosen)
        nll, total = self.lexicon.losses(targets.real(hidden), targets.real(batch.targets))  # [N], and its sum
        total = total * batch.size / max(targets.size, 1)  # since the training step divides by the batch's size
        return Prediction(hidden, batch=targets, nll=targets.spread(nll), total=total, initial=None)

    def carry(self, state: State) -> State:
        return None

    def evaluation(self, split: str) -> Evaluation:
        if self.fitting:
            return MaskedLoss(self)
        return PseudoLikelihood(self, self.data, split, self._tokens_of, self._states_of)


def tiny_inventory(size: int, markers: Markers) -> Record:
    """Return the inventory of a tiny BERT with a vocabulary of this size, for checks."""
    from transformers import BertConfig

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(vocab_size=size, max_position_embeddings=1024, **sizes)
    return {"config": config.to_json_string(use_diff=False), "head": True, "markers": markers._asdict(), "window": 1024}
