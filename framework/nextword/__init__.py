"""Train any language model on your own text, and get exact, comparable numbers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # isort: off
    from nextword.contracts import (
        Adapter as Adapter,
        Backbone as Backbone,
        Chart as Chart,
        Encoder as Encoder,
        Findings as Findings,
        Imported as Imported,
        Importer as Importer,
        Lexicon as Lexicon,
        Output as Output,
        Prediction as Prediction,
        Probe as Probe,
        Regularizer as Regularizer,
        State as State,
    )
    from nextword.data.batches import Batch as Batch
    from nextword.data.example_data import ExampleData as ExampleData
    from nextword.data.examples import Example as Example
    from nextword.data.text_data import TextData as TextData
    from nextword.data.tokenizers import Tokenizer as Tokenizer
    from nextword.errors import UserError as UserError
    from nextword.evaluation import Results as Results
    from nextword.language_model import LanguageModel as LanguageModel
    from nextword.runs.model import Exporter as Exporter, Model as Model, load as load, score as score
    from nextword.runs.run import Run as Run, fit as fit
    from nextword.schedules import Schedule as Schedule
    from nextword.supervised import Supervised as Supervised
    from nextword.task import Task as Task
    # isort: on

# Names are imported on first use, so that `nextword --help` need not wait for torch.
_MODULES = {
    "contracts": [
        "Adapter",
        "Backbone",
        "Chart",
        "Encoder",
        "Findings",
        "Imported",
        "Importer",
        "Lexicon",
        "Output",
        "Prediction",
        "Probe",
        "Regularizer",
        "State",
    ],
    "data.batches": ["Batch"],
    "data.example_data": ["ExampleData"],
    "data.examples": ["Example"],
    "data.text_data": ["TextData"],
    "data.tokenizers": ["Tokenizer"],
    "errors": ["UserError"],
    "evaluation": ["Results"],
    "language_model": ["LanguageModel"],
    "runs.model": ["Exporter", "Model", "load", "score"],
    "runs.run": ["Run", "fit"],
    "schedules": ["Schedule"],
    "supervised": ["Supervised"],
    "task": ["Task"],
}


__all__ = sorted(name for names in _MODULES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"nextword.{module}"), name)
    raise AttributeError(f"module 'nextword' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
