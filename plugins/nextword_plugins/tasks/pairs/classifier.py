"""The sentence-pair classifier of Mou et al. (2016), "Natural Language Inference by Tree-Based Convolution and
Heuristic Matching", as Shen et al. (2019) use it for logical inference.

a, b = the backbone's output at each sentence's last token     [B,H] each
scores = linear(ELU(linear [a; b; a ⊙ b; |a − b|]))            [B,labels]
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Batch, Example, Prediction, Results, State, Supervised
from nextword.data.examples import Encoding
from nextword.errors import require, require_fraction, require_positive
from nextword.supervised import describe_labels, label_ids, percentage
from nextword.tables import row_writer
from nextword.types import Record
from nextword_plugins.kernels.cross_entropy import log_softmax
from nextword_plugins.tasks.pairs import logic
from nextword_plugins.tasks.pairs.data import PairData, are_formulas

MAX_TOKENS = 10_000  # tokens in a sentence
Answer = tuple[str, float]  # a label and its probability


class PairClassifier(Supervised):
    """Labels a pair of sentences, each read by the same backbone (Bowman et al., 2015; Mou et al., 2016)."""

    data_class = PairData

    def __init__(
        self,
        backbone: Callable[[int], Backbone],
        width: int = 128,
        inner: int = 256,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The architecture. `nextword plugins` lists them.
            width: The width of the embedding.
            inner: The width of the classifier's hidden layer.
            dropout: The rate before each of the classifier's two layers.
        """
        super().__init__(**kwargs)
        require_positive(width=width, inner=inner)
        require_fraction(dropout=dropout)
        self.make_backbone = backbone
        self.width = width
        self.inner = inner
        self.dropout_rate = dropout

    def begin(self, data: PairData) -> None:
        labels = sorted({example.target for example in data.in_files("train")})
        describe_labels(labels)
        self.build(data.tokenizer, {"labels": labels})

    def build_modules(self) -> None:
        self.labels = {label: number for number, label in enumerate(self.inventory["labels"])}
        self.embedding = nn.Embedding(len(self.tokenizer), self.width)
        self.backbone = self.make_backbone(self.width)
        self.classifier = nn.Sequential(
            nn.Dropout(self.dropout_rate),
            nn.Linear(4 * (self.backbone.output_width or self.width), self.inner),
            nn.ELU(),
            nn.Dropout(self.dropout_rate),
            nn.Linear(self.inner, len(self.labels)),
        )

    def encode(self, example: Example) -> Encoding:
        first, second = map(self.tokenizer.encode, example.source)
        longest = max(len(first), len(second))
        require(
            longest <= MAX_TOKENS, f"{example.place()}: {longest:,} tokens, and a sentence may have {MAX_TOKENS:,}."
        )
        labels = [] if example.target is None else [example.target]
        return {"first": first, "second": second, "targets": label_ids(labels, self.labels, example)}

    def read(self, sentences: Tensor) -> Tensor:
        """[N,T] -> [N,H]: each sentence's last output. The shorter half is read apart, which spares most padding."""
        lengths = (sentences >= 0).sum(1)
        order = lengths.argsort(stable=True)
        last = []
        for rows in order.chunk(2):
            tokens = sentences[rows, : lengths[rows[-1]]].clamp(min=0)
            hidden = self.backbone(self.embedding(tokens)).hidden
            last.append(hidden[torch.arange(len(rows)), lengths[rows] - 1])
        return torch.cat(last)[order.argsort()]

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        """Return the log-probabilities [B,labels]."""
        length = max(ids.size(1) for ids in given.values())
        sentences = [F.pad(given[side], (0, length - given[side].size(1)), value=-1) for side in ("first", "second")]
        a, b = self.read(torch.cat(sentences)).chunk(2)
        return log_softmax(self.classifier(torch.cat([a, b, a * b, (a - b).abs()], 1)))

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        log_probs = self.using(weights, self.forward, batch.given)
        nll = -log_probs.gather(1, batch.targets) * batch.mask
        return Prediction(log_probs[:, None], batch=batch, nll=nll, total=nll.sum(), initial=state)

    def answer(self, batch: Batch) -> list[Answer]:
        """Return each pair's likeliest label with its probability."""
        probabilities, best = self(batch.given).exp().max(1)
        labels = [self.inventory["labels"][index] for index in best.tolist()]
        return list(zip(labels, probabilities.tolist(), strict=True))

    def judge(self, examples: Sequence[Example], answers: Sequence[Answer]) -> Results:
        correct = [example.target == label for example, (label, _) in zip(examples, answers, strict=True)]
        tables = {"by label": _accuracy_table("label", [example.target for example in examples], correct)}
        if are_formulas(examples):
            bins = [logic.operators(example.source) for example in examples]
            tables["by length"] = _accuracy_table("operators", bins, correct)
        counts = [(hit, 1) for hit in correct]
        return Results({"accuracy": 100 * fmean(correct)}, tables, counts=counts, formula=percentage)

    def write(self, examples: Sequence[Example], answers: Sequence[Answer], out: IO[str], raw: bool = False) -> None:
        write = row_writer(out, "\t", raw)
        write(["label", "probability", "premise", "hypothesis"])
        for example, (label, probability) in zip(examples, answers, strict=True):
            write([label, round(probability, 4), *example.source])


def _accuracy_table(column: str, keys: Sequence[str | int], correct: list[bool]) -> list[Record]:
    """Return a row for each distinct key, with the accuracy on the examples that have it."""
    groups = defaultdict(list)
    for key, hit in zip(keys, correct, strict=True):
        groups[key].append(hit)
    return [{column: key, "examples": len(hits), "accuracy": 100 * fmean(hits)} for key, hits in sorted(groups.items())]
