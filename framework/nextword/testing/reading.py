"""Ways to have a language model read a text, so that the results can be compared."""

import copy
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from nextword.contracts import State
from nextword.language_model import LanguageModel
from nextword.testing.assertions import differences


class Reading(NamedTuple):
    """What a model gave for a text."""

    hidden: Tensor  # [B,T,H]; compared too, since a barely trained lexicon would hide small differences
    log_probs: Tensor  # [B,T,V]
    state: State

    def differences(self, other: "Reading", rows: Tensor | slice = slice(None)) -> Tensor:
        """Return how much `other` differs from these rows at each position [B,T]."""
        in_hidden = differences(self.hidden[rows], other.hidden)
        return in_hidden.maximum(differences(self.log_probs[rows], other.log_probs))


def read(model: LanguageModel, tokens: Tensor, state: State = None) -> Reading:
    """Read `tokens` [B,T] in one call. Input and output are copied, in case the model changes them in place."""
    output = model.step(tokens.clone(), state)
    return Reading(output.hidden.detach().clone(), model.lexicon.log_probs(output.hidden).detach(), output.state)


def read_in_pieces(model: LanguageModel, tokens: Tensor, cuts: Sequence[int]) -> Reading:
    """Read `tokens` [B,T] in several calls, and pass the state from each to the next."""
    hidden = []
    log_probs = []
    state = None
    for piece in tokens.tensor_split(list(cuts), 1):
        reading = read(model, piece, state)
        hidden.append(reading.hidden)
        log_probs.append(reading.log_probs)
        state = reading.state
    return Reading(torch.cat(hidden, 1), torch.cat(log_probs, 1), state)


@isolate_rng(include_cuda=False)
def read_as_in_training(model: LanguageModel, tokens: Tensor) -> Reading:
    """Read in training mode, with the same random numbers each time. Any change to the buffers is undone."""
    saved = copy.deepcopy(model.state_dict())
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
    model.train()
    for module in model.modules():
        # Behind a router, later tokens decide which token gets which random number, and that would look like a leak.
        if isinstance(module, nn.Dropout):
            module.eval()
    try:
        with torch.enable_grad():  # a kernel may choose its path by this, and not by the mode
            return read(model, tokens)._replace(state=None)
    finally:
        model.eval().load_state_dict(saved)


def tensors_in(state: State) -> list[Tensor]:
    """Return all the tensors in a nested state."""
    if isinstance(state, tuple):
        return [tensor for part in state for tensor in tensors_in(part)]
    return [] if state is None else [state]
