"""Loads a `transformers` model in the types that its files hold, so that no weight is rounded or doubled in size."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nextword.errors import require
from nextword_plugins.hub import Source
from nextword_plugins.weight_types import NARROW

if TYPE_CHECKING:
    from transformers import PreTrainedModel

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in the library's order of preference
COMPUTED = ("inv_freq", "masked_bias")  # constants that older files hold, and that the library computes again


def load_as_stored(files: Source, auto_class: type) -> "PreTrainedModel":
    """Return the model in evaluation mode. Where its types are mixed, run it through `as_float32`."""
    with files.explained():
        stored = _stored_weights(files)
    sizes = Counter[torch.dtype]()
    for weight in stored.values():
        sizes[weight.dtype] += weight.numel() if weight.is_floating_point() else 0
    commonest = max(sizes, key=sizes.__getitem__, default=None)
    if commonest in NARROW:
        model = _load(files, auto_class, commonest)
        others = {name: weight for name, weight in stored.items() if weight.dtype != commonest}
        if _restore(model, others):
            return model
    return _load(files, auto_class, torch.float32)


def _stored_weights(files: Source) -> dict[str, Tensor]:
    """Map the model's files into memory. Nothing is read until a weight is used."""
    from transformers.modeling_utils import load_state_dict

    paths: list[Path] = []
    for name in WEIGHT_FILES:
        if files.has(name):
            paths = [files.file(name)]
        elif files.has(index := f"{name}.index.json"):
            shards = json.loads(files.file(index).read_bytes())["weight_map"].values()
            paths = [files.file(shard) for shard in sorted(set(shards))]
        if paths:
            break
    return {name: weight for path in paths for name, weight in load_state_dict(str(path)).items()}


def _load(files: Source, auto_class: type, dtype: torch.dtype) -> "PreTrainedModel":
    model, loading_info = files.load(auto_class, dtype=dtype, use_kernels=False, output_loading_info=True)
    missing = sorted(loading_info["missing_keys"])
    require(not missing, f"{files.name} is not a complete language model: it lacks {', '.join(missing[:2])}.")
    if hasattr(model.config, "rescale_every"):
        # RWKV would divide its weights in place whenever it evaluates, which only serves to fit float16's range.
        model.config.rescale_every = 0
    return model.eval()


def _restore(model: "PreTrainedModel", stored: dict[str, Tensor]) -> bool:
    """Put back the stored weights that loading has rounded. Return whether the model still has all their names."""
    own = model.state_dict(keep_vars=True)
    for name, weight in stored.items():
        if not weight.is_floating_point() or name.endswith(COMPUTED):
            continue
        target = own.get(name, own.get(f"{model.base_model_prefix}.{name}"))
        if target is None or target.shape != weight.shape or weight.element_size() < 2:  # the last is quantized
            return False
        target.data = weight
    return True
