"""Checks of tasks that learn from examples, and of their data."""

import torch
from torch import Tensor

from nextword.data.example_data import ExampleData
from nextword.data.examples import Examples
from nextword.supervised import Supervised
from nextword.task import Task
from nextword.testing.assertions import expect, expect_close, expect_gradients, save_and_load
from nextword.testing.context import CheckContext


def _task_and_examples(context: CheckContext) -> tuple[Supervised, Examples, list[int]]:
    """Return the trained task, its training examples, and the indices of the first few."""
    assert isinstance(context.task, Supervised) and isinstance(context.data, ExampleData)
    examples = context.data.split("train")
    return context.task, examples, list(range(len(examples.raw)))[:8]


def _losses(task: Task, examples: Examples, rows: list[int]) -> Tensor:
    """Return the loss of each of these examples, read as one batch."""
    batch = examples.batch(rows)
    return task.predict(batch, task.start(batch)).nll.sum(1)


def _answers(task: Supervised, examples: Examples, rows: list[int]) -> list[object]:
    return list(map(_without_scores, task.answer(examples.batch(rows))))


def _without_scores(answer: object) -> object:
    """Return an answer without its floats, whose last digits may differ between batches."""
    if isinstance(answer, float):
        return None
    if isinstance(answer, list | tuple):
        return list(map(_without_scores, answer))
    return answer


def no_output_depends_on_the_batch(context: CheckContext) -> None:
    task, examples, rows = _task_and_examples(context)
    losses_alone = torch.cat([_losses(task, examples, [row]) for row in rows])
    expect_close(_losses(task, examples, rows), losses_alone, "an example's loss changes with the other rows")
    answers_alone = [_answers(task, examples, [row])[0] for row in rows]
    expect(_answers(task, examples, rows) == answers_alone, "an answer changes with the other rows")
    expect(_losses(task, examples, []).sum() == 0, "a row without targets has a loss")


def answers_without_the_right_answers(context: CheckContext) -> None:
    task, examples, rows = _task_and_examples(context)
    unlabelled = task.data.encoded([example._replace(target=None) for example in examples.raw])
    same = _answers(task, unlabelled, rows) == _answers(task, examples, rows)
    expect(same, "an answer changes when the right one is unknown")


def gradients_reach_every_parameter(context: CheckContext) -> None:
    task, examples, rows = _task_and_examples(context)
    expect_gradients(task, lambda: _losses(task, examples, rows).sum())


def survives_save_and_load(context: CheckContext) -> None:
    task, examples, rows = _task_and_examples(context)
    copy = context.new_task()
    copy.build(task.tokenizer, save_and_load(task.inventory))
    copy.load_state_dict(save_and_load(task.state_dict()))
    problem = "the `state_dict` and the inventory do not hold the whole model"
    expect_close(_losses(task, examples, rows), _losses(copy.eval(), examples, rows), problem)


def reads_its_example(context: CheckContext) -> None:
    data = context.plugin.example(context.folder)
    expect(all(example.target is not None for example in data.examples("train")), "an example has no answer")
    expect(len(data.tokenizer) > 2, "its vocabulary is empty")


def reads_the_same_each_time(context: CheckContext) -> None:
    first, second = (context.plugin.example(context.folder).examples("valid") for _ in range(2))
    expect(first == second, "a second reading gives other validation examples")


def names_each_examples_line(context: CheckContext) -> None:
    examples = context.plugin.example(context.folder).examples("train")
    expect(len({example.place() for example in examples}) == len(examples), "two examples give the same file and line")


TASK_CHECKS = [
    no_output_depends_on_the_batch,
    answers_without_the_right_answers,
    gradients_reach_every_parameter,
    survives_save_and_load,
]
DATA_CHECKS = [reads_the_same_each_time, names_each_examples_line]
