"""Imports a model of the `transformers` library that reads in both directions: BERT, its kin and sentence models."""

import json
import re
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from nextword import Imported, UserError
from nextword.errors import require
from nextword.privacy import names_only
from nextword.runs.importing import TOLERANCE
from nextword.types import Config, Record
from nextword_plugins.hub import Source
from nextword_plugins.importers import sentence_models
from nextword_plugins.importers.hf_settings import model_settings
from nextword_plugins.models.masked.pretrained import PretrainedMasked
from nextword_plugins.models.masked.reader import Markers
from nextword_plugins.models.pretrained import longest_input
from nextword_plugins.tokenizers.masked import MaskedTokenizer
from nextword_plugins.weight_types import NARROW

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SAMPLE = "The old owl, who had seen 12 winters, didn't hunt."
CAUSAL_HEAD = re.compile(r"(ForCausalLM|(?<!With)LMHeadModel)$")  # XLMWithLMHeadModel may be either
DEFAULT_WINDOW = 512  # of a model that names none
SEGMENT = 128  # tokens


def is_masked(hf_config: Config) -> bool:
    """Return whether a config.json describes a model of a masked family that has not been made causal."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    is_causal = any(hf_config.get(name) for name in ("is_decoder", "causal", "is_encoder_decoder"))
    has_causal_head = any(map(CAUSAL_HEAD.search, hf_config.get("architectures") or []))
    return hf_config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (is_causal or has_causal_head)


def read(files: Source) -> Imported:
    original, has_head = _load_model(files)
    hf_tokenizer = files.tokenizer()
    markers = _markers(files, hf_tokenizer)
    tokenizer = _tokenizer(files, hf_tokenizer, original, markers)
    inventory: Record = {
        "config": json.dumps(names_only(original.config.to_dict()), default=str),
        "head": has_head,
        "markers": markers._asdict(),
        "special_tokens": {name: str(token) for name, token in hf_tokenizer.special_tokens_map.items()},
        "input_names": list(hf_tokenizer.model_input_names),
        "window": _window(original, hf_tokenizer),
    }
    sentence_model = sentence_models.settings(files)
    window = min(inventory["window"], sentence_model.pop("window", None) or inventory["window"])
    tokenizer.lowercase = sentence_model.pop("lowercase", False)
    inventory |= sentence_model

    task = PretrainedMasked(masking="token", window=window)
    task.tokenizer = tokenizer
    task.inventory = inventory
    with files.explained("cannot be read as a masked model"):
        task.split_model(original)
        _compare(files, task.eval(), original)
    segment = min(SEGMENT, task.backbone.room)
    data = {"tokenizer": MaskedTokenizer.kind, "context": "sentence", "batch_size": 8, "segment": segment}
    config = {
        "model": {"class_path": "PretrainedMasked", "init_args": model_settings(files, window)},
        "data": {"class_path": "TextData", "init_args": data},
        "trainer": {"max_epochs": 1},
    }
    return Imported(config, tokenizer, _narrowed(task.state_dict()), inventory)


def _load_model(files: Source) -> tuple["PreTrainedModel", bool]:
    """Return the model, and whether the files hold its output layer."""
    import transformers

    options = {"dtype": torch.float32, "use_kernels": False}
    with torch.random.fork_rng(devices=[]):  # what the files lack is initialised at random
        model, lacking = files.load_with_report(transformers.AutoModelForMaskedLM, **options)
        has_head = not lacking
        if not has_head:
            del model
            model, lacking = files.load_with_report(transformers.AutoModel, **options)
    missing = sorted(name for name in lacking if "pooler" not in name)  # which is never used
    require(not missing, f"{files.name} is not a complete model: it lacks {', '.join(missing[:2])}.")
    return model.eval(), has_head


def _narrowed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights in 16 bits where that loses nothing, as for a model that was stored so. Ties are kept."""
    narrowed = {}  # by their place in memory
    for weight in weights.values():
        candidates = (weight.to(dtype) for dtype in NARROW if weight.is_floating_point() and weight.dim() > 1)
        narrowed[weight.data_ptr()] = next((each for each in candidates if each.float().equal(weight)), weight)
    return {name: narrowed[weight.data_ptr()] for name, weight in weights.items()}


def _markers(files: Source, hf_tokenizer: Any) -> Markers:
    """Find the ids that the tokenizer puts around a text."""
    encoded = hf_tokenizer("a", return_special_tokens_mask=True)
    own = [place for place, special in enumerate(encoded["special_tokens_mask"]) if not special]
    require(
        own and own[-1] + 1 < len(encoded.input_ids), f"The tokenizer of {files.name} closes no text with a marker."
    )
    require(hf_tokenizer.mask_token, f"The tokenizer of {files.name} has no mask token.")
    closing = encoded.input_ids[own[-1] + 1 :]
    padding = closing[0] if hf_tokenizer.pad_token is None else hf_tokenizer.pad_token_id
    return Markers(encoded.input_ids[: own[0]], closing, hf_tokenizer.mask_token_id, padding)


def _tokenizer(files: Source, hf_tokenizer: Any, original: "PreTrainedModel", markers: Markers) -> MaskedTokenizer:
    size = original.config.get_text_config().vocab_size
    bos, eos = hf_tokenizer.convert_ids_to_tokens([markers.around([])[0], markers.closing[0]])
    tokenizer = MaskedTokenizer.of(hf_tokenizer.backend_tokenizer, size, eos_token=eos, bos_token=bos)
    require(len(tokenizer) == size, f"{files.name} knows {size:,} tokens, and its tokenizer has {len(tokenizer):,}.")
    same = markers.around(tokenizer.encode(SAMPLE).tolist()) == tuple(hf_tokenizer(SAMPLE).input_ids)
    require(same, f"The tokenizer of {files.name} gives other ids than its tokenizer.json, so it cannot be imported.")
    return tokenizer


def _window(original: "PreTrainedModel", hf_tokenizer: Any) -> int:
    """Return the most tokens that the model reads. RoBERTa's positions begin after the padding's id."""
    limits = [hf_tokenizer.model_max_length, longest_input(original.config) or DEFAULT_WINDOW]
    for name, module in original.named_modules():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding) and module.padding_idx is not None:
            limits.append(module.num_embeddings - module.padding_idx - 1)
    return min(limit for limit in limits if limit > 0)


@torch.inference_mode()
def _compare(files: Source, task: PretrainedMasked, original: "PreTrainedModel") -> None:
    """Refuse a model for which a masked token gets other log-probabilities here than in the original."""
    if not task.inventory["head"]:
        return
    markers = task.backbone.markers
    text = "The old owl."
    ids = task.tokenizer.encode(text).tolist()
    row = torch.tensor([markers.around([markers.mask, *ids[1:]])])
    expected = original(input_ids=row).logits[0, len(markers.opening)].float().log_softmax(0)
    (states,) = task.masked_states([text])
    gap = (task.lexicon.log_probs(states)[0] - expected).abs().max().item()
    if not gap <= TOLERANCE:
        raise UserError(f"{files.name} is refused: its log-probabilities differ from the original's by {gap:.2g} nats.")
