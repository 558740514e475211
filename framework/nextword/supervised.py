"""Tasks in which each example has a right answer: tagging, translation, classification."""

import logging
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
import torch
from torch import distributed

from nextword import sharding
from nextword.data.batches import Batch
from nextword.data.example_data import ExampleData
from nextword.data.examples import Encoding, Example
from nextword.errors import UserError, printable, require, suggest
from nextword.evaluation import Evaluation, Results
from nextword.task import Task

log = logging.getLogger(__name__)


class Supervised(Task):
    """Trains like any `Task`, and is judged by its answers: add `encode`, `answer`, `judge` and `write`."""

    data_class: type[ExampleData] = ExampleData

    def encode(self, example: Example) -> Encoding:
        """The example as ids. Without a known answer, its "targets" are empty."""
        raise NotImplementedError

    def answer(self, batch: Batch) -> list[Any]:
        """The model's answer for each row, from `batch.given` alone."""
        raise NotImplementedError

    def judge(self, examples: Sequence[Example], answers: Sequence[Any]) -> Results:
        """The figures of a split. Higher is better for the first, which is the task's headline."""
        raise NotImplementedError

    def write(self, examples: Sequence[Example], answers: Sequence[Any], out: IO[str], raw: bool = False) -> None:
        """What `predict` prints. Unless `raw`, the text is made safe for terminals and spreadsheets."""
        raise NotImplementedError

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.encode = self.encode

    def evaluation(self, split: str) -> Evaluation:
        require(not self.adapters, f"Adapters act on running text, which {type(self).__name__} does not read.")
        return SupervisedEvaluation(self, self.data.split(split).raw)

    def on_predict_start(self) -> None:
        sharding.gather(self)

    def predict_step(self, batch: Batch) -> dict[int, Any]:
        """The answers by example."""
        return dict(zip(batch.examples, self.answer(batch), strict=False))


class SupervisedEvaluation(Evaluation):
    """Collects each example's answer and loss from all processes, so no figure depends on the batches."""

    def __init__(self, task: Supervised, examples: Sequence[Example]) -> None:
        self.task, self.examples = task, examples
        self.found: dict[int, tuple[Any, float, int]] = {}

    def update(self, batch: Batch) -> None:
        losses = self.task.predict(batch, self.task.start(batch)).nll.double().sum(1).tolist()
        rows = zip(self.task.answer(batch), losses, batch.mask.sum(1).tolist(), strict=True)
        self.found |= zip(batch.examples, rows, strict=False)

    def finish(self) -> Results:
        found = gathered([self.found])
        if not found:
            return Results({})
        answers, losses, counts = zip(*found.values(), strict=True)
        results = self.task.judge([self.examples[index] for index in found], answers)
        results.headline = next(iter(results.numbers))
        results.numbers |= {"examples": len(found), "tokens": sum(counts), "nll": math.fsum(losses) / sum(counts)}
        results.lines = torch.tensor([losses, counts], dtype=torch.float64)
        return results


def percentage(counts: Sequence[float]) -> float:
    """The `formula` of results whose `counts` are a part and its whole."""
    return 100 * counts[0] / max(counts[1], 1)


def describe_labels(labels: Sequence[str], what: str = "labels") -> None:
    """Tell the user what a new model will choose among, which shows a wrong column at once."""
    log.info(printable(f"{len(labels):,} {what}: {textwrap.shorten(' '.join(labels), 100, placeholder=' ...')}"))


def label_ids(labels: Sequence[str], known: Mapping[str, int], example: Example) -> np.ndarray:
    """The ids of an example's labels, by `known`. A label that is not there is refused with its file and line."""
    for index, label in enumerate(labels):
        if label not in known:
            raise UserError(
                f"{example.place(index)}: the label {label[:50]} was not seen in training.{suggest(label, known)}"
            )
    return np.array([known[label] for label in labels], np.int32)


def gathered(parts: Iterable[dict[int, Any]]) -> dict[int, Any]:
    """What all processes have found, in the order of the examples."""
    shares = [{index: value for part in parts for index, value in part.items()}]
    if distributed.is_available() and distributed.is_initialized():
        own, shares = shares[0], shares * distributed.get_world_size()
        distributed.all_gather_object(shares, own)
    return dict(sorted((item for share in shares for item in share.items()), key=lambda item: item[0]))
