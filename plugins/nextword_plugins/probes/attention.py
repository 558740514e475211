"""The alignment pictures of Bahdanau et al. (2015), "Neural Machine Translation by Jointly Learning to Align and
Translate": which source tokens the decoder weighs while it writes each token of its own translation.
"""

from typing import Any

from torch import Tensor

from nextword import Example, Findings, Probe
from nextword.advice import warn_of_unknown
from nextword.errors import require, require_positive
from nextword_plugins.probes.passages import SplitName, spread

LONGEST = 150  # tokens that a picture can hold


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
        self.texts, self.count, self.split = [text] if isinstance(text, str) else text, count, split

    def check(self, task: Any) -> None:
        require(task.backbone.attends, "Attention draws where a translator looks in its source, and this one does not.")

    def measure(self, task: Any, data: Any) -> Findings:
        examples = [] if self.texts else data.examples(self.split)
        texts = self.texts or [examples[index].source for index in spread(range(len(examples)), self.count)]
        warn_of_unknown(task, map(data.as_source, texts), "the sentences", data)
        found, labels, entropies = Findings(), task.tokenizer.labels(), []
        for number, text in enumerate(map(data.as_source, texts), 1):
            source = data.encoded([Example(text)]).batch([0]).given["source"][0].to(task.device)
            require(len(source) <= LONGEST, f"A picture holds {LONGEST} tokens, and sentence {number} has more.")
            tokens = task.search(source)[0].tokens
            batch = task.conditioned(source, tokens)
            weights = task.predict(batch, task.start(batch)).extras["attention"][0].float().cpu()  # [T,S]
            names = [[labels[token] for token in side] for side in (source.tolist(), tokens)]
            found.figures[f"sentence {number}"] = draw(weights, *names)
            found.tables.setdefault("translations", []).append({"source": text, "translation": task.text(tokens)})
            entropies += (-weights.xlogy(weights).sum(1)).tolist()
        found.numbers["attention_entropy"] = sum(entropies) / len(entropies)
        return found


def draw(weights: Tensor, source: list[str], target: list[str]) -> Any:
    from nextword import plots

    figure, axes = plots.canvas(2.2 + 0.22 * len(source), 1.4 + 0.22 * len(target))
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, vmax=1), label="attention", shrink=0.7)
    axes.set_xticks(range(len(source)), source, rotation=90)
    axes.set_yticks(range(len(target)), target)
    axes.xaxis.tick_top()
    axes.grid(False)
    return figure
