"""Exports our `Llama` as the library's own class, which loads without nextword."""

from typing import Any

from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel, Qwen3Config

from nextword import LanguageModel
from nextword.diagnostics import warn
from nextword_plugins.architectures.llama import Llama
from nextword_plugins.architectures.parts import RMSNorm
from nextword_plugins.exporters.huggingface.vocabulary import end_id
from nextword_plugins.importers.llama_layout import layout
from nextword_plugins.lexicons.softmax import Softmax


def is_plain(task: Any) -> bool:
    """Return whether the task fits the library's Llama. If it is a Llama that does not, warn of the reason."""
    if type(task) is not LanguageModel or type(task.backbone) is not Llama:
        return False
    if type(task.lexicon) is not Softmax or "bias" in task.lexicon.state_dict():
        requirement = "--model.lexicon Softmax --model.lexicon.bias false"
    elif task.width % task.backbone.layers[0].heads:
        requirement = "heads that divide its width"
    else:
        return True
    warn(f"This folder will need nextword. To export as a plain LlamaForCausalLM, train a Llama with {requirement}.")
    return False


def network(task: Any) -> PreTrainedModel:
    """Return the library's model with the task's weights. With QK-norm, the library calls it Qwen3."""
    config_class = Qwen3Config if has_qk_norm(task.backbone) else LlamaConfig
    config = config_class(**settings(task, task.backbone))
    config.rope_theta = task.backbone.layers[0].theta  # where transformers 4 looks for it
    hf_model = AutoModelForCausalLM.from_config(config)
    copy_weights(task.state_dict(), hf_model)
    return hf_model


def has_qk_norm(backbone: Llama) -> bool:
    return isinstance(backbone.layers[0].key_norm, RMSNorm)


def settings(task: Any, backbone: Llama) -> dict[str, Any]:
    """Return the arguments of the library's config."""
    attention, feed_forward, *_ = backbone.layers
    return {
        "vocab_size": len(task.tokenizer),
        "hidden_size": task.width,
        "intermediate_size": feed_forward.contract.in_features,
        "num_hidden_layers": len(backbone.layers) // 2,
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.key_heads,
        "head_dim": attention.head_width,
        "max_position_embeddings": attention.window,
        "rope_parameters": {"rope_type": "default", "rope_theta": attention.theta},
        "rms_norm_eps": backbone.norm.eps,
        "tie_word_embeddings": task.lexicon.output is None,
        "bos_token_id": task.tokenizer.bos,
        "eos_token_id": end_id(task.tokenizer),
    }


def copy_weights(weights: dict[str, Tensor], hf_model: PreTrainedModel) -> None:
    """Copy the `state_dict` of a language model whose backbone is a `Llama` into the library's model."""
    config = hf_model.config
    qk_norm = "backbone.layers.0.key_norm.weight" in weights
    for name, names in layout(config.num_hidden_layers, config.tie_word_embeddings, qk_norm).items():
        parameters = [hf_model.get_parameter(hf_name) for hf_name in names]
        values = weights[name].cpu().split([*map(len, parameters)])
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.copy_(value)
