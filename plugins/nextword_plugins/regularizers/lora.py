"""Hu et al. (2022), "LoRA: Low-Rank Adaptation of Large Language Models". The `peft` library does the work.

An adapted layer computes Wx + (alpha / rank) BAx. W is frozen, and B starts at zero.
"""

import copy
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from nextword import LanguageModel, Regularizer, UserError
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.regularizers.cosreg import CosReg

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel


class LoRA(Regularizer):
    """Freezes a pretrained model, and trains a low-rank change to some of its matrices (Hu et al., 2022)."""

    needs = ()
    example_model = "Pretrained"

    def __init__(
        self, rank: int = 8, alpha: float = 8.0, dropout: float = 0.0, targets: list[str] | None = None
    ) -> None:
        """
        Args:
            rank: The rank of each change.
            alpha: The change is multiplied by alpha / rank.
            dropout: The rate of dropout on an adapter's input.
            targets: The names of the layers to adapt, such as [q_proj, v_proj], or [all-linear]. By default peft's
                choice for the model's family.
        """
        require_positive(rank=rank, alpha=alpha)
        require_fraction(dropout=dropout)
        require(targets != [], "LoRA's targets must name a layer.")
        self.rank = rank
        self.alpha = alpha
        self.dropout = dropout
        self.targets = targets

    def check(self, task: LanguageModel) -> None:
        require(
            getattr(task, "adapted", None),
            f"LoRA adapts a pretrained model, as with --init_from hf:NAME, and {type(task).__name__} is none.",
        )
        require(
            not any(isinstance(other, CosReg) for other in task.regularizers),
            "CosReg moves the word vectors, and LoRA freezes them. Leave one of them out of --model.regularizers.",
        )

    def adapt(self, original: "PreTrainedModel") -> "PeftModel":
        """Add the adapters to a model in place, and freeze the rest. `Pretrained` calls this as it is built."""
        from peft import LoraConfig, get_peft_model

        targets = "all-linear" if self.targets == ["all-linear"] else self.targets
        config = LoraConfig(r=self.rank, lora_alpha=self.alpha, lora_dropout=self.dropout, target_modules=targets)
        tables = original.get_input_embeddings(), original.get_output_embeddings()
        names = [f".{name}" for name, _ in original.named_modules()]
        for target in targets if isinstance(targets, list) else ():  # peft is content if one of them matches
            found = any(name.endswith(f".{target}") for name in names)
            require(found, f"LoRA's targets name {target}, and this model has no such layer.")
        try:
            with warnings.catch_warnings(action="ignore"):  # that it has noticed GPT-2's transposed weights
                adapted = get_peft_model(original, config)
        except ValueError as error:
            raise UserError(
                f"LoRA needs other targets for this model, such as [all-linear]: {str(error).splitlines()[0]}"
            ) from error
        require(
            tables == (original.get_input_embeddings(), original.get_output_embeddings()),
            "LoRA's targets cannot include the embedding or the output layer.",
        )
        return adapted


def with_adapters(weights: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a checkpoint's weights for an adapted model. If it has no adapters, the model keeps its `own`."""
    if any(".lora_" in name for name in weights):
        return dict(weights)
    new_names = {plain_name(name): name for name in own}
    renamed = {new_names.get(name, name): weight for name, weight in weights.items()}
    return renamed | {name: weight for name, weight in own.items() if ".lora_" in name}


def plain_name(name: str) -> str:
    """Return the name that a weight of an adapted model has without the adapters."""
    return name.replace(".base_layer.", ".")


def merged(adapted: "PeftModel") -> "PreTrainedModel":
    """Return a plain model with the adapters added to its weights. It shares those that they do not change."""
    from peft.tuners.lora import LoraLayer

    changed = {layer.get_base_layer().weight for layer in adapted.modules() if isinstance(layer, LoraLayer)}
    require(
        all(weight.element_size() >= 4 for weight in changed),
        "a merge in bfloat16 would round away much of what LoRA has learnt. Add --model.dtype float32.",
    )
    shared = {id(weight): weight for weight in adapted.parameters() if weight not in changed}
    return copy.deepcopy(adapted, shared).merge_and_unload()
