"""Any of our language models as a `transformers` model. Exported folders import this module by its path."""

import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F
from transformers import GenerationConfig, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.utils import cached_file

from nextword.errors import require
from nextword.runs.model import blank
from nextword_plugins.exporters.huggingface.memory import Memory

PADDING_LOGIT = -1e4  # the logit of padding: its probability is 0, and unlike -inf it can be multiplied by a mask
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


class Config(PretrainedConfig):
    """Holds the model's `blueprint` and `segment`, beside the usual sizes and ids."""

    model_type = "nextword"
    keys_to_ignore_at_inference = ("cache", "past_key_values")


class Body(PreTrainedModel):
    """The model without its output layer. It returns hidden states."""

    _is_stateful = True  # so that `generate` refuses the methods that must take tokens back

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.task: Any = blank(config.blueprint)
        self.post_init()

    def _init_weights(self, module: torch.nn.Module) -> None:
        """Do nothing: our modules initialise themselves."""

    @classmethod
    def from_pretrained(cls, name: str | Path, config: Config | None = None, **options: Any) -> Any:
        """Load the model. The library's method builds on the meta device, which leaves garbage in unsaved tensors."""
        hub_options = {key: options[key] for key in HUB_OPTIONS if key in options}
        for key in "quantization_config", "load_in_8bit", "load_in_4bit", "state_dict", "variant", "gguf_file":
            require(not options.get(key), f"A nextword model cannot be loaded with {key}.")
        with torch.random.fork_rng(devices=[]):
            model = cls(config or cls.config_class.from_pretrained(name, **hub_options))
        model.load_state_dict(load_file(cached_file(name, "model.safetensors", **hub_options)))
        model.config.name_or_path = model.name_or_path = str(name)
        settings = cached_file(
            name, "generation_config.json", _raise_exceptions_for_missing_entries=False, **hub_options
        )
        if settings and model.can_generate():
            model.generation_config = GenerationConfig.from_pretrained(name, **hub_options)
        # The Auto classes put a dtype that was asked for into the config.
        dtype = options.get("dtype") or options.get("torch_dtype") or model.config.to_dict().get("dtype") or "auto"
        if dtype != "auto":
            model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        model.to(_device(options.get("device_map"))).eval()
        problems = (
            "missing_keys",
            "unexpected_keys",
            "mismatched_keys",
            "error_msgs",
        )  # any of which would have raised
        return (model, {name: [] for name in problems}) if options.get("output_loading_info") else model

    def save_pretrained(self, save_directory: str | Path, **options: Any) -> None:
        """Save one file, with a copy of a tied tensor under each of its names. Building the model ties them again."""
        weights = options.get("state_dict") or self.state_dict()
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()}
        super().save_pretrained(save_directory, **options | {"state_dict": copies, "max_shard_size": sys.maxsize})

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Memory | None = None,
        past_key_values: Memory | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> Any:
        real = self.token_mask(input_ids, attention_mask, position_ids)
        past = past_key_values if cache is None else cache
        output = self.read(input_ids, real, past, use_cache, output_hidden_states)
        return output.to_tuple() if return_dict is False else output

    def token_mask(self, ids: Tensor, mask: Tensor | None, positions: Tensor | None) -> Tensor:
        """Return [B,T]: which tokens are not padding, by id and by the mask, which may cover cached tokens too."""
        real = ids != self.config.vocab_size - 1
        if mask is not None:
            require(mask.dim() == 2, "A nextword model takes an attention_mask of rows and tokens alone.")
            real = real & mask[:, -ids.size(1) :].bool()
        if positions is not None:
            restarts = (positions.diff() != 1) & real[:, 1:] & real[:, :-1]
            require(not restarts.any(), "A nextword model counts positions itself, and takes one text in each row.")
        return real

    def read(
        self, ids: Tensor, real: Tensor, past: Memory | None, use_cache: bool | None, layers: bool | None
    ) -> BaseModelOutputWithPast:
        """Run the backbone. With `layers`, also return the embeddings and its output as the hidden states."""
        require(isinstance(past, Memory | None), "A nextword model takes only the cache that it has returned.")
        if self.task.device != ids.device:  # Lightning does not notice when a parent module is moved
            self.task.to(ids.device)
        memory = past or Memory(self.task, self.config.segment, self.config.hidden_size, len(ids))
        hidden = memory.read(ids, real) if past or use_cache else memory.skim(ids, real)
        states = None
        if layers or (layers is None and self.config.output_hidden_states):
            states = self.task.lexicon.embed(ids.masked_fill(~real, self.task.tokenizer.eos)), hidden
        kept = {CACHE: None if use_cache is False else memory}
        return BaseModelOutputWithPast(last_hidden_state=hidden, hidden_states=states, **kept)


class CausalLM(Body, GenerationMixin):
    """The whole model. Its logits are log-probabilities, with one more column for the padding token."""

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Memory | None = None,
        past_key_values: Memory | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        logits_to_keep: int = 0,
    ) -> Any:
        real = self.token_mask(input_ids, attention_mask, position_ids)
        past = past_key_values if cache is None else cache
        body = self.read(input_ids, real, past, use_cache, output_hidden_states)
        log_probs = self.task.lexicon.log_probs(body.last_hidden_state[:, -logits_to_keep:])
        logits = F.pad(log_probs, (0, 1), value=PADDING_LOGIT)
        loss = None
        if labels is not None:
            # A row's first token has no context, and padding is no target.
            scored = (real & (real.cumsum(1) > 1) & (labels != self.config.vocab_size - 1))[:, 1:]
            loss = F.nll_loss(logits[:, :-1][scored], labels[:, 1:][scored])
        kept = {CACHE: body.get(CACHE)}
        output = CausalLMOutputWithPast(loss=loss, logits=logits, hidden_states=body.hidden_states, **kept)
        return output.to_tuple() if return_dict is False else output

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> dict[str, Any]:
        past = kwargs.get("cache") or kwargs.get("past_key_values")
        return {
            "input_ids": input_ids[:, past.get_seq_length() if past else 0 :],
            "attention_mask": kwargs.get("attention_mask"),
            "cache": past,
            "use_cache": kwargs.get("use_cache", True),
            "logits_to_keep": 1,
        }


def _device(device_map: object) -> object:
    """Return the one device that a `device_map` names."""
    devices = set(device_map.values()) if isinstance(device_map, dict) else {device_map}
    require(len(devices) == 1, "A nextword model goes on one device.")
    device = devices.pop()
    return torch.accelerator.current_accelerator(check_available=True) if device == "auto" else device
