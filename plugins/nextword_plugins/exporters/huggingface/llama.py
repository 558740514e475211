"""Exports our `Llama` as the library's own class, which loads without nextword."""

from typing import Any

from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel, Qwen3Config

from nextword import LanguageModel
from nextword.diagnostics import warn
from nextword_plugins.architectures.llama import Llama
from nextword_plugins.architectures.parts import RMSNorm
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
    attention, feed_forward, *_ = task.backbone.layers
    layers = len(task.backbone.layers) // 2
    tied = task.lexicon.output is None
    qk_norm = isinstance(attention.key_norm, RMSNorm)
    config_class = Qwen3Config if qk_norm else LlamaConfig
    config = config_class(
        vocab_size=len(task.tokenizer),
        hidden_size=task.width,
        intermediate_size=feed_forward.contract.in_features,
        num_hidden_layers=layers,
        num_attention_heads=attention.heads,
        num_key_value_heads=attention.key_heads,
        head_dim=attention.head_width,
        max_position_embeddings=attention.window,
        rope_parameters={"rope_type": "default", "rope_theta": attention.theta},
        rms_norm_eps=task.backbone.norm.eps,
        tie_word_embeddings=tied,
        bos_token_id=task.tokenizer.bos,
        eos_token_id=task.tokenizer.eos,
    )
    config.rope_theta = attention.theta  # where transformers 4 looks for it
    hf_model = AutoModelForCausalLM.from_config(config)
    weights = task.state_dict()
    for name, names in layout(layers, tied, qk_norm).items():
        parameters = [hf_model.get_parameter(hf_name) for hf_name in names]
        values = weights[name].cpu().split([*map(len, parameters)])
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.copy_(value)
    return hf_model
