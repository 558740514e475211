"""A tagger's tags or a translator's translation for a sentence of your own."""

from pathlib import Path
from typing import Any, Self

from nextword import ExampleData, Findings, Model, Probe
from nextword.errors import require


class Predictions(Probe):
    """A tagger's or a translator's answer for one sentence."""

    needs = ()
    example_model = "Tagger"

    def __init__(self, text: str) -> None:
        """
        Args:
            text: The sentence.
        """
        self.text = text

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls("a b c")

    @classmethod
    def view(cls, task: Any, data: Any, text: str, word: str | None) -> Findings | None:
        return cls(text).measure(task, data) if isinstance(data, ExampleData) else None

    def check(self, task: Any) -> None:
        require(not task.reads_lines, "Predictions is for taggers and translators. For a language model, use `score`.")

    def measure(self, task: Any, data: Any) -> Findings:
        (answer,) = Model(task, data=data).predict([self.text])
        source = data.as_source(self.text)
        if isinstance(answer, list) and len(answer) == len(source):
            tagged = enumerate(zip(source, answer, strict=True), 1)
            rows = [{"word_number": number, "word": word, "tag": tag} for number, (word, tag) in tagged]
            return Findings(tables={"tags": rows})
        return Findings(tables={"answer": [{"sentence": self.text, "answer": str(answer)}]})
