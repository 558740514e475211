"""Checks of a language model and its parts: backbones, lexicons, regularizers and adapters."""

import random
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextword import registry
from nextword.config.catalogue import kind
from nextword.contracts import State, map_state
from nextword.data.batches import Batch
from nextword.data.text_data import TextData
from nextword.evaluation import token_losses
from nextword.language_model import LanguageModel
from nextword.testing.verdicts import expect, expect_equal, expect_gradients, fit, through_a_file, weights_kept

WORDS = "abcdefgh"


def _tensors(state: State) -> list[Tensor]:
    if isinstance(state, tuple):
        return [tensor for part in state for tensor in _tensors(part)]
    return [] if state is None else [state]


@dataclass
class Subject:
    """A plugin within a whole model."""

    plugin: type
    width: int
    settings: dict[str, Any]
    folder: Path

    def new_task(self) -> LanguageModel:
        role, make = kind(self.plugin), partial(self.plugin, **self.settings)
        if role == "model":
            return make()
        return LanguageModel(
            make if role == "backbone" else registry.load("LSTM"),
            make if role == "lexicon" else partial(registry.load("Softmax"), tied=False),
            self.width,
            regularizers=[make()] if role == "regularizer" else [],
            optimizer=partial(torch.optim.Adam, lr=0.01),
        )

    def new_data(self, test: str = "a b c") -> TextData:
        draw = random.Random(0)
        for name, lines in ("train", 24), ("valid", 4):
            text = "".join(" ".join(draw.choices(WORDS, k=draw.randint(2, 8))) + "\n" for _ in range(lines))
            (self.folder / f"{name}.txt").write_text(text)
        path = Path(tempfile.mkdtemp(dir=self.folder))
        for name in "train", "valid":
            (path / f"{name}.txt").write_text((self.folder / f"{name}.txt").read_text())
        (path / "test.txt").write_text(test)
        return TextData(path, batch_size=3, segment=12, verbatim=True)

    def train(self) -> None:
        self.task = self.new_task()
        fit(self.task, self.new_data())
        self.tokens = torch.randint(len(self.task.tokenizer), (3, 12))

    def read(self, tokens: Tensor, state: Any = None, task: LanguageModel | None = None) -> tuple[Tensor, Any]:
        """The log-probabilities [B,T,V] after each token, and the state."""
        task = task or self.task
        output = task.step(tokens, state)
        return task.lexicon.log_probs(output.hidden), output.state

    def batch(self) -> Batch:
        """Every word is in it, and so is padding."""
        words = list(range(len(self.task.tokenizer)))
        return Batch.of([words + words, words[::-1], self.tokens[0].tolist()], self.task.tokenizer.eos)


def trains(subject: Subject) -> None:
    subject.train()


def causal(subject: Subject) -> None:
    whole, _ = subject.read(subject.tokens)
    for seen in 1, 5, 11:
        changed = subject.tokens.clone()
        changed[:, seen:] = (changed[:, seen:] + 1) % whole.size(-1)
        expect_equal(whole[:, :seen], subject.read(changed)[0][:, :seen], "a later token changes an earlier output")


def cut_invariant(subject: Subject) -> None:
    for lengths in [5, 7], [1] * 12:
        state, parts = None, []
        for tokens in subject.tokens.split(lengths, 1):
            part, state = subject.read(tokens, state)
            parts.append(part)
        problem = f"reading {len(lengths)} pieces, with the state passed on, differs from reading the whole"
        expect_equal(subject.read(subject.tokens)[0], torch.cat(parts, 1), problem)


def rows_independent(subject: Subject) -> None:
    first, rest = subject.tokens.split([5, 7], 1)
    together, state = subject.read(first)
    expect_equal(together[1:2], subject.read(first[1:2])[0], "a row's output depends on the other rows")
    expect(all(t.dim() and len(t) == 3 for t in _tensors(state)), "a tensor in the state is not batch-first")
    rows = torch.tensor([2, 0, 0, 1])
    reordered, _ = subject.read(rest[rows], map_state(lambda tensor: tensor[rows], state))
    expect_equal(subject.read(rest, state)[0][rows], reordered, "the state cannot be reordered by row and used again")


def padding_ignored(subject: Subject) -> None:
    task, (long, short, _) = subject.task, subject.tokens.tolist()
    alone = task.predict(Batch.of([short[:4]], task.tokenizer.eos), None).nll
    padded = task.predict(Batch.of([short[:4], long], task.tokenizer.eos), None).nll
    expect_equal(alone[0], padded[0, :4], "a row's loss changes when it is padded")


