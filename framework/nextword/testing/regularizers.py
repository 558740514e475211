"""Checks of regularizers."""

from dataclasses import replace

import torch

from nextword.testing.assertions import expect, expect_gradients, expect_same_weights
from nextword.testing.context import CheckContext
from nextword.testing.language import full_batch


def hooks_leave_the_weights_and_targets(context: CheckContext) -> None:
    task = context.model
    task.carried = None
    regularizer = task.regularizers[0]
    batch = full_batch(context)
    with expect_same_weights(task, "`prepare`, `perturb` or `penalty` changes the stored weights"):
        prepared = regularizer.prepare(task, replace(batch, targets=batch.targets.clone(), mask=batch.mask.clone()))
        prediction = task.predict(prepared, None, regularizer.perturb(task))
        regularizer.penalty(task, prediction)
    expect(prepared.targets.equal(batch.targets), "`prepare` changes the targets")
    expect(not prepared.mask[~batch.mask].any(), "`prepare` makes padding count as a target")


def penalty_has_a_gradient(context: CheckContext) -> None:
    task = context.model
    with torch.enable_grad():
        penalty = task.regularizers[0].penalty(task, task.predict(full_batch(context), None))
    if penalty is not None:
        expect(penalty.dim() == 0 and penalty.requires_grad, "`penalty` must return None or a scalar with a gradient")


def gradients_reach_its_own_parameters(context: CheckContext) -> None:
    task = context.model
    regularizer = task.regularizers[0]

    def loss() -> torch.Tensor:
        output = task.predict(full_batch(context), None, regularizer.perturb(task))
        penalty = regularizer.penalty(task, output)
        return output.total if penalty is None else output.total + penalty

    expect_gradients(context.auxiliary, loss)


REGULARIZER_CHECKS = [hooks_leave_the_weights_and_targets, penalty_has_a_gradient, gradients_reach_its_own_parameters]
