"""Writes an imported masked model back as a folder for `transformers`, and checks it by loading it again."""

from pathlib import Path

import tokenizers
import torch
from transformers import CONFIG_MAPPING, AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

from nextword import Model
from nextword.errors import require
from nextword_plugins.exporters.huggingface import card

TOLERANCE = 1e-3  # nats
SAMPLE = "The owl's call, in 1984."


@torch.no_grad()
def write(model: Model, folder: Path) -> None:
    task = model.task
    original = task.original
    require(task.inventory["head"], "it has no output layer, and so is still the model that was imported.")
    require(original.config.model_type in CONFIG_MAPPING, "it runs code that is not in transformers.")
    original.save_pretrained(folder)
    library = tokenizers.Tokenizer.from_str(task.tokenizer.definition)
    settings = {"model_max_length": task.inventory["window"], "model_input_names": task.inventory["input_names"]}
    settings |= task.inventory["special_tokens"]
    PreTrainedTokenizerFast(tokenizer_object=library, **settings).save_pretrained(folder)

    ids = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)(SAMPLE, return_tensors="pt").input_ids
    own_ids = task.backbone.markers.around(task.tokenizer.encode(SAMPLE).tolist())
    require(tuple(ids[0].tolist()) == own_ids, "its tokenizer would give other ids.")
    loaded = AutoModelForMaskedLM.from_pretrained(folder, trust_remote_code=False)
    found = loaded(input_ids=ids).logits.float().log_softmax(-1)
    expected = task.lexicon.log_probs(task.backbone.last_layer(ids.to(task.device))).cpu()
    is_rounded = original.dtype != torch.float32  # and so moves with the order of its sums
    require((found - expected).abs().max() <= (0.5 if is_rounded else TOLERANCE), "it would give other figures.")

    (folder / "README.md").write_text(card.masked_text(model), encoding="utf-8")
