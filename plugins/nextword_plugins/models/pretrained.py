"""Any causal model of the `transformers` library, as a backbone and a lexicon."""

import copy
import inspect
import json
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nextword import Adapter, Backbone, LanguageModel, Lexicon, Output, Regularizer, Schedule, State, Tokenizer
from nextword.config.trust import is_trusted
from nextword.errors import require, require_package, require_positive
from nextword.task import Groups, OptimizerFactory


class Reader(Backbone):
    """The model's layers, in a window that moves on by `stride` tokens whenever it is full.

    The state is the window's inputs [B,m,D] and, if `cached`, each layer's keys and values for them.
    """

    def __init__(self, model: nn.Module, window: int, stride: int, cached: bool) -> None:
        super().__init__()
        self.model, self.window, self.stride, self.cached = model, window, stride, cached
        self.keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def forward(self, x: Tensor, state: Any = None) -> Output:
        (past, layers), hidden = state or (x[:, :0], None), []
        while x.size(1):
            if past.size(1) == self.window:
                past, layers = past[:, self.stride :], None
            new, x = x.tensor_split([self.window - past.size(1)], 1)
            past = torch.cat([past, new], 1)
            output, layers = self.read(new if layers else past, layers)
            hidden.append(output[0][:, -new.size(1) :])
            for layer, inner in enumerate(() if self.offered is None else output.hidden_states[:-1]):
                self.offer(layer, inner, new.size(1))  # their layer 0 has the positions, where those are added
        return Output(torch.cat(hidden, 1), (past, layers))

    def read(self, x: Tensor, layers: Any) -> tuple[Any, State]:
        inputs = {"inputs_embeds": x.clone(), "output_hidden_states": self.offered is not None}
        if not self.cached:
            return self.model(**inputs, use_cache=False), None
        from transformers import DynamicCache

        cache = DynamicCache()
        for index, (keys, values) in enumerate(layers or ()):
            cache.update(keys[:, :, :1], values[:, :, :1], index)  # makes the layer; given all, it would copy them
            cache.layers[index].keys, cache.layers[index].values = keys, values
        output = self.model(**inputs, use_cache=True, **{self.keyword: cache})
        return output, tuple((layer.keys, layer.values) for layer in cache.layers)

    def refresh(self, state: Any) -> State:
        return state and (state[0], None)

    def protocol(self) -> dict[str, Any]:
        return {"window": self.window, "stride": self.stride, "weights": str(self.model.dtype).removeprefix("torch.")}


class Ends(Lexicon):
    """The model's embedding, and all that it does after its layers, such as scaling or capping the logits."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.embedding, self.head = copy.copy(original.get_input_embeddings()), copy.copy(original)
        # The same weights in a module of its own: torch cannot stand weights in for a module that has two names.
        self.embedding._parameters = dict(self.embedding._parameters)
        self.head._modules = {k: _Given() if m is original.base_model else m for k, m in original._modules.items()}
        self.output = original.get_output_embeddings

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def log_probs(self, hidden: Tensor) -> Tensor:
        logits = self.head(inputs_embeds=hidden.reshape(1, -1, hidden.size(-1)), use_cache=False).logits
        return logits.view(*hidden.shape[:-1], logits.size(-1)).float().log_softmax(-1)

    def word_vectors(self) -> Tensor:
        return self.output().weight


class _Given(nn.Module):
    """Stands in for the layers, and hands on their output."""

    class Result(tuple[Tensor]):
        def __getattr__(self, name: str) -> Tensor | None:
            return self[0] if name == "last_hidden_state" else None

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> Result:
        return self.Result([inputs_embeds])

    decoder = forward  # some models call this part of their layers


class Pretrained(LanguageModel):
    """A model of the transformers library, as `nextword import` and hf:NAME make it."""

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
            source: Where it came from, for the record. Without one it is a tiny random GPT-2, for checks.
            revision: The hub's commit, for the record.
            window: The most tokens that it sees. At import, the model's own limit.
            stride: How far a full window moves on. By default half of it; less is slower, and gives more context.
            dtype: Of the weights. bfloat16 halves the memory, and can move a log-probability by tenths.
            regularizers: What shapes fine-tuning besides the loss.
            optimizer: For fine-tuning.
            schedule: How its learning rate changes.
            adapters: Methods that `validate` and `test` apply, in order.
            groups: A rate and a decay by role.
        """
        parts: Any = {"regularizers": regularizers, "schedule": schedule, "adapters": adapters, "groups": groups}
        super().__init__(Reader, optimizer=optimizer, **parts)  # type: ignore[arg-type]
        require_positive(stride=stride)
        self.source, self.revision, self.window, self.stride = source, revision, window, stride or window // 2
        require(0 < self.stride < window, f"A window of {window} needs a stride from 1 to {window - 1}.")
        self.weights_type = getattr(torch, dtype)

    @classmethod
    def around(cls, original: Any, tokenizer: Tokenizer, inventory: dict[str, Any]) -> Self:
        """The task of a model that is already in memory."""
        task = cls()
        task.tokenizer, task.inventory = tokenizer, inventory
        task.take(original)
        return task

    def begin(self, data: Any) -> None:
        require(not self.source, f"To train from {self.source}, pass --init_from hf:{self.source}.")
        require_package("transformers", "huggingface")
        self.build(data.tokenizer)

    def build_modules(self) -> None:
        require_package("transformers", "huggingface")
        original = self._empty(json.loads(self.inventory["config"])) if self.inventory else tiny(len(self.tokenizer))
        limit = getattr(original.config, "max_position_embeddings", None) or -1
        require(limit < 0 or self.window <= limit, f"This model's window is at most {limit:,}, not {self.window:,}.")
        self.take(original)

    def _empty(self, settings: dict[str, Any]) -> Any:
        from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, initialization

        own_code = settings["model_type"] not in CONFIG_MAPPING or bool(settings.get("auto_map") and is_trusted())
        if own_code:
            trust = "If you trust it, pass --trust_remote_code, or trust=True in Python."
            require(is_trusted(), f"{self.source} would run code of its own. {trust}")
            config = AutoConfig.from_pretrained(self.source, revision=self.revision, trust_remote_code=True)
        else:
            config = AutoConfig.for_model(**_without_code(settings))
        with initialization.no_init_weights():  # they are about to be loaded
            model = AutoModelForCausalLM.from_config(config, dtype=self.weights_type, trust_remote_code=own_code)
        model.tie_weights()
        return model.train()

    def take(self, original: Any) -> None:
        self.__dict__["original"] = original  # whole, for exporting; its parts are registered below
        self.lexicon = Ends(original)  # first, so that the embedding goes by the lexicon's name
        self.backbone = Reader(original.base_model, self.window, self.stride, self.inventory.get("cached", True))
        self.lexicon.size, self.width = len(self.tokenizer), original.get_input_embeddings().weight.size(1)
        self.backbone.output_width = original.get_output_embeddings().weight.size(1)


def _without_code(settings: Any) -> Any:
    """A stored config without the keys through which transformers would fetch code."""
    if not isinstance(settings, dict):
        return settings
    named = ("auto_map", "implementation", "implementation_internal", "quantization_config")
    return {key: _without_code(value) for key, value in settings.items() if not key.endswith(named)}


def tiny(size: int) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=size, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0))
