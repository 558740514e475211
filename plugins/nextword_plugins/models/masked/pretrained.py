"""Any masked model of the `transformers` library, such as BERT, or an encoder without an output layer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import Lexicon, TextData, UserError
from nextword.errors import require, require_package
from nextword.language_model import Masking
from nextword.types import Record
from nextword_plugins.models.masked.pseudo_likelihood import Tokens
from nextword_plugins.models.masked.reader import Markers, WholeReader
from nextword_plugins.models.masked.task import MaskedTask
from nextword_plugins.models.pretrained import Pretrained
from nextword_plugins.models.pretrained_parts import EmbeddingAndHead

if TYPE_CHECKING:
    from transformers import PreTrainedModel

NO_HEAD = "This model has no output layer for words, so it gives vectors, but no scores and no loss."


class LibraryReader(WholeReader):
    """The layers of a `transformers` model."""

    def __init__(self, model: "PreTrainedModel", window: int, markers: Markers) -> None:
        super().__init__(window, markers)
        self.model = model

    def last_layer(self, ids: Tensor, real: Tensor | None = None) -> Tensor:
        return self.model(input_ids=ids, attention_mask=None if real is None else real.long())[0]

    def all_layers(self, ids: Tensor) -> Sequence[Tensor]:
        output = self.model(input_ids=ids, output_hidden_states=True)
        return [*output.hidden_states[:-1], output[0]]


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


class PretrainedMasked(MaskedTask, Pretrained):
    """A masked model of the transformers library, such as BERT, as `nextword import` and hf:NAME make it.

    Its inventory has the `markers`, whether it has a `head`, and a sentence model's `pooling` and `normalize`.
    """

    backbone: LibraryReader

    def __init__(self, masking: Masking = "word", mask_rate: float = 0.15, **kwargs: Any) -> None:
        """
        Args:
            masking: In scoring, hide a token with the rest of its word, or the token alone.
            mask_rate: The share of the tokens that fine-tuning predicts.
        """
        super().__init__(**kwargs)
        self.set_masking(masking, mask_rate)
        require(not kwargs.get("stride"), "A masked model centres its window on each token, so leave out the stride.")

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
        self.backbone = LibraryReader(original.base_model, self.window, Markers(**self.inventory["markers"]))
        limit = self.inventory["window"]
        require(self.window <= limit, f"This model's window is at most {limit:,}, not {self.window:,}.")
        require(self.backbone.room > 0, f"A window of {self.window} has no room beside the model's markers.")
        self.width = self.lexicon.embed(torch.zeros(1, 1, dtype=torch.long)).size(2)

    # Scores and vectors

    def states_of(self, lines: Sequence[Tokens]) -> list[Tensor]:
        require(self.inventory["head"], NO_HEAD)
        return super().states_of(lines)

    def vectors(
        self, lines: Sequence[list[list[int]]], layers: Sequence[int] | None, unit: str, pooling: str | None
    ) -> list[Tensor]:
        # For its last layer's lines under its own pooling, a sentence model gives the vectors that it was made for.
        own_pooling = self.inventory.get("pooling", "mean") if unit == "line" else "mean"
        pooling = pooling or own_pooling
        is_default = unit == "line" and pooling == own_pooling
        require(pooling != "cls" or self.backbone.markers.opening, "This model has no opening marker to pool at.")
        by_layer = super().vectors(lines, layers, unit, pooling)
        depth = getattr(self.backbone.model.config, "num_hidden_layers", -1)
        is_last = layers is not None and list(layers) in ([-1], [depth])
        if is_default and is_last and self.inventory.get("normalize"):
            return [F.normalize(by_layer[0])]
        return by_layer


def tiny_inventory(size: int, markers: Markers) -> Record:
    """Return the inventory of a tiny BERT with a vocabulary of this size, for checks."""
    from transformers import BertConfig

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(vocab_size=size, max_position_embeddings=1024, **sizes)
    return {"config": config.to_json_string(use_diff=False), "head": True, "markers": markers._asdict(), "window": 1024}
