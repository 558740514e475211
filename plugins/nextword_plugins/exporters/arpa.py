"""The format in which KenLM and SRILM keep a back-off n-gram model."""

from pathlib import Path

from nextword import Exporter, Model, Task
from nextword_plugins.models.arpa import writer
from nextword_plugins.models.backoff import Backoff


class ARPA(Exporter):
    """A back-off n-gram model, such as Kneser-Ney, as an ARPA file."""

    default = True
    example_model = "KneserNey"

    def objection(self, task: Task) -> str | None:
        backs_off = isinstance(getattr(task, "lexicon", None), Backoff)
        return None if backs_off else f"{type(task).__name__} is not a back-off n-gram model."

    def write(self, model: Model, path: Path) -> None:
        writer.write(path, model.task.lexicon, model.task.tokenizer)
