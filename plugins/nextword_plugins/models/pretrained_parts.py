"""The two parts of a causal `transformers` model: its layers as a backbone, and its embedding and head as a lexicon.

Some models need the ids as well as their vectors. So the lexicon embeds a token as its vector followed by its id.
"""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Lexicon, Output, State
from nextword.types import Config, Record
from nextword_plugins.kernels.products import fastest

if TYPE_CHECKING:
    from transformers import DynamicCache, PreTrainedModel

KeysAndValues = tuple[tuple[Tensor, Tensor], ...]  # of each layer, [B,heads,m,width]


def body_of(original: "PreTrainedModel") -> nn.Module:
    """Return the part of a model that comes before its head."""
    if original.base_model is not original:
        return original.base_model
    embedding = original.get_input_embeddings()
    return next(child for child in original.children() if embedding in child.modules())


def embed_with_ids(embedding: nn.Module, tokens: Tensor) -> Tensor:
    """[B,T] -> [B,T,D+1], in at least float32, which holds every id exactly."""
    return torch.cat([embedding(tokens), tokens[..., None].float()], -1)


class Reader(Backbone):
    """The model's layers, in a window that moves on by `stride` tokens whenever it is full.

    The state is the window's inputs [B,m,D+1] and perhaps each layer's keys and values for them.
    """

    def __init__(
        self, original: "PreTrainedModel", window: int, stride: int, cached: bool, start: int | None = None
    ) -> None:
        """
        Args:
            cached: Whether the model remembers only keys and values. If not, each call reads the window again.
            start: The token that begins every window, for a model whose tokenizer begins every input with it.
        """
        super().__init__()
        self.model: Any = body_of(original)
        self.get_embedding = original.get_input_embeddings
        self.window = window
        self.stride = stride
        self.cached = cached
        self.start = start
        # The lengths beyond which the keys so far are of no use.
        switches = rope_switches(original.config.get_text_config().to_dict())
        self.borders = sorted({window, *(length for length in switches if length < window)})
        self.keyword = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"

    def forward(self, x: Tensor, state: Any = None) -> Output:
        past, caches = state or (x[:, :0], None)
        hidden = []
        while x.size(1):
            if past.size(1) == self.window:
                past = self.slide(past)
            border = next(length for length in self.borders if length > past.size(1))
            new, x = x.tensor_split([border - past.size(1)], 1)
            past = torch.cat([past, new], 1) if past.size(1) else new
            goes_on = self.cached and past.size(1) < border and not self.training
            output, caches = self.read(new if caches else past, caches, goes_on)
            hidden.append(output[0][:, -new.size(1) :])
            if self.offered is not None:  # the library's layer 0 includes the positions, in models that add them
                for layer, inner in enumerate(output.hidden_states[:-1]):
                    self.offer(layer, inner, new.size(1))
        return Output(hidden[0] if len(hidden) == 1 else torch.cat(hidden, 1), (past, caches))

    def slide(self, past: Tensor) -> Tensor:
        """Return the inputs that stay when a full window moves on."""
        if self.start is None:
            return past[:, self.stride :]
        return torch.cat([self.embedded_start(past), past[:, self.stride + 1 :]], 1)

    def embedded_start(self, like: Tensor) -> Tensor:
        """Return the start token's input [B,1,D+1] for each row of `like`."""
        tokens = torch.full((len(like), 1), self.start or 0, device=like.device)
        return embed_with_ids(self.get_embedding(), tokens)

    def read(self, x: Tensor, caches: KeysAndValues | None, keep: bool) -> tuple[Any, KeysAndValues | None]:
        """Run the model on x [B,T,D+1] after `caches`. Return its output and, with `keep`, the new keys and values."""
        ids = x[..., -1].long()
        options: Config = {"output_hidden_states": self.offered is not None, "use_cache": bool(caches or keep)}
        if caches or keep:
            options[self.keyword] = _cache_of(caches or ())
        with _embedding_as(self.get_embedding(), ids, x[..., :-1]), fastest(x, x.size(2)):
            output = self.model(input_ids=ids, **options)
        if not keep:
            return output, None
        return output, tuple((layer.keys, layer.values) for layer in options[self.keyword].layers)

    def carry(self, state: Any) -> State:
        """In training each segment is read by itself, since the weights change from one to the next."""
        if not self.training:
            return super().carry(state)
        if state is None or self.start is None:
            return None
        return self.embedded_start(state[0]).detach(), None

    def refresh(self, state: Any) -> State:
        return (state[0], None) if state else None

    def protocol(self) -> Record:
        weights = str(self.get_embedding().weight.dtype).removeprefix("torch.")
        start = {} if self.start is None else {"window_start": "bos"}
        return {"window": self.window, "stride": self.stride, "weights": weights} | start


