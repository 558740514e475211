"""Imports any causal language model of the `transformers` library."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from nextword import Imported, Importer, UserError
from nextword.errors import require
from nextword_plugins.hub import Source
from nextword_plugins.importers import transfo_xl
from nextword_plugins.models.pretrained import Pretrained, Reader, tiny
from nextword_plugins.tokenizers.pretrained import HFTokenizer

SAMPLE = "The old owl, who had seen 12 winters, didn't hunt.\nIt slept in a barn by the café until the night came."
LONGEST = 2048  # the window of a model that names none


class HF(Importer):
    """A causal language model from the Hugging Face hub or a folder, as hf:NAME."""

    default = True

    @classmethod
    def example(cls, folder: Path) -> str:
        from transformers import PreTrainedTokenizerFast

        library = HFTokenizer.learn(lambda: [SAMPLE], None, None).library
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=library, eos_token="<|end|>")
        tokenizer.save_pretrained(folder)
        tiny(len(tokenizer)).save_pretrained(folder)
        return str(folder)

    def version(self, source: str) -> str:
        return Source(source).revision

    def read(self, source: str) -> Imported:
        files = Source(source)
        with files.explained():
            stated = json.loads(files.file("config.json").read_bytes())
        require(stated.get("model_type") != "nextword", f"{source} is an export of a nextword run. Name that run.")
        if stated.get("model_type") == "transfo-xl":  # which transformers has dropped
            return transfo_xl.read(files.folder or _fetch(files, transfo_xl.WEIGHTS, transfo_xl.VOCABULARIES))
        original = _causal_model(files, stated)
        tokenizer = _tokenizer(files, original)
        limits = (
            getattr(original.config.get_text_config(), name, None)
            for name in ("max_position_embeddings", "max_seq_len")
        )
        window = next((limit for limit in limits if limit and limit > 0), LONGEST)

        ids = [tokenizer.bos, *tokenizer.encode_raw(SAMPLE).tolist()][: min(window - 1, 40)]
        tokens = torch.tensor([ids, ids[::-1]])
        with torch.no_grad():
            expected = original(tokens, use_cache=False).logits.float().log_softmax(-1)
        inventory = {"config": json.dumps(original.config.to_dict(), default=str), "cached": _caches(original, tokens)}
        adds_bos = files.tokenizer()(SAMPLE).input_ids[0] == tokenizer.bos
        inventory["lm_eval"] = {"max_length": window, "add_bos_token": adds_bos}  # for `nextword harness`
        weights = Pretrained.around(original, tokenizer, inventory).state_dict()
        settings = {
            "source": files.name,
            "revision": files.revision,
            "window": window,
            "regularizers": [{"class_path": "GradientClipping", "init_args": {"norm": 1.0}}],
            "optimizer": {"class_path": "AdamW", "init_args": {"lr": 5e-5}},
        }
        config = {
            "model": {"class_path": "Pretrained", "init_args": settings},
            "data": {
                "class_path": "TextData",
                "init_args": {"tokenizer": HFTokenizer.kind, "batch_size": 2, "segment": 256, "fit_streams": 1},
            },
            "trainer": {"max_epochs": 1},
        }
        return self.converted(original, Imported(config, tokenizer, weights, inventory, (tokens, expected)))

    def converted(self, original: Any, imported: Imported) -> Imported:
        """A subclass may put the `original`'s weights into parts of our own."""
        return imported


def _fetch(files: Source, *choices: tuple[str, ...]) -> Path:
    """Download the first file that there is of each choice, and give their folder."""
    for *preferred, last in choices:
        for name in preferred:
            with suppress(UserError):
                files.file(name)
                break
        else:
            files.file(last)
    return files.file("config.json").parent


def _causal_model(files: Source, stated: dict[str, Any]) -> Any:
    kinds = stated.get("architectures") or []
    require(
        not stated.get("is_encoder_decoder") and not any("MaskedLM" in kind for kind in kinds),
        f"{files.name} has an encoder that reads in both directions, so it is no causal language model.",
    )
    from transformers import AutoModelForCausalLM

    model, found = files.load(AutoModelForCausalLM, dtype=torch.float32, use_kernels=False, output_loading_info=True)
    missing = sorted(found["missing_keys"])
    require(not missing, f"{files.name} is no whole causal language model: it lacks {', '.join(missing[:2])}.")
    return model.eval()


def _tokenizer(files: Source, original: Any) -> HFTokenizer:
    theirs, size = files.tokenizer(), len(original.get_output_embeddings().weight)
    markers = {"eos_token": theirs.eos_token or theirs.bos_token, "bos_token": theirs.bos_token}
    require(markers["eos_token"], f"The tokenizer of {files.name} has no token that begins or ends a text.")
    tokenizer = HFTokenizer.of(theirs.backend_tokenizer, size, **markers)
    require(len(tokenizer) == size, f"{files.name} predicts {size:,} tokens, and its tokenizer has {len(tokenizer):,}.")
    line = SAMPLE.partition("\n")[0]
    same = tokenizer.encode(line).tolist() == theirs(line, add_special_tokens=False).input_ids
    require(
        same, f"The tokenizer of {files.name} does more than its tokenizer.json says, so it cannot be carried over."
    )
    return tokenizer


@torch.no_grad()
def _caches(original: Any, tokens: torch.Tensor) -> bool:
    """Whether keys and values are all that it remembers. If not, it reads its window again at each call."""
    x, fast = original.get_input_embeddings()(tokens), Reader(original.base_model, tokens.size(1) + 1, 1, cached=True)
    with suppress(Exception):  # a recurrent model takes no such cache
        later = fast(x[:, 2:], fast(x[:, :2]).state).hidden
        whole = original.base_model(inputs_embeds=x, use_cache=False)[0][:, 2:]
        return bool((later - whole).abs().max() <= 1e-4 * whole.abs().max())
    return False
