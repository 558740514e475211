"""Imports the tokenizer of a causal `transformers` model."""

from typing import TYPE_CHECKING

from nextword.errors import require
from nextword_plugins.hub import Source
from nextword_plugins.tokenizers.pretrained import HFTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SAMPLE = "The old owl, who had seen 12 winters, didn't hunt.\nIt slept in a barn by the café until the night came."


def load_tokenizer(files: Source, original: "PreTrainedModel") -> HFTokenizer:
    hf_tokenizer = files.tokenizer()
    size = len(original.get_output_embeddings().weight)
    markers = {"eos_token": hf_tokenizer.eos_token or hf_tokenizer.bos_token, "bos_token": hf_tokenizer.bos_token}
    require(markers["eos_token"], f"The tokenizer of {files.name} has no token that begins or ends a text.")
    tokenizer = HFTokenizer.of(hf_tokenizer.backend_tokenizer, size, **markers)
    require(len(tokenizer) == size, f"{files.name} predicts {size:,} tokens, and its tokenizer has {len(tokenizer):,}.")
    line = SAMPLE.partition("\n")[0]
    same = tokenizer.encode(line).tolist() == hf_tokenizer(line, add_special_tokens=False).input_ids
    require(same, f"The tokenizer of {files.name} gives other ids than its tokenizer.json, so it cannot be imported.")
    return tokenizer
