"""Devlin et al. (2019), "BERT", trained from the start on the user's text, with the layers of our `Llama`.

The mask is one more input vector, and no token of the vocabulary. So the model has the same vocabulary as a causal
one that is trained on the same text, and can never predict the mask.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from nextword import Backbone, Output, State, TextData, UserError
from nextword.language_model import Masking
from nextword_plugins.architectures.llama import Llama
from nextword_plugins.architectures.self_attention import SelfAttention
from nextword_plugins.models.masked.reader import Markers, WholeReader
from nextword_plugins.models.masked.task import MaskedTask


class LlamaReader(WholeReader):
    """A `Llama` whose attention sees the whole row. Its `forward` is still the Llama's own, from left to right."""

    def __init__(self, inner: Llama, embed: Callable[[Tensor], Tensor], window: int, markers: Markers) -> None:
        super().__init__(window, markers)
        self.inner = inner
        self.embed = embed
        self.mask_vector = nn.Parameter(0.05 * torch.randn(len(inner.norm.weight)))

    def layer_outputs(self, ids: Tensor, visible: Tensor | None) -> list[Tensor]:
        """Return the input of each block and the last output, all [B,T,D]. `visible` is [B,1,T,T] or [B,1,1,T]."""
        inner = self.inner
        is_mask = ids == self.markers.mask  # [B,T]
        x = torch.where(is_mask[..., None], self.mask_vector, self.embed(ids.masked_fill(is_mask, 0)))
        x = inner.input_dropout(x)
        outputs = []
        for norm, layer in zip(inner.norms, inner.layers, strict=True):
            if isinstance(layer, SelfAttention):
                outputs.append(x)
                x = x + inner.dropout(layer.within(norm(x), visible))
            else:
                x = x + inner.dropout(layer(norm(x)).hidden)
        return [*outputs, inner.output_dropout(inner.norm(x))]

    def last_layer(self, ids: Tensor, real: Tensor | None = None) -> Tensor:
        return self.layer_outputs(ids, None if real is None else real[:, None, None])[-1]

    def all_layers(self, ids: Tensor) -> Sequence[Tensor]:
        return self.layer_outputs(ids, None)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        return self.inner(x, state)

    def carry(self, state: Any) -> State:
        return self.inner.carry(state)

    def collecting(self) -> Any:
        return self.inner.collecting()


class MaskedLM(MaskedTask):
    """A Transformer that reads in both directions, and learns to fill in masked tokens (Devlin et al., 2019).

    Its inventory has the `segment` that it was trained with, which is the most tokens that it reads together.
    """

    backbone: LlamaReader

    def __init__(
        self,
        backbone: Callable[[int], Backbone] = Llama,
        masking: Masking = "word",
        mask_rate: float = 0.15,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The layers, which are a Llama's.
            masking: In scoring, hide a token with the rest of its word, or the token alone.
            mask_rate: The share of the tokens that training predicts.
        """
        super().__init__(backbone, **kwargs)
        self.set_masking(masking, mask_rate)

    @classmethod
    def example(cls) -> Self:
        return cls(width=16)

    def begin(self, data: TextData) -> None:
        self.build(data.tokenizer, {"segment": data.segment})

    def build_modules(self) -> None:
        super().build_modules()
        inner: Backbone = self.backbone
        if not isinstance(inner, Llama):
            raise UserError(f"{type(self).__name__} needs --model.backbone Llama, and not {type(inner).__name__}.")
        tokenizer = self.tokenizer
        markers = Markers([tokenizer.bos], [tokenizer.eos], mask=len(tokenizer), padding=tokenizer.eos)
        segment = self.inventory.get("segment", inner.layers[0].window)
        for attention in inner.layers[::2]:  # from left to right, too, it has learned no longer distances
            attention.window = min(attention.window, segment + 1)
        self.backbone = LlamaReader(inner, self.lexicon.embed, segment + len(markers.around([])), markers)

    def idle_options(self, command: str) -> dict[str, str]:
        idle = super().idle_options(command)
        if self.masking != "causal":
            idle["model.backbone.window"] = "a masked model sees the whole of its --data.segment"
        return idle
