"""The text format of Mikolov et al. (2013), "Efficient Estimation of Word Representations in Vector Space"."""

from pathlib import Path

from nextword import Exporter, LanguageModel, Model, Task
from nextword.data.vectors import write_vectors


class Word2Vec(Exporter):
    """The output layer's word vectors, in word2vec's text format."""

    default = True

    def objection(self, task: Task) -> str | None:
        has_vectors = isinstance(task, LanguageModel) and task.lexicon.word_vectors() is not None
        return None if has_vectors else f"{type(task).__name__} has no word vectors."

    def write(self, model: Model, path: Path) -> None:
        write_vectors(path, model.task.tokenizer.labels(), model.task.lexicon.word_vectors())
