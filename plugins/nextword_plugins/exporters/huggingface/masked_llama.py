"""Exports a `MaskedLM` as the library's EuroBERT, which has the same layers, and a `GPTBERT` with its own few lines.

The library's vocabulary also has a mask and a padding token. The output bias keeps both from being predicted.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import EuroBertConfig, EuroBertForMaskedLM, PreTrainedModel, PreTrainedTokenizerFast

from nextword import Model
from nextword.errors import require
from nextword_plugins.exporters.huggingface import card, llama, vocabulary
from nextword_plugins.exporters.huggingface.folder import TOLERANCE, check_ids
from nextword_plugins.exporters.huggingface.modeling_gpt_bert import (
    GPTBERTConfig,
    GPTBERTForCausalLM,
    GPTBERTForMaskedLM,
)
from nextword_plugins.lexicons.softmax import Softmax

NEVER = -1e4  # the logit of the two added tokens
AUTO_MAP = {
    "AutoConfig": "modeling_gpt_bert.GPTBERTConfig",
    "AutoModelForCausalLM": "modeling_gpt_bert.GPTBERTForCausalLM",
    "AutoModelForMaskedLM": "modeling_gpt_bert.GPTBERTForMaskedLM",
}


@torch.no_grad()
def write(model: Model, folder: Path) -> None:
    task = model.task
    reader = task.backbone
    require(type(task.lexicon) is Softmax, "a masked model needs --model.lexicon Softmax for that.")
    require(not llama.has_qk_norm(reader.inner), "the library has no such masked model with qk_norm.")
    require(task.width % reader.inner.layers[0].heads == 0, "the library needs heads that divide the width.")

    vocabulary.write(task.tokenizer, folder, True, reader.window, mask=True, closed=not task.reads_causally)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    size = len(task.tokenizer)
    require((tokenizer.mask_token_id, tokenizer.pad_token_id) == (size, size + 1), "its tokenizer has another size.")
    check_ids(task.tokenizer, tokenizer, False, closing=[] if task.reads_causally else reader.markers.closing)

    _network(task).save_pretrained(folder)
    length = min(reader.window, reader.inner.layers[0].window, 64)
    ids = torch.randint(size, (2, length), generator=torch.Generator().manual_seed(0)).to(task.device)
    if task.reads_causally:
        _require_same(task, GPTBERTForCausalLM.from_pretrained(folder), ids, task.step(ids).hidden, 0)
    ids[:, 1::3] = reader.markers.mask
    masked = (GPTBERTForMaskedLM if task.reads_causally else EuroBertForMaskedLM).from_pretrained(folder)
    _require_same(task, masked, ids, reader.last_layer(ids), reader.shift)
    text = card.gpt_bert_text(model) if task.reads_causally else card.masked_text(model)
    (folder / "README.md").write_text(text, encoding="utf-8")


def _network(task: Any) -> PreTrainedModel:
    """Return the library's model with the task's weights."""
    reader = task.backbone
    size = len(task.tokenizer)
    settings = llama.settings(task, reader.inner)
    settings |= {"vocab_size": size + 2, "mask_token_id": size, "pad_token_id": size + 1}
    if task.reads_causally:
        GPTBERTForCausalLM.register_for_auto_class("AutoModelForCausalLM")  # so that its file is saved too
        network = GPTBERTForCausalLM(GPTBERTConfig(**settings, auto_map=dict(AUTO_MAP)))
    else:  # one switch gives EuroBERT an output bias and biases in its layers, which start at zero
        settings |= {"max_position_embeddings": reader.window, "mlp_bias": True}
        network = EuroBertForMaskedLM(EuroBertConfig(**settings))

    weights = {name.replace("backbone.inner.", "backbone."): weight for name, weight in task.state_dict().items()}
    added = torch.stack([reader.mask_vector, torch.zeros_like(reader.mask_vector)])  # [2,D]
    for name in {"lexicon.embedding.weight", "lexicon.output"} & weights.keys():
        weights[name] = torch.cat([weights[name], added])
    llama.copy_weights(weights, network)
    network.lm_head.bias.copy_(F.pad(task.lexicon.bias, (0, 2), value=NEVER).cpu())
    return network


def _require_same(task: Any, network: PreTrainedModel, ids: Tensor, hidden: Tensor, shift: int) -> None:
    """Require that the loaded `network` gives the log-probabilities of the task's states `hidden` [B,T,H]."""
    expected = task.lexicon.log_probs(hidden[:, : ids.size(1) - shift]).cpu()
    actual = network(input_ids=ids.cpu()).logits.log_softmax(-1)[:, shift:, : len(task.tokenizer)]
    gap = (expected - actual).abs().max().item()
    require(gap <= TOLERANCE, f"loaded again, its log-probabilities differ by {gap:.2g}, which is over {TOLERANCE}.")
