"""Writes a model and its tokenizer, and checks that they give the same ids and probabilities when loaded again."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerFast

from nextword import Model, Tokenizer
from nextword.data.text import normalize
from nextword.decoding import Cursor
from nextword.errors import require
from nextword_plugins.exporters.huggingface import card, llama, vocabulary
from nextword_plugins.exporters.huggingface.modeling_nextword import NextwordConfig, NextwordForCausalLM
from nextword_plugins.models.pretrained import Pretrained

TOLERANCE = 1e-4
AWKWARD_TEXTS = [
    "The owl's well-known  call,\tin 1984: “Who?!” (U.S.A.) ",
    "  a <unk> b<unk>c snake_case x² ½ ٣ " + "long" * 20,
    "Ċ Café cafe\u0301 İstanbul Straße ΟΔΟΣ Σ हिन्दी می\u200cروم 中文 👩\u200d🔬",
    "a\xa0b\x1fc\u2003d\x85e\u200bf\r",
]
AUTO_MAP = {
    "AutoConfig": "modeling_nextword.NextwordConfig",
    "AutoModel": "modeling_nextword.NextwordModel",
    "AutoModelForCausalLM": "modeling_nextword.NextwordForCausalLM",
}


def write(model: Model, folder: Path) -> None:
    """Write the model as one of the library's own classes if it fits one, and otherwise wrapped in ours."""
    task = model.task
    native: Any = None  # a model of one of the library's classes
    window = None
    if isinstance(task, Pretrained):
        native = task.original
        window = task.window
        require(native.config.model_type in CONFIG_MAPPING, "it runs code that is not in transformers.")
    elif llama.is_plain(task):
        native = llama.network(task)
        window = native.config.max_position_embeddings
    unchanged = None  # an imported tokenizer, if it goes back as it came
    if native is not None and vocabulary.goes_back_unchanged(task.tokenizer):
        unchanged = vocabulary.write_unchanged(task.tokenizer, folder, window)
    else:
        vocabulary.write(task.tokenizer, folder, own_padding=native is None, longest=window)
    if native is not None:
        native.save_pretrained(folder)
        if conventions := vocabulary.conventions_of(task.tokenizer):
            (folder / "generation_config.json").write_text(json.dumps(conventions.generation, indent=2) + "\n")
        network = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    else:
        _wrapped(model).save_pretrained(folder)
        network = NextwordForCausalLM.from_pretrained(folder)  # the Auto classes would fill the user's module cache
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        require(tokenizer.pad_token_id == len(task.tokenizer), "its tokenizer would have another size.")
    if unchanged is None:
        check_ids(task.tokenizer, tokenizer, across_lines=not isinstance(task, Pretrained))
    else:
        texts = [*AWKWARD_TEXTS, "\n".join(tokenizer.get_added_vocab())]
        _require_ids(tokenizer, texts, [unchanged.encode(text).ids for text in texts])
    # A native model reads a text in one window. A wrapped one must also forget at the same borders as the original.
    _check_probabilities(model, network, min(window, 64) if window else 2 * model.segment + 3)
    (folder / "README.md").write_text(card.text(model, window, adds_bos=unchanged is None), encoding="utf-8")


def _wrapped(model: Model) -> NextwordForCausalLM:
    task = model.task
    tokenizer = model.task.tokenizer
    assert model.origin
    config = NextwordConfig(
        blueprint=model.origin.blueprint(task),
        segment=model.segment,
        vocab_size=len(tokenizer) + 1,
        hidden_size=task.backbone.output_width or task.width,
        num_hidden_layers=1,  # the backbone is one block to us
        bos_token_id=tokenizer.bos,
        eos_token_id=vocabulary.end_id(tokenizer),
        pad_token_id=len(tokenizer),
        tokenizer_class="PreTrainedTokenizerFast",  # or the pipelines of transformers 4 load none
        tie_word_embeddings=False,  # that is the lexicon's own affair
        auto_map=dict(AUTO_MAP),
    )
    NextwordForCausalLM.register_for_auto_class("AutoModelForCausalLM")
    network = NextwordForCausalLM(config)
    network.task.load_state_dict(task.state_dict())
    return network


def check_ids(
    original: Tokenizer, exported: PreTrainedTokenizerFast, across_lines: bool, closing: Sequence[int] = ()
) -> None:
    """Require the same ids from both tokenizers, on awkward text and on the vocabulary's own tokens."""
    ids = [number for number in range(len(original)) if number not in (original.bos, original.eos)]
    texts = list(AWKWARD_TEXTS)
    for start in range(0, len(ids), 20):
        texts += original.decode(ids[start : start + 20]).split("\n")
    if across_lines:
        texts.append("\n".join(AWKWARD_TEXTS) + "\n\n a\n")
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # about characters that are dropped from a text which is not the user's
    try:
        expected = [[original.bos, *original.in_stream().encode(normalize(text)).tolist(), *closing] for text in texts]
    finally:
        logging.disable(level)
    _require_ids(exported, texts, expected)


def _require_ids(exported: PreTrainedTokenizerFast, texts: list[str], expected: list[list[int]]) -> None:
    actual = exported(texts, verbose=False)["input_ids"]
    for text, actual_ids, expected_ids in zip(texts, actual, expected, strict=True):
        require(actual_ids == expected_ids, f"its tokenizer would give other ids for {text[:80]!r}.")


@torch.no_grad()
def _check_probabilities(model: Model, network: PreTrainedModel, length: int) -> None:
    """Require the same log-probabilities from the model and the exported `network`, on random tokens."""
    task = model.task
    size = len(model.task.tokenizer)
    ids = torch.randint(size, (1, length), generator=torch.Generator().manual_seed(0)).to(task.device)
    ids[0, 0] = task.tokenizer.bos
    hidden = Cursor.at_start(task, model.segment, 1).read(ids)[:, -256:]
    logits = network.to(task.device)(ids, use_cache=False).logits[:, -256:]
    expected = task.lexicon.log_probs(hidden)
    actual = logits.float().log_softmax(-1)[..., :size]
    gap = (expected - actual).masked_fill(expected == actual, 0).abs().max().item()  # both may be -inf
    require(gap <= TOLERANCE, f"loaded again, its log-probabilities differ by {gap:.2g}, which is over {TOLERANCE}.")
