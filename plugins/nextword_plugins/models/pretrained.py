"""Any causal model of the `transformers` library, as a backbone and a lexicon."""

import copy
import inspect
import json
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nextword import (
    Adapter,
    Backbone,
    LanguageModel,
    Lexicon,
    Output,
    Regularizer,
    Schedule,
    State,
    TextData,
    Tokenizer,
)
from nextword.config.trust import is_trusted
from nextword.errors import require, require_package, require_positive
from nextword.task import Groups, OptimizerFactory
from nextword.types import Config, Record


class Reader(Backbone):
    """The model's layers, in a window that moves on by `stride` tokens whenever it is full.

    The state is the window's inputs [B,m,D] and, if `cached`, each layer's keys and values for them.
    """

    def __init__(self, model: nn.Module, window: int, stride: int, cached: bool) -> None:
        super().__init__()
        self.model = model
        self.window = window
        self.stride = stride
        self.cached = cached
        self.keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def forward(self, x: Tensor, state: Any = None) -> Output:
        past, caches = state or (x[:, :0], None)
        hidden = []
        while x.size(1):
            if past.size(1) == self.window:  # full: slide, and read what stays again
                past = past[:, self.stride :]
                caches = None
            new, x = x.tensor_split([self.window - past.size(1)], 1)
            past = torch.cat([past, new], 1)
            output, caches = self.read(new if caches else past, caches)
            hidden.append(output[0][:, -new.size(1) :])
            if self.offered is not None:  # the library's layer 0 includes the positions, in models that add them
                for layer, inner in enumerate(output.hidden_states[:-1]):
                    self.offer(layer, inner, new.size(1))
        return Output(torch.cat(hidden, 1), (past, caches))

    def read(self, x: Tensor, caches: Any) -> tuple[Any, State]:
        """Run the model on x [B,T,D] after the keys and values in `caches`. Return its output and the new caches."""
        inputs = {"inputs_embeds": x.clone(), "output_hidden_states": self.offered is not None}
        if not self.cached:
            return self.model(**inputs, use_cache=False), None
        from transformers import DynamicCache

        cache = DynamicCache()
        for index, (keys, values) in enumerate(caches or ()):
            cache.update(keys[:, :, :1], values[:, :, :1], index)  # makes the layer; given all, it would copy them
            cache.layers[index].keys = keys
            cache.layers[index].values = values
        output = self.model(**inputs, use_cache=True, **{self.keyword: cache})
        return output, tuple((layer.keys, layer.values) for layer in cache.layers)

    def refresh(self, state: Any) -> State:
        return (state[0], None) if state else None

    def protocol(self) -> dict[str, Any]:
        return {"window": self.window, "stride": self.stride, "weights": str(self.model.dtype).removeprefix("torch.")}


class EmbeddingAndHead(Lexicon):
    """The model's embedding, and all that it does after its layers, such as scaling or capping the logits."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.embedding = copy.copy(original.get_input_embeddings())
        self.head = copy.copy(original)
        # The copy shares the weights. torch cannot substitute the weights of a module that has two names.
        self.embedding._parameters = dict(self.embedding._parameters)
        self.head._modules = {
            name: _PassThrough() if module is original.base_model else module
            for name, module in original._modules.items()
        }
        self.output = original.get_output_embeddings

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def log_probs(self, hidden: Tensor) -> Tensor:
        logits = self.head(inputs_embeds=hidden.reshape(1, -1, hidden.size(-1)), use_cache=False).logits
        return logits.view(*hidden.shape[:-1], logits.size(-1)).float().log_softmax(-1)

    def word_vectors(self) -> Tensor:
        return self.output().weight


class _PassThrough(nn.Module):
    """Replaces the layers in the head. It returns its input, which is the output that `Reader` has computed."""

    class Result(tuple[Tensor]):
        def __getattr__(self, name: str) -> Tensor | None:
            return self[0] if name == "last_hidden_state" else None

    def forward(self, *_: object, inputs_embeds: Tensor, **__: object) -> Result:
        return self.Result([inputs_embeds])

    decoder = forward  # some models call this part of their layers


class Pretrained(LanguageModel):
    """A model of the transformers library, as `nextword import` and hf:NAME make it."""

    auto_class = "AutoModelForCausalLM"  # the class of transformers that builds it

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

    def begin(self, data: TextData) -> None:
        require(not self.source, f"To train from {self.source}, pass --init_from hf:{self.source}.")
        require_package("transformers", "huggingface")
        self.build(data.tokenizer)

    def build_modules(self) -> None:
        require_package("transformers", "huggingface")
        original = (
            self._uninitialized(json.loads(self.inventory["config"])) if self.inventory else tiny(len(self.tokenizer))
        )
        limit = getattr(original.config, "max_position_embeddings", None) or -1
        require(limit < 0 or self.window <= limit, f"This model's window is at most {limit:,}, not {self.window:,}.")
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
        with initialization.no_init_weights():  # they are about to be loaded
            auto_class = getattr(transformers, self.auto_class)
            model = auto_class.from_config(config, dtype=self.weights_type, trust_remote_code=remote_code)
        model.tie_weights()
        return model.train()

    def split_model(self, original: Any) -> None:
        """Make the lexicon and the backbone from a `transformers` model."""
        self.__dict__["original"] = original  # kept whole for exporting; only the modules below are registered
        self.lexicon = EmbeddingAndHead(original)  # first, so that the embedding goes by the lexicon's name
        self.backbone = Reader(original.base_model, self.window, self.stride, self.inventory.get("cached", True))
        self.lexicon.size = len(self.tokenizer)
        self.width = original.get_input_embeddings().weight.size(1)
        self.backbone.output_width = original.get_output_embeddings().weight.size(1)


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
