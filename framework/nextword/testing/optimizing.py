"""Checks of optimizers and schedules."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from nextword.task import Task
from nextword.testing.assertions import expect, weights_kept
from nextword.testing.context import CheckContext, trainer
from nextword.training.groups import Group, Groups, groups_of

STOP = 3  # the step from which a run is resumed


class _Watch(Callback):
    """Keeps the first group's settings at each step."""

    def __init__(self) -> None:
        self.seen: list[dict[str, Any]] = []

    def on_before_optimizer_step(self, trainer: Trainer, *_: Any) -> None:
        self.seen.append({key: value for key, value in groups_of(trainer)[0].items() if key != "params"})


def _new(context: CheckContext, **parts: Any) -> Task:
    torch.manual_seed(0)
    is_optimizer = issubclass(context.plugin, torch.optim.Optimizer)
    task = context.new_task(**{"optimizer": context.make} if is_optimizer else {"schedule": context.make()}, **parts)
    task.build(context.new_text().tokenizer)
    return task


def _fit(context: CheckContext, task: Task, *callbacks: Callback, resume: bool = False) -> list[dict[str, Any]]:
    watch, path = _Watch(), context.folder / "last.ckpt"
    fitting = trainer(callbacks=[watch, *callbacks], num_sanity_val_steps=0)
    with torch.enable_grad():
        fitting.fit(task, context.new_text(), ckpt_path=path if resume else None, weights_only=True)
    return watch.seen


def lowers_the_loss(context: CheckContext) -> None:
    task = _new(context).eval()
    batch, optimizer = next(iter(context.new_text().evaluation_batches("train"))), task.configure_optimizers()
    losses = []

    @torch.enable_grad()
    def closure() -> Any:
        optimizer.zero_grad()
        (loss := task.predict(batch, None).total / batch.size).backward()
        losses.append(loss.item())
        return loss

    for _ in range(10):
        optimizer.step(closure)
    expect(losses[-1] < losses[0], f"ten steps on one batch take its loss from {losses[0]:.4g} to {losses[-1]:.4g}")


def obeys_each_groups_rate(context: CheckContext) -> None:
    task = _new(context, groups=Groups(tables=Group(lr=0.0)))
    table = next(module for module in task.modules() if isinstance(module, torch.nn.Embedding))
    with weights_kept(table, 'a group moves though its "lr" is 0, so no schedule could steer it'):
        _fit(context, task)


def resumes_exactly(context: CheckContext) -> None:
    class Save(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
            if trainer.global_step == STOP:
                trainer.save_checkpoint(context.folder / "last.ckpt", weights_only=False)

    whole = _new(context)
    _fit(context, whole, Save())
    _fit(context, resumed := _new(context), resume=True)
    same = all(map(torch.equal, whole.state_dict().values(), resumed.state_dict().values()))
    expect(same, "a resumed run ends with other weights, so `state_dict` does not hold all that it remembers")


def gives_usable_rates(context: CheckContext) -> None:
    rates = [settings["lr"] for settings in _fit(context, _new(context))]
    expect(all(0 <= rate < math.inf for rate in rates) and any(rates), f"its rates are {rates}")


def touches_the_rate_alone(context: CheckContext) -> None:
    first, *later = (settings | {"lr": None} for settings in _fit(context, _new(context)))
    expect(all(settings == first for settings in later), "it changes another setting of the optimizer than the rate")


OPTIMIZER_CHECKS = [obeys_each_groups_rate, resumes_exactly]
SCHEDULE_CHECKS = [touches_the_rate_alone, resumes_exactly]
