"""Tasks in which each example has a right answer: tagging, translation, classification."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
import torch
from torch import distributed

from nextword import sharding
from nextword.data.batches import Batch
from nextword.data.example_data import ExampleData
from nextword.data.examples import Encoding, Example
from nextword.diagnostics import log
from nextword.errors import UserError, printable, require, suggest
from nextword.evaluation import Evaluation, Results
from nextword.task import T, Task

Answer: TypeAlias = Any
"""A model's answer for one example. Each task chooses its type: a label, a list of tags, a translation."""


class Supervised(Task):
    """A task that is evaluated by its answers. A subclass also implements `encode`, `answer`, `judge` and `write`."""

    data_class: type[ExampleData] = ExampleData

    def encode(self, example: Example) -> Encoding:
        """Turn an example into ids. If its right answer is unknown, "targets" is empty."""
        raise NotImplementedError

    def answer(self, batch: Batch) -> list[Answer]:
        """Return the model's answer for each row, using only `batch.given`."""
        raise NotImplementedError

    def judge(self, examples: Sequence[Example], answers: Sequence[Answer]) -> Results:
        """Compute a split's figures. The first is the headline, by which models are ranked: higher is better."""
        raise NotImplementedError

    def write(self, examples: Sequence[Example], answers: Sequence[Answer], out: IO[str], raw: bool = False) -> None:
        """Write the output of `nextword predict`. Unless `raw`, escape the text for terminals and spreadsheets."""
        raise NotImplementedError

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.encode = self.encode

    def evaluation(self, split: str) -> Evaluation:
        require(not self.adapters, f"Adapters act on running text, which {type(self).__name__} does not read.")
        return SupervisedEvaluation(self, self.data.split(split).raw)

    def on_predict_start(self) -> None:
        sharding.gather(self)

    def predict_step(self, batch: Batch) -> dict[int, Answer]:
        """Return the answers by the index of their example."""
        return dict(zip(batch.examples, self.answer(batch), strict=False))


class SupervisedEvaluation(Evaluation):
    """Collects each example's answer and loss from all processes, so that no figure depends on the batching."""

    def __init__(self, task: Supervised, examples: Sequence[Example]) -> None:
        self.task = task
        self.examples = examples
        self.rows: dict[int, tuple[Answer, float, int]] = {}  # by example: the answer, the loss, the number of targets

    def update(self, batch: Batch) -> None:
        output = self.task.predict(batch, self.task.start(batch))
        losses = output.nll.cpu().double().sum(1).tolist()
        rows = zip(self.task.answer(batch), losses, batch.mask.sum(1).tolist(), strict=True)
        self.rows |= zip(batch.examples, rows, strict=False)  # an idle process has a row, but no example

    def finish(self) -> Results:
        rows = gathered([self.rows])
        if not rows:
            return Results({})
        answers, losses, counts = zip(*rows.values(), strict=True)
        results = self.task.judge([self.examples[index] for index in rows], answers)
        results.headline = next(iter(results.numbers))
        results.numbers |= {"examples": len(rows), "tokens": sum(counts), "nll": math.fsum(losses) / sum(counts)}
        results.lines = torch.tensor([losses, counts], dtype=torch.float64)
        return results


def percentage(counts: Sequence[float]) -> float:
    """Return 100 × part / whole for `counts` = (part, whole). Use it as the `formula` of `Results`."""
    return 100 * counts[0] / max(counts[1], 1)


def describe_labels(labels: Sequence[str], what: str = "labels") -> None:
    """Log the labels of a new model, so that the user notices at once if the wrong column was read."""
    listed = textwrap.shorten(" ".join(labels), 100, placeholder=" ...")
    log.info(printable(f"{len(labels):,} {what}: {listed}"))


def label_ids(labels: Sequence[str], known: Mapping[str, int], example: Example) -> np.ndarray:
    """Look an example's labels up in `known`. An unknown label raises `UserError` with its file and line."""
    for index, label in enumerate(labels):
        if label not in known:
            raise UserError(
                f"{example.place(index)}: the label {label[:50]} was not seen in training.{suggest(label, known)}"
            )
    return np.array([known[label] for label in labels], np.int32)


def gathered(batches: Iterable[dict[int, T]]) -> dict[int, T]:
    """Merge the values of all batches on all processes into one mapping, sorted by the index of the example."""
    merged: dict[int, T] = {}
    for values in batches:
        merged |= values
    if distributed.is_available() and distributed.is_initialized():
        by_process = [merged] * distributed.get_world_size()
        distributed.all_gather_object(by_process, merged)  # replaces each entry
        for values in by_process:
            merged |= values
    return dict(sorted(merged.items()))
