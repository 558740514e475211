"""Checks of optimizers and schedules."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from nextword.task import Task
from nextword.testing.assertions import expect, expect_same_weights
from nextword.testing.context import CheckContext, quiet_trainer
from nextword.training.groups import Group, Groups, groups_of
from nextword.types import Config

RESUME_STEP = 3


class _RecordSettings(Callback):
    """Records the settings of the optimizer's first parameter group, such as "lr", at each step."""

    def __init__(self) -> None:
        self.steps: list[Config] = []

    def on_before_optimizer_step(self, trainer: Trainer, *_: object) -> None:
        self.steps.append({key: value for key, value in groups_of(trainer)[0].items() if key != "params"})


def _new_task(context: CheckContext, **arguments: Any) -> Task:
    """Return a built task with the plugin as its optimizer or schedule, and with the same weights each time."""
    torch.manual_seed(0)
    if issubclass(context.plugin, torch.optim.Optimizer):
        task = context.new_task(optimizer=context.make, **arguments)
    else:
        task = context.new_task(schedule=context.make(), **arguments)
    task.build(context.new_text().tokenizer)
    return task


def _fit(context: CheckContext, task: Task, *callbacks: Callback, resume: bool = False) -> list[Config]:
    """Train the task, and return the optimizer's settings at each step."""
    record = _RecordSettings()
    trainer = quiet_trainer(callbacks=[record, *callbacks], num_sanity_val_steps=0)
    checkpoint = context.folder / "last.ckpt" if resume else None
    with torch.enable_grad():
        trainer.fit(task, context.new_text(), ckpt_path=checkpoint, weights_only=True)
    return record.steps


def lowers_the_loss(context: CheckContext) -> None:
    task = _new_task(context).eval()
    batch = next(iter(context.new_text().evaluation_batches("train")))
    optimizer = task.configure_optimizers()
    losses = []

    @torch.enable_grad()
    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = task.predict(batch, None).total / batch.size
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(10):
        optimizer.step(closure)
    expect(losses[-1] < losses[0], f"ten steps on one batch take its loss from {losses[0]:.4g} to {losses[-1]:.4g}")


def obeys_each_groups_rate(context: CheckContext) -> None:
    task = _new_task(context, groups=Groups(tables=Group(lr=0.0)))
    table = next(module for module in task.modules() if isinstance(module, torch.nn.Embedding))
    with expect_same_weights(table, 'it updates a parameter group whose "lr" is 0, so no schedule could control it'):
        _fit(context, task)


def resumes_exactly(context: CheckContext) -> None:
    class Save(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
            if trainer.global_step == RESUME_STEP:
                trainer.save_checkpoint(context.folder / "last.ckpt", weights_only=False)

    uninterrupted = _new_task(context)
    _fit(context, uninterrupted, Save())
    resumed = _new_task(context)
    _fit(context, resumed, resume=True)
    same = all(map(torch.equal, uninterrupted.state_dict().values(), resumed.state_dict().values()))
    expect(same, "a resumed run ends with other weights, so some of its state is missing from `state_dict`")


def gives_usable_rates(context: CheckContext) -> None:
    rates = [settings["lr"] for settings in _fit(context, _new_task(context))]
    usable = all(0 <= rate < math.inf for rate in rates) and any(rates)
    expect(usable, f"learning rates must be finite, not negative and not all 0, but its rates are {rates}")


def touches_the_rate_alone(context: CheckContext) -> None:
    first, *later = (settings | {"lr": None} for settings in _fit(context, _new_task(context)))
    expect(all(settings == first for settings in later), "it changes a setting of the optimizer besides the rate")


OPTIMIZER_CHECKS = [obeys_each_groups_rate, resumes_exactly]
SCHEDULE_CHECKS = [touches_the_rate_alone, resumes_exactly]
