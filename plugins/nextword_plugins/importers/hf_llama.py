"""Imports a `LlamaForCausalLM` into our own `Llama`, whose layers can then be read, changed and mixed with others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nextword import Imported
from nextword.errors import require
from nextword_plugins.importers.hf import HF
from nextword_plugins.importers.llama_layout import layout


class HFLlama(HF):
    """A Llama of the Hugging Face hub, such as SmolLM2, as our own Llama backbone: hfllama:NAME."""

    default = False

    @classmethod
    def example(cls, folder: Path) -> str:
        from transformers import AutoConfig, LlamaConfig, LlamaForCausalLM

        size = AutoConfig.from_pretrained(super().example(folder)).vocab_size
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
        LlamaForCausalLM(LlamaConfig(vocab_size=size, num_hidden_layers=2, **sizes)).save_pretrained(folder)
        return str(folder)

    def converted(self, original: Any, imported: Imported) -> Imported:
        stated = original.config
        require(
            stated.model_type == "llama", f"This is a {stated.model_type} model and no Llama. Import it as hf:NAME."
        )
        plain = stated.rope_parameters["rope_type"] == "default" and stated.hidden_act == "silu"
        require(
            plain and not (stated.attention_bias or stated.mlp_bias),
            "This Llama has scaled positions, biases or another activation, which ours lacks. Import it as hf:NAME.",
        )
        tied = original.lm_head.weight is original.model.embed_tokens.weight
        backbone = {
            "layers": stated.num_hidden_layers,
            "heads": stated.num_attention_heads,
            "key_heads": stated.num_key_value_heads,
            "head_width": stated.head_dim,
            "inner": stated.intermediate_size,
            "window": stated.max_position_embeddings,
            "theta": float(stated.rope_parameters["rope_theta"]),
            "eps": stated.rms_norm_eps,
        }
        settings = {name: imported.config["model"]["init_args"][name] for name in ("regularizers", "optimizer")} | {
            "width": stated.hidden_size,
            "backbone": {"class_path": "Llama", "init_args": backbone},
            "lexicon": {"class_path": "Softmax", "init_args": {"tied": tied, "bias": False}},
        }
        theirs = original.state_dict()
        weights = {
            ours: torch.cat([theirs[name] for name in names])
            for ours, names in layout(stated.num_hidden_layers, tied).items()
        }
        config = imported.config | {"model": {"class_path": "LanguageModel", "init_args": settings}}
        return replace(imported, config=config, state_dict=weights, inventory={})
