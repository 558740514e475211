"""Imports a `LlamaForCausalLM` into our own `Llama`, whose layers can then be read, changed and mixed with others."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from nextword import Imported
from nextword.errors import require
from nextword_plugins.importers.hf import HF
from nextword_plugins.importers.llama_layout import layout

if TYPE_CHECKING:
    from transformers import PreTrainedModel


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

    def converted(self, original: "PreTrainedModel", imported: Imported) -> Imported:
        hf_config = original.config
        require(
            hf_config.model_type == "llama",
            f"This is a {hf_config.model_type} model, not a Llama. Import it as hf:NAME.",
        )
        plain = hf_config.rope_parameters["rope_type"] == "default" and hf_config.hidden_act == "silu"
        require(
            plain and not (hf_config.attention_bias or hf_config.mlp_bias),
            "This Llama has scaled positions, biases or another activation, which ours lacks. Import it as hf:NAME.",
        )
        tied = original.lm_head.weight is original.model.embed_tokens.weight
        backbone = {
            "layers": hf_config.num_hidden_layers,
            "heads": hf_config.num_attention_heads,
            "key_heads": hf_config.num_key_value_heads,
            "head_width": hf_config.head_dim,
            "inner": hf_config.intermediate_size,
            "window": hf_config.max_position_embeddings,
            "theta": float(hf_config.rope_parameters["rope_theta"]),
            "eps": hf_config.rms_norm_eps,
        }
        training = imported.config["model"]["init_args"]
        settings = {
            "regularizers": training["regularizers"],
            "optimizer": training["optimizer"],
            "width": hf_config.hidden_size,
            "backbone": {"class_path": "Llama", "init_args": backbone},
            "lexicon": {"class_path": "Softmax", "init_args": {"tied": tied, "bias": False}},
        }
        hf_weights = original.state_dict()
        weights = {
            our_name: torch.cat([hf_weights[name] for name in names]) if len(names) > 1 else hf_weights[names[0]]
            for our_name, names in layout(hf_config.num_hidden_layers, tied).items()
        }
        config = imported.config | {"model": {"class_path": "LanguageModel", "init_args": settings}}
        return replace(imported, config=config, state_dict=weights, inventory={}, checked=False)
