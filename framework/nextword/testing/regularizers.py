"""Checks of regularizers."""

from dataclasses import replace

import torch

from nextword.testing.language import full_batch
from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, weights_kept


def hooks_leave_the_weights_and_targets(subject: Subject) -> None:
    task, batch = subject.model, full_batch(subject)
    regularizer, task.carried = task.regularizers[0], None
    with weights_kept(task, "`prepare`, `perturb` or `penalty` changes the stored weights"):
        prepared = regularizer.prepare(task, replace(batch, targets=batch.targets.clone()))
        regularizer.penalty(task, task.predict(prepared, None, regularizer.perturb(task)))
    expect(prepared.targets.equal(batch.targets), "`prepare` changes the targets")


def penalty_has_a_gradient(subject: Subject) -> None:
    task = subject.model
    with torch.enable_grad():
        penalty = task.regularizers[0].penalty(task, task.predict(full_batch(subject), None))
    expect(penalty is None or (penalty.dim() == 0 and penalty.requires_grad), "it must be a scalar with a gradient")


REGULARIZER_CHECKS = [hooks_leave_the_weights_and_targets, penalty_has_a_gradient]
