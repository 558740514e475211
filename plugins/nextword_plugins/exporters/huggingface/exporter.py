"""Exports a folder that Hugging Face's `transformers` loads."""

import os
import re
import shutil
from pathlib import Path

import torch

from nextword import Exporter, Model, Task, UserError
from nextword.errors import require, require_package
from nextword.files import new_folder
from nextword_plugins.models.masked.masked_lm import MaskedLM
from nextword_plugins.models.ngrams import NgramLexicon


class HuggingFace(Exporter):
    """A neural language model as a folder for `transformers`, with its tokenizer and a model card."""

    writes_folder = True

    def objection(self, task: Task) -> str | None:
        if not task.reads_lines:
            return f"{type(task).__name__} is not a model of running text."
        if isinstance(getattr(task, "lexicon", None), NgramLexicon):
            return f"{type(task).__name__} is an n-gram model, and this format is for neural ones."
        return None

    def write(self, model: Model, path: Path) -> None:
        require_package("transformers", "huggingface")
        from nextword_plugins.exporters.huggingface import folder, masked, masked_llama

        with new_folder(path) as partial, torch.random.fork_rng(devices=[]):
            try:
                require(model.origin, "the model has no stored config. Open its checkpoint with nextword.load.")
                require(not model.task.training, "it is in training mode. Call model.task.eval() first.")
                if isinstance(model.task, MaskedLM):
                    masked_llama.write(model, partial)
                elif "text" in model.task.offers:
                    folder.write(model, partial)
                else:
                    masked.write(model, partial)
                for weights in partial.glob("*.safetensors"):  # which that library leaves readable by their owner alone
                    shutil.copymode(partial / "README.md", weights)
            except UserError as error:
                raise UserError(f"Cannot export as HuggingFace: {error}") from None
            except Exception as error:  # safetensors and tokenizers report a full disk in errors of their own
                if number := re.search(r"os error (\d+)", str(error)):
                    raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
                raise
