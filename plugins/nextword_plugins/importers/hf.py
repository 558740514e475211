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
from nextword_plugins.importers import hf_adapter, hf_check, hf_masked, transfo_xl
from nextword_plugins.importers.hf_settings import model_settings
from nextword_plugins.importers.hf_tokenizer import SAMPLE, load_tokenizer
from nextword_plugins.importers.hf_weights import load_as_stored
from nextword_plugins.models.pretrained import Pretrained, longest_input, tiny
from nextword_plugins.models.pretrained_parts import rope_switches
from nextword_plugins.tokenizers.pretrained import HFTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_WINDOW = 2048  # the window of a model that names none
LAYOUT = 2  # raise it when an import holds something new, so that those in the cache are made again


class HF(Importer):
    """A causal language model from the Hugging Face hub or a folder, or a peft adapter for one, as hf:NAME."""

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
        files = Source(source)
        base = hf_adapter.base_of(files).revision if files.is_adapter else ""
        return f"{LAYOUT} {files.revision} {base}"

    def read(self, source: str) -> Imported:
        files = Source(source)
        model_files = hf_adapter.base_of(files) if files.is_adapter else files
        with model_files.explained():
            hf_config = json.loads(model_files.file("config.json").read_bytes())
        require(
            hf_config.get("model_type") != "nextword",
            f"{source} is an export of a nextword run. Load that run instead.",
        )
        if hf_config.get("model_type") == "transfo-xl" and not files.is_adapter:  # which transformers has dropped
            return transfo_xl.read(files.folder or _fetch(files, transfo_xl.WEIGHTS, transfo_xl.VOCABULARIES))
        if hf_masked.is_masked(hf_config):
            require(self.default, f"{files.name} is a masked model, so import it as hf:{source}.")
            require(not files.is_adapter, f"{files.name} is a peft adapter for a masked model. Merge it with peft.")
            return hf_masked.read(files)
        original = _load_causal_model(model_files, hf_config)
        text_files = files if files.is_adapter and files.has("tokenizer_config.json") else model_files
        tokenizer = load_tokenizer(text_files, original)
        window = default_window(original)

        # The import fails unless our model gives the original's log-probabilities on these tokens.
        length = min(40, window - 1, *rope_switches(original.config.to_dict()))
        ids = [tokenizer.bos, *tokenizer.encode_raw(SAMPLE).tolist()][:length]
        tokens = torch.tensor([ids, ids[::-1]])
        if files.is_adapter:
            original, expected = hf_adapter.merge(files, original, tokens)
        else:
            with files.explained("cannot read text alone"):
                expected = hf_check.log_probs(original, tokens)

        adds_bos = text_files.tokenizer()(SAMPLE).input_ids[0] == tokenizer.bos
        inventory = {
            "config": json.dumps(names_only(original.config.to_dict()), default=str),
            "keeps_start": adds_bos,
            "lm_eval": {"max_length": window, "add_bos_token": adds_bos},  # for `nextword harness`
        }
        with files.explained("cannot be split into layers and an output layer"):
            weights = Pretrained.around(original, tokenizer, inventory).state_dict()
            task = Pretrained(files.name, None if files.folder else files.revision, window)
            task.build(tokenizer, inventory)
            inventory["cached"] = hf_check.supports_cache(task, weights, tokens)
            hf_check.require_same(task, weights, tokens, expected)
        config = {
            "model": {"class_path": "Pretrained", "init_args": model_settings(files, window)},
            "data": {
                "class_path": "TextData",
                "init_args": {"tokenizer": HFTokenizer.kind, "batch_size": 2, "segment": 256, "fit_streams": 1},
            },
            "trainer": {"max_epochs": 1},
        }
        imported = Imported(config, tokenizer, weights, inventory, (tokens, expected), checked=True)
        return self.converted(original, imported)

    def converted(self, original: "PreTrainedModel", imported: Imported) -> Imported:
        """Return the import as it is. A subclass may move the `original`'s weights into modules of our own."""
        return imported


def default_window(original: "PreTrainedModel") -> int:
    """Return the most tokens that a model reads. RoBERTa and its like count positions from their padding's id."""
    window = longest_input(original.config) or DEFAULT_WINDOW
    for name, module in original.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            return window - module.padding_idx - 1
    return window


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
        f"{files.name} has an encoder, and is neither a causal language model nor a masked one that can be imported.",
    )
    from transformers import AutoModelForCausalLM

    return load_as_stored(files, AutoModelForCausalLM)
