"""Writes the model and its tokenizer, and then holds what was written to the original."""

import logging
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from nextword import Model, Tokenizer
from nextword.data.text import normalize
from nextword.decoding import Cursor
from nextword.errors import require
from nextword_plugins.exporters.huggingface import card, llama, vocabulary
from nextword_plugins.exporters.huggingface.modeling_nextword import NextwordConfig, NextwordForCausalLM
from nextword_plugins.models.pretrained import Pretrained

TOLERANCE = 1e-4
AWKWARD = [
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
    task = model.task
    original: Any = None  # a model of the library's own
    if isinstance(task, Pretrained):
        original, window = task.original, task.window
        require(original.config.model_type in CONFIG_MAPPING, "it runs code that is not in transformers.")
    elif llama.is_plain(task):
        original = llama.network(task)
        window = original.config.max_position_embeddings
    native = original is not None
    vocabulary.write(task.tokenizer, folder, own_padding=not native, longest=window if native else None)
    if original is not None:
        original.save_pretrained(folder)
        network = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    else:
        _wrapped(model).save_pretrained(folder)
        network = NextwordForCausalLM.from_pretrained(folder)  # the Auto classes would fill the user's module cache
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        require(tokenizer.pad_token_id == len(model.task.tokenizer), "its tokenizer would have another size.")
    _check_ids(model.task.tokenizer, tokenizer, across_lines=not isinstance(task, Pretrained))
    # A native model reads a text in one window. Ours must also forget at the same borders.
    _check_probabilities(model, network, min(window, 64) if native else 2 * model.segment + 3)
    (folder / "README.md").write_text(card.text(model, window if native else None), encoding="utf-8")
    for weights in folder.glob("*.safetensors"):  # which that library leaves readable by their owner alone
        shutil.copymode(folder / "README.md", weights)


def _wrapped(model: Model) -> Any:
    task, tokenizer = model.task, model.task.tokenizer
    assert model.origin
    config = NextwordConfig(
        blueprint=model.origin.blueprint(task),
        segment=model.segment,
        vocab_size=len(tokenizer) + 1,
        hidden_size=task.backbone.output_width or task.width,
        num_hidden_layers=1,  # the backbone is one block to us
        bos_token_id=tokenizer.bos,
        eos_token_id=tokenizer.eos,
        pad_token_id=len(tokenizer),
        tokenizer_class="PreTrainedTokenizerFast",  # or the pipelines of transformers 4 load none
        tie_word_embeddings=False,  # that is the lexicon's own affair
        auto_map=dict(AUTO_MAP),
    )
    NextwordForCausalLM.register_for_auto_class("AutoModelForCausalLM")
    network = NextwordForCausalLM(config)
    network.task.load_state_dict(task.state_dict())
    return network


def _check_ids(ours: Tokenizer, theirs: Any, across_lines: bool) -> None:
    """On awkward text, and on the vocabulary's own tokens."""
    ids = [number for number in range(len(ours)) if number not in (ours.bos, ours.eos)]
    spelt = "\n".join(ours.decode(ids[start : start + 20]) for start in range(0, len(ids), 20))
    texts = [*AWKWARD, *spelt.split("\n"), *["\n".join(AWKWARD) + "\n\n a\n"] * across_lines]
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # about characters that are dropped from a text which is not the user's
    try:
        expected = [[ours.bos, *ours.in_stream().encode(normalize(text)).tolist()] for text in texts]
    finally:
        logging.disable(level)
    for text, found, right in zip(texts, theirs(texts, verbose=False)["input_ids"], expected, strict=True):
        require(found == right, f"its tokenizer would give other ids for {text[:80]!r}.")


@torch.no_grad()
def _check_probabilities(model: Model, network: Any, length: int) -> None:
    task, size = model.task, len(model.task.tokenizer)
    ids = torch.randint(size, (1, length), generator=torch.Generator().manual_seed(0)).to(task.device)
    ids[0, 0] = task.tokenizer.bos
    hidden = Cursor.at_start(task, model.segment, 1).read(ids)[:, -256:]
    logits = network.to(task.device)(ids, use_cache=False).logits[:, -256:]
    ours, theirs = task.lexicon.log_probs(hidden), logits.float().log_softmax(-1)[..., :size]
    gap = (ours - theirs).masked_fill(ours == theirs, 0).abs().max().item()
    require(gap <= TOLERANCE, f"loaded again, its log-probabilities differ by {gap:.2g}, which is over {TOLERANCE}.")
