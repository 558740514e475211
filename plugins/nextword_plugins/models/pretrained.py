"""Any causal model of the `transformers` library, as a task."""

import json
import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch import Tensor

from nextword import Adapter, Batch, LanguageModel, Regularizer, Schedule, TextData, Tokenizer
from nextword.config.trust import is_trusted
from nextword.errors import require, require_package, require_positive
from nextword.task import Groups, OptimizerFactory
from nextword.types import Config, Record
from nextword_plugins.kernels.pretrained import speed_up
from nextword_plugins.models.pretrained_parts import EmbeddingWithIds, Reader
from nextword_plugins.regularizers.lora import LoRA, merged, with_adapters
from nextword_plugins.weight_types import copy_and_release

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PretrainedConfig, PreTrainedModel

# What the families call the most tokens that they read.
LIMITS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


class Pretrained(LanguageModel):
    """A model of the transformers library, as `nextword import` and hf:NAME make it."""

    auto_class = "AutoModelForCausalLM"  # the class of transformers that builds it

    adapted: "PeftModel | None" = None
    """With `LoRA`, peft's model around the one that the backbone and the lexicon are made of."""

    def __init__(
        self,
        source: str | None = None,
        revision: str | None = None,
        window: int = 1024,
        stride: int | None = None,
        dtype: Literal["float32", "bfloat16"] = "float32",
        regularizers: list[Regularizer] | None = None,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        schedule: Schedule | None = None,
        adapters: list[Adapter] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """
        Args:
            source: The model's hub name or folder. Without one it is a tiny random GPT-2, for checks.
            revision: The hub's commit, for the record.
            window: The most tokens that it sees. At import, the model's own limit.
            stride: How far a full window moves on. By default half of it; less is slower, and gives more context.
            dtype: The weights' type. bfloat16 halves the memory, and can move a log-probability by tenths.
                The weights that `fit` trains are kept in float32.
            regularizers: What shapes fine-tuning besides the loss.
            optimizer: The optimizer for fine-tuning.
            schedule: How its learning rate changes.
            adapters: Methods that `validate` and `test` apply, in order.
            groups: A rate and a decay by role.
        """
        super().__init__(
            Reader,  # type: ignore[arg-type]
            regularizers=regularizers,
            optimizer=optimizer,
            schedule=schedule,
            adapters=adapters,
            groups=groups,
        )
        require_positive(stride=stride)
        self.source = source
        self.revision = revision
        self.window = window
        self.stride = stride or window // 2
        require(0 < self.stride < window, f"A window of {window} needs a stride from 1 to {window - 1}.")
        self.weights_type = getattr(torch, dtype)

    @classmethod
    def around(cls, original: Any, tokenizer: Tokenizer, inventory: Record) -> Self:
        """Return the task for a `transformers` model that is already in memory."""
        task = cls()
        task.tokenizer = tokenizer
        task.inventory = inventory
        task.split_model(original)
        return task

    @property
    def original(self) -> "PreTrainedModel":
        """The plain `transformers` model. With `LoRA`, each call makes a copy in which the adapters are merged."""
        return merged(self.adapted) if self.adapted else self.__dict__["original"]

    def begin(self, data: TextData) -> None:
        require(not self.source, f"To train from {self.source}, pass --init_from hf:{self.source}.")
        require_package("transformers", "huggingface")
        self.build(data.tokenizer)

    def build_modules(self) -> None:
        require_package("transformers", "huggingface")
        original = (
            self._uninitialized(json.loads(self.inventory["config"])) if self.inventory else tiny(len(self.tokenizer))
        )
        limit = longest_input(original.config) or self.window
        require(self.window <= limit, f"This model's window is at most {limit:,}, not {self.window:,}.")
        speed_up(original)
        for regularizer in self.regularizers:
            if isinstance(regularizer, LoRA):
                require_package("peft", "huggingface")
                self.__dict__["adapted"] = regularizer.adapt(original)
        self.split_model(original)

    def _uninitialized(self, settings: Config) -> Any:
        """Build the model that a stored config describes, without initialising its weights."""
        import transformers
        from transformers import CONFIG_MAPPING, AutoConfig, initialization

        remote_code = settings["model_type"] not in CONFIG_MAPPING or bool(settings.get("auto_map") and is_trusted())
        if remote_code:
            require(
                is_trusted(),
                f"{self.source} would run code of its own. "
                "If you trust it, pass --trust_remote_code, or trust=True in Python.",
            )
            config = AutoConfig.from_pretrained(self.source, revision=self.revision, trust_remote_code=True)
        else:
            config = AutoConfig.for_model(**_without_code(settings))
        with initialization.no_init_weights() if self.source else nullcontext():  # a source's are about to be loaded
            auto_class = getattr(transformers, self.auto_class)
            model = auto_class.from_config(config, dtype=self.weights_type, trust_remote_code=remote_code)
        for name, weight in model.state_dict(keep_vars=True).items():  # as `from_pretrained` does
            if any(re.search(pattern.replace("*", ".*"), name) for pattern in model._keep_in_fp32_modules_strict or ()):
                weight.data = weight.data.float() if weight.is_floating_point() else weight.data
        model.tie_weights()
        return model.train()

    def split_model(self, original: Any) -> None:
        """Make the lexicon and the backbone from a `transformers` model."""
        self.__dict__["original"] = original  # kept whole for exporting; only the modules below are registered
        self.lexicon = EmbeddingWithIds(original)  # first, so that the embedding goes by the lexicon's name
        start = self.tokenizer.bos if self.inventory.get("keeps_start") else None
        self.backbone = Reader(original, self.window, self.stride, self.inventory.get("cached", True), start)
        self.lexicon.size = len(self.tokenizer)
        self.width = original.get_input_embeddings().weight.size(1)
        self.backbone.output_width = original.get_output_embeddings().weight.size(1)

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load weights of any type without holding all of both types. New adapters keep their initial values."""
        own = self.state_dict()
        weights = with_adapters(state_dict, own) if self.adapted else dict(state_dict)
        copied = set()  # a tied weight has several names
        for name, target in own.items():
            source = weights.get(name)
            if assign or source is None or source.shape != target.shape or type(target) is not Tensor:
                continue
            if source.data_ptr() != target.data_ptr() and (source.data_ptr(), target.data_ptr()) not in copied:
                copy_and_release(source, target)
                copied.add((source.data_ptr(), target.data_ptr()))
            weights[name] = target
        return super().load_state_dict(weights, strict, assign)

    # Fine-tuning. An update is often too small to change a bfloat16 number, so the trained weights are float32.

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.weights_type != torch.float32 and not self.adapted:  # adapters are float32 already
            self.float()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.carried = self.carry(self.carried)  # a resumed run may have stored a whole window
        super().on_train_batch_start(batch, batch_idx)

    def training_step(self, batch: Batch) -> Tensor | None:
        if self.weights_type == torch.float32 or torch.is_autocast_enabled(self.device.type):
            return super().training_step(batch)
        with torch.autocast(self.device.type, self.weights_type):
            return super().training_step(batch)


def longest_input(config: "PretrainedConfig") -> int | None:
    """Return the most tokens that a model reads, if it has a limit."""
    limits = (getattr(config.get_text_config(), name, None) for name in LIMITS)
    return next((limit for limit in limits if limit and limit > 0), None)


def _without_code(settings: Any) -> Any:
    """Return a stored config without the keys through which transformers would fetch code."""
    if not isinstance(settings, dict):
        return settings
    suffixes = ("auto_map", "implementation", "implementation_internal", "quantization_config")
    return {key: _without_code(value) for key, value in settings.items() if not key.endswith(suffixes)}


def tiny(size: int) -> Any:
    """Return a tiny random GPT-2 with a vocabulary of this size, for checks."""
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=size, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0))