def carry_ends_the_gradient(subject: Subject) -> None:
    with torch.enable_grad():
        carried = subject.task.carry(subject.task.step(subject.tokens).state)
    expect(not any(t.requires_grad for t in _tensors(carried)), "`carry` returns a tensor that is not detached")
    subject.read(subject.tokens, carried)


def gradients_reach_every_parameter(subject: Subject) -> None:
    expect_gradients(subject.task, lambda: subject.task.predict(subject.batch(), None).nll.sum())


def probabilities_sum_to_one(subject: Subject) -> None:
    log_probs, _ = subject.read(subject.tokens)
    expect(log_probs.size(-1) == len(subject.task.tokenizer), "`log_probs` does not cover the vocabulary")
    expect_equal(log_probs.exp().sum(-1).float(), torch.ones(3, 12), "`log_probs` is not normalised")
    targets = subject.tokens.roll(1, 0)
    nll = subject.task.lexicon.nll(subject.task.step(subject.tokens).hidden.flatten(0, 1), targets.flatten())
    expect_equal(nll, -log_probs.gather(-1, targets[..., None]).flatten(), "`nll` disagrees with `log_probs`")


def survives_save_and_load(subject: Subject) -> None:
    copy = subject.new_task()
    copy.build(subject.task.tokenizer)
    copy.load_state_dict(through_a_file(subject.task.state_dict()))
    for new, old in zip(copy.regularizers, subject.task.regularizers, strict=True):
        new.load_state_dict(through_a_file(old.state_dict()))
    loaded, _ = subject.read(subject.tokens, task=copy.eval())
    expect_equal(subject.read(subject.tokens)[0], loaded, "the `state_dict` does not hold all that the model is")


def hooks_leave_the_weights_and_targets(subject: Subject) -> None:
    task, batch = subject.task, subject.batch()
    regularizer, task.carried = task.regularizers[0], None
    with weights_kept(subject.task, "`prepare`, `perturb` or `penalty` changes the stored weights"):
        prepared = regularizer.prepare(task, replace(batch, targets=batch.targets.clone()))
        regularizer.penalty(task, task.predict(prepared, None, regularizer.perturb(task)))
    expect(prepared.targets.equal(batch.targets), "`prepare` changes the targets")


def penalty_has_a_gradient(subject: Subject) -> None:
    with torch.enable_grad():
        penalty = subject.task.regularizers[0].penalty(subject.task, subject.task.predict(subject.batch(), None))
    expect(penalty is None or (penalty.dim() == 0 and penalty.requires_grad), "it must be a scalar with a gradient")


def _adapted_losses(subject: Subject, text: str) -> Tensor:
    plugin: Any = subject.plugin
    adapter = plugin(**subject.settings) if subject.settings else plugin.example(subject.task)
    data = subject.new_data(text)
    data.tokenizer = subject.task.tokenizer
    adapter.calibrate(subject.task, data, partial(token_losses, subject.task, data, "valid"))
    return token_losses(subject.task, data, "test", [adapter])


def adapted_probabilities_are_causal_and_sum_to_one(subject: Subject) -> None:
    text = " ".join(WORDS * 2) + " "
    losses = torch.stack([_adapted_losses(subject, text + last) for last in subject.task.tokenizer.tokens])
    expect_equal(losses[:, :-1], losses[:1, :-1].expand(len(losses), -1), "a later token changes an earlier loss")
    expect(abs(losses[:, -1].neg().exp().sum() - 1) < 1e-4, "the last token's probabilities do not sum to one")


def leaves_the_model_as_it_was(subject: Subject) -> None:
    with weights_kept(subject.task, "the weights are different after the pass"):
        _adapted_losses(subject, " ".join(WORDS * 4))


MODEL_CHECKS = [
    causal,
    cut_invariant,
    rows_independent,
    padding_ignored,
    carry_ends_the_gradient,
    gradients_reach_every_parameter,
    probabilities_sum_to_one,
    survives_save_and_load,
]
REGULARIZER_CHECKS = [hooks_leave_the_weights_and_targets, penalty_has_a_gradient]
ADAPTER_CHECKS = [adapted_probabilities_are_causal_and_sum_to_one, leaves_the_model_as_it_was]
