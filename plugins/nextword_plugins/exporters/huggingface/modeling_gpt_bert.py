"""A GPT-BERT (Charpentier & Samuel, 2024) trained with nextword: a Llama with an output bias, read in either way."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.modeling_outputs import MaskedLMOutput


class GPTBERTConfig(LlamaConfig):
    model_type = "nextword-gpt-bert"


class GPTBERTForCausalLM(LlamaForCausalLM):
    config_class = GPTBERTConfig

    def __init__(self, config: GPTBERTConfig) -> None:
        super().__init__(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()


class GPTBERTForMaskedLM(GPTBERTForCausalLM):
    """The model predicts a token from the position before it, so its logits are moved on by one."""

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, labels: Tensor | None = None, **_: Any
    ) -> MaskedLMOutput:
        rows, length = input_ids.shape
        bias = torch.zeros(rows, 1, length, length, dtype=self.dtype, device=input_ids.device)
        if attention_mask is not None:
            bias = bias.masked_fill(attention_mask[:, None, None] == 0, torch.finfo(self.dtype).min)
        hidden = self.model(input_ids=input_ids, attention_mask=bias, use_cache=False).last_hidden_state
        logits = self.lm_head(torch.cat([hidden[:, :1], hidden[:, :-1]], 1))
        loss = None if labels is None else nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return MaskedLMOutput(loss=loss, logits=logits)
