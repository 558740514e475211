"""Imports a folder of the `peft` library, such as a LoRA adapter, by merging it into its base model."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor, nn

from nextword.errors import require, require_package
from nextword.privacy import HIDDEN
from nextword_plugins.hub import ADAPTER_CONFIG, Source
from nextword_plugins.importers import hf_check

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel


def base_of(adapter: Source) -> Source:
    """Return the model that an adapter changes."""
    with adapter.explained():
        settings = json.loads(adapter.file(ADAPTER_CONFIG).read_bytes())
        name = settings.get("base_model_name_or_path") or ""
    if name.startswith(HIDDEN) and adapter.folder:  # an export keeps only a folder's name, so look beside it
        name = str(adapter.folder.with_name(Path(name).name))
    is_local = name.startswith((".", "/", "~")) or Path(name).is_dir()
    require(
        name and (not is_local or Path(name).expanduser().is_dir()),
        f"{adapter.name} is a peft adapter whose base model {name} is not there. "
        f"Set base_model_name_or_path in its {ADAPTER_CONFIG}.",
    )
    revision = None if is_local else settings.get("revision")
    base = Source(f"{name}@{revision}" if revision else name)
    require(
        not base.is_adapter,
        f"{adapter.name} is a peft adapter whose base {name} holds an adapter too. Keep a base in a folder of its own.",
    )
    return base


def merge(adapter: Source, base: "PreTrainedModel", tokens: Tensor) -> tuple["PreTrainedModel", Tensor]:
    """Return the merged model, and the log-probabilities that peft gives for `tokens` before the merge."""
    require_package("peft", "huggingface")
    with adapter.explained("is a peft adapter that cannot be merged"):
        model = _adapted(adapter, base)
        expected = hf_check.log_probs(base.eval(), tokens)
        if _is_changed(base.get_input_embeddings()) or _is_changed(base.get_output_embeddings()):
            _untie(base)
        return model.merge_and_unload().eval(), expected


def _is_changed(module: nn.Module) -> bool:
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    return isinstance(module, BaseTunerLayer | AuxiliaryTrainingWrapper)


def _adapted(adapter: Source, base: "PreTrainedModel") -> "PeftModel":
    """Add the adapter to `base` in place, and return peft's model around it."""
    from peft import PeftConfig, PeftModel

    folder = str(adapter.file(ADAPTER_CONFIG).parent)
    require(
        adapter.has("adapter_model.safetensors") or adapter.has("adapter_model.bin"),
        f"{adapter.name} is a peft adapter without its adapter_model.safetensors.",
    )
    config = PeftConfig.from_pretrained(folder)
    require(
        config.task_type in (None, "CAUSAL_LM"),
        f"{adapter.name} is a peft adapter for {config.task_type}, and not for a language model.",
    )
    require(
        not (
            config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", None)
        ),
        f"{adapter.name} is a peft adapter of a kind that cannot be merged into its base model.",
    )
    if getattr(config, "init_lora_weights", True) not in (True, False, "gaussian"):
        base.float()  # PiSSA and its like compute their start from the base's weights
    model = PeftModel(base, config)
    for module in filter(_is_changed, base.modules()):
        module.float()  # a merge in 16 bits would round much of the change away
    with warnings.catch_warnings(action="ignore"):  # about the weights that do not fit, which are refused below
        loaded = model.load_adapter(folder, "default", torch_device="cpu")
    misfits = [*loaded.missing_keys, *loaded.unexpected_keys]
    require(not misfits, f"{adapter.name} is a peft adapter that does not fit its base, as in {''.join(misfits[:1])}.")
    return model


def _untie(model: "PreTrainedModel") -> None:
    """Give the output layer weights of its own, since a merge changes it and the embedding differently."""
    embedding = set(model.get_input_embeddings().parameters())
    for module in model.get_output_embeddings().modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight in embedding:
                setattr(module, name, nn.Parameter(weight.detach().clone()))
    model.config.tie_word_embeddings = False
    model.config.get_text_config().tie_word_embeddings = False
