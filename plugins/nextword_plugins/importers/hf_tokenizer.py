"""Imports the tokenizer of a causal `transformers` model."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from nextword import UserError
from nextword.errors import require
from nextword_plugins.hub import Source
from nextword_plugins.tokenizers.conventions import Conventions
from nextword_plugins.tokenizers.pretrained import HFTokenizer, marks_first_word

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

SAMPLE = "The old owl, who had seen 12 winters, didn't hunt.\nIt slept in a barn by the café until the night came."
DOCUMENT_SEPARATOR = "<|endoftext|>"  # GPT-2's, which many chat models keep from their pretraining


def load_tokenizer(files: Source, original: "PreTrainedModel") -> HFTokenizer:
    """Return the model's tokenizer, with exactly as many tokens as the model predicts."""
    hf_tokenizer = files.tokenizer()
    library = hf_tokenizer.backend_tokenizer
    size = len(original.get_output_embeddings().weight)
    conventions = Conventions(
        special_tokens={
            role: token for role, token in hf_tokenizer.special_tokens_map.items() if isinstance(token, str)
        },
        chat_template=hf_tokenizer.chat_template,
        generation=json.loads(original.generation_config.to_json_string()),
    )

    leading, trailing = _added_around_text(hf_tokenizer)
    require(len(leading) <= 1, f"{files.name} begins a text with {len(leading)} tokens, and nextword reads only one.")
    eos_token = hf_tokenizer.eos_token or next(iter(trailing), hf_tokenizer.bos_token)
    require(eos_token, f"The tokenizer of {files.name} has no token that begins or ends a text.")
    bos_token = leading[0] if leading else _plain_text_start(hf_tokenizer, conventions)

    # Tokens that were added after training may lie beyond the model's. Only a text that needs one is refused.
    optional = set(hf_tokenizer.get_added_vocab()) - {bos_token, eos_token}
    needed = 1 + max(number for token, number in library.get_vocab().items() if token not in optional)
    require(needed <= size, f"{files.name} predicts {size:,} tokens, and its tokenizer has {needed:,}.")
    whole = HFTokenizer.of(library, size, eos_token=eos_token)
    tokenizer = HFTokenizer(
        whole.tokens[:size],
        definition=whole.definition,
        eos_token=eos_token,
        bos_token=bos_token,
        marks_start=marks_first_word(library),
        conventions=asdict(conventions),
    )

    line = SAMPLE.partition("\n")[0]
    same = tokenizer.encode(line).tolist() == hf_tokenizer(line, add_special_tokens=False).input_ids
    require(same, f"The tokenizer of {files.name} gives other ids than its tokenizer.json, so it cannot be imported.")
    return tokenizer


def _added_around_text(hf_tokenizer: "PreTrainedTokenizerFast") -> tuple[list[str], list[str]]:
    """Return the tokens that the tokenizer puts before each text, such as <s> or [CLS], and those after it."""
    encoding = hf_tokenizer(SAMPLE)
    tokens = hf_tokenizer.convert_ids_to_tokens(encoding.input_ids)
    of_text = [index for index, sequence in enumerate(encoding.sequence_ids()) if sequence is not None]
    if not of_text:
        return [], []
    return tokens[: of_text[0]], tokens[of_text[-1] + 1 :]


def _plain_text_start(hf_tokenizer: "PreTrainedTokenizerFast", conventions: Conventions) -> str | None:
    """Choose the token to read plain text from, for a tokenizer that adds none. None stands for its EOS.

    A chat model's BOS or EOS may mark a turn. After that it expects a role's name, and not a text.
    """
    if not conventions.chat_template:
        return hf_tokenizer.bos_token
    try:
        chat = conventions.render("One", "Two", "Three", "Four")
    except UserError:  # which --chat will report
        return hf_tokenizer.bos_token
    for token in hf_tokenizer.bos_token, hf_tokenizer.eos_token:
        if token and token not in chat.removeprefix(token):
            return token
    return DOCUMENT_SEPARATOR if DOCUMENT_SEPARATOR in hf_tokenizer.get_vocab() else hf_tokenizer.bos_token
