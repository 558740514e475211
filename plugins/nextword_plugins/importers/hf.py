"""Imports any causal language model of the `transformers` library."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from nextword import Imported, Importer, UserError
from nextword.errors import require
from nextword.privacy import names_only
from nextword.types import Config
from nextword_plugins.hub import Source
from nextword_plugins.importers import hf_masked, transfo_xl
from nextword_plugins.importers.hf_tokenizer import SAMPLE, load_tokenizer
from nextword_plugins.models.pretrained import Pretrained, Reader, tiny
from nextword_plugins.tokenizers.pretrained import HFTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_WINDOW = 2048  # the window of a model that names none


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
            hf_config = json.loads(files.file("config.json").read_bytes())
        require(
            hf_config.get("model_type") != "nextword",
            f"{source} is an export of a nextword run. Load that run instead.",
        )
        if hf_config.get("model_type") == "transfo-xl":  # which transformers has dropped
            return transfo_xl.read(files.folder or _fetch(files, transfo_xl.WEIGHTS, transfo_xl.VOCABULARIES))
        if hf_masked.is_masked(hf_config):
            require(self.default, f"{files.name} is a masked model, so import it as hf:{source}.")
            return hf_masked.read(files)
        original = _load_causal_model(files, hf_config)
        tokenizer = load_tokenizer(files, original)
        text_config = original.config.get_text_config()
        limits = (getattr(text_config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        window = next((limit for limit in limits if limit and limit > 0), DEFAULT_WINDOW)

        # The import fails unless our model gives the original's log-probabilities on these tokens.
        ids = [tokenizer.bos, *tokenizer.encode_raw(SAMPLE).tolist()][: min(window - 1, 40)]
        tokens = torch.tensor([ids, ids[::-1]])
        with torch.no_grad():
            expected = original(tokens, use_cache=False).logits.float().log_softmax(-1)
        inventory = {
            "config": json.dumps(names_only(original.config.to_dict()), default=str),
            "cached": _supports_cache(original, tokens),
        }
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

    def converted(self, original: "PreTrainedModel", imported: Imported) -> Imported:
        """Return the import as it is. A subclass may move the `original`'s weights into modules of our own."""
        return imported


def _fetch(files: Source, *choices: tuple[str, ...]) -> Path:
    """From each tuple of names, download the first file that exists. Return the folder that holds them."""
    for *preferred, last in choices:
        for name in preferred:
            with suppress(UserError):
                files.file(name)
                break
        else:
            files.file(last)
    return files.file("config.json").parent


def _load_causal_model(files: Source, hf_config: Config) -> "PreTrainedModel":
    architectures = hf_config.get("architectures") or []
    require(
        not hf_config.get("is_encoder_decoder") and not any("MaskedLM" in name for name in architectures),
        f"{files.name} has an encoder that reads in both directions, so it is not a causal language model.",
    )
    from transformers import AutoModelForCausalLM

    model, loading_info = files.load(
        AutoModelForCausalLM, dtype=torch.float32, use_kernels=False, output_loading_info=True
    )
    missing = sorted(loading_info["missing_keys"])
    require(not missing, f"{files.name} is not a complete causal language model: it lacks {', '.join(missing[:2])}.")
    return model.eval()


@torch.no_grad()
def _supports_cache(original: "PreTrainedModel", tokens: torch.Tensor) -> bool:
    """Return whether the model's state is only keys and values. If not, it must read its window again at each call."""
    x = original.get_input_embeddings()(tokens)
    reader = Reader(original.base_model, tokens.size(1) + 1, 1, cached=True)
    with suppress(Exception):  # a recurrent model takes no such cache
        state = reader(x[:, :2]).state
        later = reader(x[:, 2:], state).hidden
        whole = original.base_model(inputs_embeds=x, use_cache=False)[0][:, 2:]
        return bool((later - whole).abs().max() <= 1e-4 * whole.abs().max())
    return False
