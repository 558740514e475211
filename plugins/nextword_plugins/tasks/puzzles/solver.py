"""A causal model that answers a puzzle's questions as it reads them.

scores = linear(backbone(embedding(symbols)))        at the symbols that are asked; [B,questions,labels]
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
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

LONGEST = 100_000  # symbols in a puzzle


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
        self.make_backbone, self.width = backbone, width

    def begin(self, data: Puzzle) -> None:
        labels = sorted({answer for example in data.alphabet() for answer in example.target.split()})
        self.build(data.tokenizer, {"labels": labels, "longest": max(map(length_of, data.examples("train")))})

    def build_modules(self) -> None:
        self.labels = {label: number for number, label in enumerate(self.inventory["labels"])}
        self.embedding, self.backbone = nn.Embedding(len(self.tokenizer), self.width), self.make_backbone(self.width)
        self.output = nn.Linear(self.backbone.output_width or self.width, len(self.labels))
        self.roles = {"output.weight": "tables"}

    def encode(self, example: Example) -> Encoding:
        symbols, answers, place = example.source.split(), (example.target or "").split(), example.place()
        asked = [index for index, symbol in enumerate(symbols) if symbol[-1] == "?"]
        require(len(symbols) <= LONGEST, f"{place}: {len(symbols):,} symbols, and a puzzle may have {LONGEST:,}.")
        require(
            asked and "?" not in symbols, f"{place}: end each symbol that is asked with a question mark, as in k3?."
        )
        matched = example.target is None or len(answers) == len(asked)
        require(matched, f"{place}: {len(asked)} symbols are asked, and there are {len(answers)} answers.")
        ids = label_ids(unmarked(example.source).split(), self.tokenizer.index, example)
        return {"symbols": ids, "asked": np.array(asked), "targets": label_ids(answers, self.labels, example)}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        """The log-probabilities [B,questions,labels]."""
        hidden = self.backbone(self.embedding(given["symbols"].clamp(min=0))).hidden  # [B,T,H]
        asked = given["asked"].clamp(min=0)[..., None].expand(-1, -1, hidden.size(2))
        return log_softmax(self.output(hidden.gather(1, asked)))

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        log_probs = self.using(weights, self.forward, batch.given)
        nll = -log_probs.gather(2, (batch.targets * batch.mask)[..., None])[..., 0] * batch.mask
        return Prediction(log_probs, batch=batch, nll=nll, total=nll.sum(), initial=state)

    def answer(self, batch: Batch) -> list[list[str]]:
        rows = zip(self(batch.given).argmax(2).tolist(), (batch.given["asked"] >= 0).sum(1).tolist(), strict=True)
        return [[self.inventory["labels"][number] for number in best[:count]] for best, count in rows]

    def judge(self, examples: Sequence[Example], answers: Sequence[list[str]]) -> Results:
        """`accuracy` is at the lengths of training, and `accuracy_beyond` at all greater ones."""
        by_length: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
        counts, longest = [], self.inventory["longest"]
        for example, given in zip(examples, answers, strict=True):
            right = sum(map(str.__eq__, given, example.target.split()))
            by_length[length_of(example)] += right, len(given), 1
            counts.append((right, len(given)) if length_of(example) <= longest else (0, 0))
        within, every = np.sum(counts, 0), np.sum([*by_length.values()], 0)[:2]
        require(within[1], f"Every puzzle here is longer than training's {longest} symbols. Add some that are not.")
        results = Results({"accuracy": percentage(within.tolist())}, counts=counts, formula=percentage)
        if every[1] > within[1]:
            results.numbers["accuracy_beyond"] = percentage((every - within).tolist())
        results.tables["by length"] = [
            {"length": length, "examples": int(own[2]), "accuracy": percentage(own.tolist())}
            for length, own in sorted(by_length.items())
        ]
        return results

    def write(self, examples: Sequence[Example], answers: Sequence[Any], out: IO[str], raw: bool = False) -> None:
        write = row_writer(out, "\t", raw)
        write(["symbols", "answers"])
        for example, given in zip(examples, answers, strict=True):
            write([example.source, " ".join(given)])


def length_of(example: Example) -> int:
    return example.source.count(" ") + 1
