"""Checks of regularizers."""

from dataclasses import replace

import torch

from nextword.testing.assertions import expect, weights_kept
from nextword.testing.context import CheckContext
from nextword.testing.language import full_batch


def hooks_leave_the_weights_and_targets(context: CheckContext) -> None:
    task, batch = context.model, full_batch(context)
    regularizer, task.carried = task.regularizers[0], None
    with weights_kept(task, "`prepare`, `perturb` or `penalty` changes the stored weights"):
        prepared = regularizer.prepare(task, replace(batch, targets=batch.targets.clone()))
        regularizer.penalty(task, task.predict(prepared, None, regularizer.perturb(task)))
    expect(prepared.targets.equal(batch.targets), "`prepare` changes the targets")


def penalty_has_a_gradient(context: CheckContext) -> None:
    task = context.model
    with torch.enable_grad():
        penalty = task.regularizers[0].penalty(task, task.predict(full_batch(context), None))
    expect(penalty is None or (penalty.dim() == 0 and penalty.requires_grad), "it must be a scalar with a gradient")


REGULARIZER_CHECKS = [hooks_leave_the_weights_and_targets, penalty_has_a_gradient]
