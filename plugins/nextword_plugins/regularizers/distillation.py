"""Hinton et al. (2015), "Distilling the Knowledge in a Neural Network".

    loss = (1 − weight) · nll + weight · T² · KL(q ‖ p)        p = softmax(log p_student / T)

q is the mean of the teachers' distributions, each at the temperature T. They read the training batches beside the
student, each with its own state.
"""

from copy import copy
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from nextword import LanguageModel, Model, Prediction, Regularizer, TextData
from nextword.contracts import map_state
from nextword.decoding import Cursor
from nextword.errors import require, require_positive
from nextword_plugins.mixing import forward_flops, load_causal, require_same_ids, require_unseen


class Distillation(Regularizer):
    """Trains towards the predictions of other runs with the same vocabulary (Hinton et al., 2015)."""

    needs = ("lexicon", "text")

    def __init__(self, teachers: list[str] | None = None, weight: float = 0.5, temperature: float = 1.0) -> None:
        """
        Args:
            teachers: Run folders or checkpoints. Append one with `+=RUN`.
            weight: The teachers' share of the loss.
            temperature: Above 1, both distributions are flattened, which gives the unlikely words more say.
        """
        require(0 < weight <= 1, f"weight must be above 0 and at most 1, not {weight}.")
        require_positive(temperature=temperature)
        self.teachers = teachers or []
        self.weight = weight
        self.temperature = temperature
        self.models: list[Model] = []
        self.cursors: list[Cursor] = []
        self.cursors_before: list[Cursor] = []  # an optimizer such as L-BFGS repeats a step
        self.saved: list[list[tuple[Any, int]]] = []  # from a checkpoint: by process, each cursor's state and position

    @classmethod
    def example(cls) -> "Distillation":
        return _FromAnUntrainedCopy(["an untrained copy"])

    def load_teachers(self, task: LanguageModel) -> list[Model]:
        return [load_causal(name, "teacher") for name in self.teachers]

    def build(self, task: LanguageModel) -> None:
        require(self.teachers, "Distillation needs a teacher: --model.regularizers.teachers+=RUN.")
        self.models = self.load_teachers(task)
        for name, model in zip(self.teachers, self.models, strict=True):
            require_same_ids(name, model, task)
            require_unseen(name, model, task.data)
            model.task.requires_grad_(False)

    def flops(self, task: LanguageModel, data: TextData, forward: float) -> float:
        """Return those of the teachers' forward passes, and of the student's second pass through its output layer."""
        word_vectors = task.lexicon.word_vectors()
        own = 0 if word_vectors is None else 6 * word_vectors.numel()
        return own + sum(forward_flops(model.task, data) for model in self.load_teachers(task))

    def on_train_start(self, trainer: Trainer, task: LanguageModel) -> None:
        self.cursors = []
        for model in self.models:
            model.task.to(task.device)
        if len(self.saved) == trainer.world_size and len(self.saved[0]) == len(self.models):
            for model, (state, position) in zip(self.models, self.saved[trainer.global_rank], strict=True):
                self.cursors.append(Cursor(model.task, model.segment, map_state(lambda x: x.to(task.device), state)))
                self.cursors[-1].position = position

    def on_train_batch_start(self, trainer: Trainer, task: LanguageModel, *_: object) -> None:
        self.cursors_before = self.cursors

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        batch = output.batch
        if batch.fresh or not self.cursors_before:
            self.cursors = [Cursor.at_start(model.task, model.segment, len(batch.inputs)) for model in self.models]
        else:
            self.cursors = list(map(copy, self.cursors_before))
        with torch.no_grad():
            readings = [cursor.read(batch.inputs) for cursor in self.cursors]  # [B,T,H] each
        rows = map(batch.real, [output.hidden, *readings])
        divergence = task.lexicon.map_rows(self.divergence, *rows).sum()
        task.meter.note("teacher_divergence", divergence / max(batch.size, 1))
        # The task adds the whole nll itself, so the teachers' share of that is taken back.
        return self.weight * (self.temperature**2 * divergence - output.total) / max(batch.size, 1)

    def divergence(self, log_probs: Tensor, *readings: Tensor) -> Tensor:
        """Return KL(q ‖ p) [N] from the student's log-probabilities [N,V] and each teacher's output [N,H]."""
        q = torch.zeros_like(log_probs)
        with torch.no_grad():
            for model, reading in zip(self.models, readings, strict=True):
                q += (model.task.lexicon.log_probs(reading) / self.temperature).softmax(1) / len(readings)
        log_p = (log_probs / self.temperature).log_softmax(1)
        return (torch.xlogy(q, q) - q * log_p.where(q > 0, 0)).sum(1)

    def state_dict(self) -> dict[str, Any]:
        own = [(map_state(lambda x: x.cpu().clone(), cursor.state), cursor.position) for cursor in self.cursors]
        if not torch.distributed.is_initialized():
            return {"processes": [own]}
        processes = [own] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(processes, own)
        return {"processes": processes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.saved = state["processes"]


class _FromAnUntrainedCopy(Distillation):
    """For `nextword plugins --check`, which has no run to learn from."""

    def load_teachers(self, task: LanguageModel) -> list[Model]:
        teacher = LanguageModel(task.make_backbone, task.make_lexicon, task.width)
        teacher.build(task.tokenizer)
        return [Model(teacher.eval())]
