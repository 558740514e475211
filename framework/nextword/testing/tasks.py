"""Checks of tasks that learn from examples, of their data, and of encoders."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextword import registry
from nextword.testing.verdicts import expect, expect_equal, expect_gradients, fit, through_a_file


def built(plugin: type, *arguments: Any, **settings: Any) -> Any:
    """An instance, around an LSTM if it takes a backbone."""
    if "backbone" in inspect.signature(plugin).parameters:
        settings = {"backbone": registry.load("LSTM")} | settings
    return plugin(*arguments, **settings)


@dataclass
class Subject:
    plugin: Any
    width: int
    settings: dict[str, Any]
    folder: Path

    def new_task(self) -> Any:
        return built(self.plugin, **self.settings, width=self.width)

    def train(self) -> None:
        self.task, self.data = self.new_task(), self.plugin.data_class.example(self.folder)
        fit(self.task, self.data)
        self.examples = self.data.split("train")
        self.rows = list(range(len(self.examples.raw)))[:8]

    def losses(self, rows: list[int], task: Any = None) -> Tensor:
        task, batch = task or self.task, self.examples.batch(rows)
        return task.predict(batch, task.start(batch)).nll.sum(1)

    def answers(self, rows: list[int]) -> list[Any]:
        return _without_scores(self.task.answer(self.examples.batch(rows)))


def _without_scores(answer: Any) -> Any:
    """Their last digits may differ between batches."""
    if isinstance(answer, list | tuple):
        return [_without_scores(part) for part in answer if not isinstance(part, float)]
    return answer


def trains(subject: Subject) -> None:
    subject.train()


def no_output_depends_on_the_batch(subject: Subject) -> None:
    rows = subject.rows
    alone = torch.cat([subject.losses([row]) for row in rows])
    expect_equal(subject.losses(rows), alone, "an example's loss changes with the other rows")
    expect(
        subject.answers(rows) == [subject.answers([row])[0] for row in rows], "an answer changes with the other rows"
    )
    expect(subject.losses([]).sum() == 0, "a row without targets has a loss")


def answers_without_the_right_answers(subject: Subject) -> None:
    blind = subject.data.encoded([example._replace(target=None) for example in subject.examples.raw])
    answers = _without_scores(subject.task.answer(blind.batch(subject.rows)))
    expect(answers == subject.answers(subject.rows), "an answer changes when the right one is unknown")


def gradients_reach_every_parameter(subject: Subject) -> None:
    expect_gradients(subject.task, lambda: subject.losses(subject.rows).sum())


def survives_save_and_load(subject: Subject) -> None:
    copy = subject.new_task()
    copy.build(subject.task.tokenizer, through_a_file(subject.task.inventory))
    copy.load_state_dict(through_a_file(subject.task.state_dict()))
    loaded = subject.losses(subject.rows, copy.eval())
    expect_equal(subject.losses(subject.rows), loaded, "the `state_dict` and the inventory do not hold the whole model")


def reads_its_example(subject: Subject) -> None:
    data = subject.plugin.example(subject.folder)
    expect(all(example.target is not None for example in data.examples("train")), "an example has no answer")
    expect(len(data.tokenizer) > 2, "its vocabulary is empty")


def reads_the_same_each_time(subject: Subject) -> None:
    first, second = (subject.plugin.example(subject.folder).examples("valid") for _ in range(2))
    expect(first == second, "a second reading gives other validation examples")


def names_each_examples_line(subject: Subject) -> None:
    examples = subject.plugin.example(subject.folder).examples("train")
    expect(len({example.place() for example in examples}) == len(examples), "two examples give the same file and line")


def _encode(subject: Subject) -> tuple[Any, Tensor, Tensor]:
    encoder = built(subject.plugin, subject.width, **subject.settings).eval()
    return encoder, torch.randn(3, 7, subject.width), torch.arange(7) < torch.tensor([[7], [4], [1]])


def gives_its_output_width(subject: Subject) -> None:
    encoder, x, mask = _encode(subject)
    expect(encoder(x, mask).shape == (3, 7, encoder.output_width), "the output is not [B,T,output_width]")


def ignores_padding_and_other_rows(subject: Subject) -> None:
    encoder, x, mask = _encode(subject)
    hidden = encoder(x, mask)
    for row, length in enumerate(mask.sum(1).tolist()):
        own = slice(row, row + 1), slice(length)
        alone = encoder(x[own], mask[own])
        expect_equal(hidden[own], alone, "a row's output changes in a batch")
        expect_equal(encoder.summary(hidden, mask)[own[0]], encoder.summary(alone, mask[own]), "its summary changes")


def gradients_reach_all_of_it(subject: Subject) -> None:
    encoder, x, mask = _encode(subject)
    expect_gradients(encoder, lambda: encoder(x, mask)[mask].sin().sum())


TASK_CHECKS = [
    no_output_depends_on_the_batch,
    answers_without_the_right_answers,
    gradients_reach_every_parameter,
    survives_save_and_load,
]
DATA_CHECKS = [reads_its_example, reads_the_same_each_time, names_each_examples_line]
ENCODER_CHECKS = [gives_its_output_width, ignores_padding_and_other_rows, gradients_reach_all_of_it]
