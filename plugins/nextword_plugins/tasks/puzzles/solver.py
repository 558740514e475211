"""A causal model that answers a puzzle's questions as it reads them.

scores = linear(backbone(embedding(symbols)))        at the symbols that are asked; [B,questions,labels]
"""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import eq
from typing import IO, Any

import numpy as np
from torch import Tensor, nn

from nextword import Backbone, Batch, Example, Prediction, Results, State, Supervised
from nextword.data.examples import Encoding
from nextword.errors import require, require_positive
from nextword.supervised import label_ids, percentage
from nextword.tables import row_writer
from nextword_plugins.architectures.lstm import LSTM
from nextword_plugins.kernels.cross_entropy import log_softmax
from nextword_plugins.tasks.puzzles.data import Puzzle, unmarked

MAX_SYMBOLS = 100_000  # symbols in a puzzle


class Solver(Supervised):
    """Reads a puzzle with any backbone, and is trained and judged on the answers alone."""

    data_class = Puzzle

    def __init__(self, backbone: Callable[[int], Backbone] = LSTM, width: int = 64, **kwargs: Any) -> None:
        """
        Args:
            backbone: The architecture. `nextword plugins` lists them.
            width: The width of the embedding.
        """
        super().__init__(**kwargs)
        require_positive(width=width)
        self.make_backbone = backbone
        self.width = width

    def begin(self, data: Puzzle) -> None:
        labels = sorted({answer for example in data.alphabet() for answer in example.target.split()})
        longest = max(map(length_of, data.examples("train")))
        self.build(data.tokenizer, {"labels": labels, "longest": longest})

    def build_modules(self) -> None:
        self.labels = {label: number for number, label in enumerate(self.inventory["labels"])}
        self.embedding = nn.Embedding(len(self.tokenizer), self.width)
        self.backbone = self.make_backbone(self.width)
        self.output = nn.Linear(self.backbone.output_width or self.width, len(self.labels))
        self.roles = {"output.weight": "tables"}

    def encode(self, example: Example) -> Encoding:
        symbols = example.source.split()
        answers = (example.target or "").split()
        place = example.place()
        asked = [index for index, symbol in enumerate(symbols) if symbol[-1] == "?"]
        require(
            len(symbols) <= MAX_SYMBOLS, f"{place}: {len(symbols):,} symbols, and a puzzle may have {MAX_SYMBOLS:,}."
        )
        require(
            asked and "?" not in symbols, f"{place}: end each symbol that is asked with a question mark, as in k3?."
        )
        matched = example.target is None or len(answers) == len(asked)
        require(matched, f"{place}: {len(asked)} symbols are asked, and there are {len(answers)} answers.")
        ids = label_ids(unmarked(example.source).split(), self.tokenizer.index, example)
        return {"symbols": ids, "asked": np.array(asked), "targets": label_ids(answers, self.labels, example)}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        """Return the log-probabilities [B,questions,labels]."""
        hidden = self.backbone(self.embedding(given["symbols"].clamp(min=0))).hidden  # [B,T,H]
        asked = given["asked"].clamp(min=0)[..., None].expand(-1, -1, hidden.size(2))
        return log_softmax(self.output(hidden.gather(1, asked)))

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        log_probs = self.using(weights, self.forward, batch.given)
        nll = -log_probs.gather(2, (batch.targets * batch.mask)[..., None])[..., 0] * batch.mask
        return Prediction(log_probs, batch=batch, nll=nll, total=nll.sum(), initial=state)

    def answer(self, batch: Batch) -> list[list[str]]:
        best = self(batch.given).argmax(2).tolist()
        counts = (batch.given["asked"] >= 0).sum(1).tolist()
        labels = self.inventory["labels"]
        return [[labels[index] for index in row[:count]] for row, count in zip(best, counts, strict=True)]

    def judge(self, examples: Sequence[Example], answers: Sequence[list[str]]) -> Results:
        """Report `accuracy` at the lengths of training, and `accuracy_beyond` at all greater ones."""
        longest = self.inventory["longest"]
        lengths = np.array([length_of(example) for example in examples])
        counts = np.zeros((len(examples), 2), int)  # each puzzle's right answers and questions
        for row, example, answer in zip(counts, examples, answers, strict=True):
            row[:] = sum(map(eq, answer, example.target.split())), len(answer)

        def accuracy(selected: np.ndarray) -> float:
            return percentage(counts[selected].sum(0).tolist())

        within = lengths <= longest
        require(within.any(), f"All these puzzles are longer than the {longest} symbols of training. Add shorter ones.")
        numbers = {"accuracy": accuracy(within)}
        if not within.all():
            numbers["accuracy_beyond"] = accuracy(~within)
        table = [
            {"length": length, "examples": count, "accuracy": accuracy(lengths == length)}
            for length, count in sorted(Counter(lengths.tolist()).items())
        ]
        return Results(numbers, {"by length": table}, counts=(counts * within[:, None]).tolist(), formula=percentage)

    def write(self, examples: Sequence[Example], answers: Sequence[list[str]], out: IO[str], raw: bool = False) -> None:
        write = row_writer(out, "\t", raw)
        write(["symbols", "answers"])
        for example, answer in zip(examples, answers, strict=True):
            write([example.source, " ".join(answer)])


def length_of(example: Example) -> int:
    """Return a puzzle's number of symbols."""
    return example.source.count(" ") + 1