def rope_switches(settings: object) -> Iterator[int]:
    """Yield each length beyond which a config with LongRoPE (Ding et al., 2024) encodes all positions anew."""
    if isinstance(settings, dict):
        if settings.get("rope_type") == "longrope":
            yield settings["original_max_position_embeddings"]
        for part in settings.values():
            yield from rope_switches(part)


@contextmanager
def _embedding_as(embedding: nn.Module, ids: Tensor, vectors: Tensor) -> Iterator[None]:
    """Have the model's embedding give these vectors for these ids, so that gradients reach the backbone's input."""

    def substitute(_: nn.Module, arguments: tuple[Tensor, ...], own: Tensor) -> Tensor:
        if not arguments or own.shape != vectors.shape:
            return own
        return torch.where((arguments[0] == ids)[..., None], vectors.to(own.dtype), own)

    with embedding.register_forward_hook(substitute):
        yield


def _cache_of(caches: KeysAndValues) -> "DynamicCache":
    """Return a cache of the library that holds these keys and values. It neither copies nor changes them."""
    from transformers import DynamicCache

    result = DynamicCache()
    result.layer_class_to_replicate = _layer_class()
    for index, (keys, values) in enumerate(caches):
        result.update(keys, values, index)
    return result


@cache
def _layer_class() -> type:
    from transformers import DynamicLayer

    class UncopiedLayer(DynamicLayer):
        """Keeps its first keys and values as they are, where the library's layer would copy them."""

        def update(self, keys: Tensor, values: Tensor, *arguments: object, **options: object) -> tuple[Tensor, Tensor]:
            if self.is_initialized:
                return super().update(keys, values, *arguments, **options)
            self.lazy_initialization(keys, values)
            self.keys = keys
            self.values = values
            return keys, values

    return UncopiedLayer


class EmbeddingAndHead(Lexicon):
    """The model's embedding, and all that it does after its layers, such as scaling or capping the logits."""

    def __init__(self, original: "PreTrainedModel") -> None:
        super().__init__()
        self.embedding = copy.copy(original.get_input_embeddings())
        self.head = copy.copy(original)
        # The copy shares the weights. torch cannot substitute the weights of a module that has two names.
        self.embedding._parameters = dict(self.embedding._parameters)
        body = body_of(original)
        self.head._modules = {
            name: _PassThrough(body) if module is body else module for name, module in original._modules.items()
        }
        self.output = original.get_output_embeddings

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(inputs_embeds=hidden.reshape(1, -1, hidden.size(-1)), use_cache=False).logits
        return logits.view(*hidden.shape[:-1], logits.size(-1)).float()

    def log_probs(self, hidden: Tensor) -> Tensor:
        return self.logits(hidden).log_softmax(-1)

    def word_vectors(self) -> Tensor:
        return self.output().weight


class EmbeddingWithIds(EmbeddingAndHead):
    """The lexicon that goes with `Reader`."""

    def embed(self, tokens: Tensor) -> Tensor:
        return embed_with_ids(self.embedding, tokens)

    def representation(self, vectors: Tensor) -> Tensor:
        has_ids = vectors.size(-1) == self.embedding.weight.size(1) + 1  # the backbone's output has none
        return vectors[..., :-1] if has_ids else vectors


class _PassThrough(nn.Module):
    """Replaces the layers in the head. It returns its input, which is the output that `Reader` has computed."""

    class Result(tuple[Tensor]):
        def __getattr__(self, name: str) -> Tensor | None:
            return self[0] if name == "last_hidden_state" else None

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.__dict__["body"] = body  # not registered, since the backbone has it

    def __getattr__(self, name: str) -> Any:
        """Some heads look up a setting of the layers."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.body, name)

    def forward(self, *_: object, inputs_embeds: Tensor, **__: object) -> Result:
        return self.Result([inputs_embeds])

    decoder = forward  # some models call this part of their layers
