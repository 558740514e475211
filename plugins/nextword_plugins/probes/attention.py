"""The alignment pictures of Bahdanau et al. (2015), "Neural Machine Translation by Jointly Learning to Align and
Translate": which source tokens the decoder weighs while it writes each token of its own translation.
"""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from nextword import Example, Findings, Probe
from nextword.advice import warn_of_unknown
from nextword.errors import require, require_positive
from nextword_plugins.probes.passages import SplitName, spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TOKENS = 150  # tokens that a picture can hold


class Attention(Probe):
    """Draws where a translation model looks in the source for each token (Bahdanau et al., 2015)."""

    needs = ("source",)
    example_model = "Translator"
    panels = ("attention_entropy",)
    pictures = ("sentence 1",)

    def __init__(self, text: list[str] | str | None = None, count: int = 3, split: SplitName = "valid") -> None:
        """
        Args:
            text: Sentences to translate. By default some from the split.
            count: How many to take from the split.
            split: Where to take them from.
        """
        require_positive(count=count)
        self.texts = [text] if isinstance(text, str) else text
        self.count = count
        self.split = split

    @classmethod
    def view(cls, task: Any, data: Any, text: str, word: str | None) -> Findings | None:
        if not task.backbone.attends:
            return None
        (figure,) = cls(text).measure(task, data).figures.values()
        return Findings(figures={"Where it looks in the source for each token": figure})

    def check(self, task: Any) -> None:
        require(
            task.backbone.attends, "Attention needs a translator that attends to its source, and this one does not."
        )

    def measure(self, task: Any, data: Any) -> Findings:
        texts = self.texts
        if not texts:
            examples = data.examples(self.split)
            texts = [examples[index].source for index in spread(range(len(examples)), self.count)]
        texts = [data.as_source(text) for text in texts]
        warn_of_unknown(task, texts, "the sentences", data)
        findings = Findings()
        labels = task.tokenizer.labels()
        entropies = []
        for number, text in enumerate(texts, 1):
            source = data.encoded([Example(text)]).batch([0]).given["source"][0].to(task.device)
            require(
                len(source) <= MAX_TOKENS, f"Sentence {number} is too long to draw: the limit is {MAX_TOKENS} tokens."
            )
            tokens = task.search(source)[0].tokens
            batch = task.conditioned(source, tokens)
            weights = task.predict(batch, task.start(batch)).extras["attention"][0].float().cpu()  # [T,S]
            names = [[labels[token] for token in side] for side in (source.tolist(), tokens)]
            findings.figures[f"sentence {number}"] = draw(weights, *names)
            findings.tables.setdefault("translations", []).append({"source": text, "translation": task.text(tokens)})
            entropies += (-weights.xlogy(weights).sum(1)).tolist()
        findings.numbers["attention_entropy"] = sum(entropies) / len(entropies)
        return findings


def draw(weights: Tensor, source: list[str], target: list[str]) -> "Figure":
    """Draw the attention weights [T,S] as a heat map, with the source along the top."""
    from nextword import plots

    figure, axes = plots.canvas(2.2 + 0.22 * len(source), 1.4 + 0.22 * len(target))
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, vmax=1), label="attention", shrink=0.7)
    axes.set_xticks(range(len(source)), [*map(plots.plain, source)], rotation=90)
    axes.set_yticks(range(len(target)), [*map(plots.plain, target)])
    axes.xaxis.tick_top()
    axes.grid(False)
    return figure
