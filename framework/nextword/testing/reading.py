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
from nextword.testing.assertions import gaps


class Reading(NamedTuple):
    hidden: Tensor  # [B,T,H]; a barely trained lexicon would hide small differences in it
    log_probs: Tensor  # [B,T,V]
    state: State

    def gaps(self, other: "Reading", rows: Tensor | slice = slice(None)) -> Tensor:
        """[B,T]: how far `other` is from these rows."""
        return gaps(self.hidden[rows], other.hidden).maximum(gaps(self.log_probs[rows], other.log_probs))


def read(model: LanguageModel, tokens: Tensor, state: State = None) -> Reading:
    output = model.step(tokens.clone(), state)
    return Reading(output.hidden.detach().clone(), model.lexicon.log_probs(output.hidden).detach(), output.state)


def read_in_pieces(model: LanguageModel, tokens: Tensor, cuts: Sequence[int]) -> Reading:
    hidden, log_probs, state = [], [], None
    for piece in tokens.tensor_split(list(cuts), 1):
        part = read(model, piece, state)
        hidden.append(part.hidden)
        log_probs.append(part.log_probs)
        state = part.state
    return Reading(torch.cat(hidden, 1), torch.cat(log_probs, 1), state)


@isolate_rng(include_cuda=False)
def read_as_in_training(model: LanguageModel, tokens: Tensor) -> Reading:
    """With the same random numbers each time. What training mode does to the buffers is undone."""
    saved = copy.deepcopy(model.state_dict())
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
    model.train()
    for module in model.modules():
        if isinstance(module, nn.Dropout):  # behind a router, later tokens decide who gets which random number
            module.eval()
    try:
        with torch.enable_grad():  # a kernel may go by this, and not by the mode
            return read(model, tokens)._replace(state=None)
    finally:
        model.eval().load_state_dict(saved)


def tensors_in(state: State) -> list[Tensor]:
    if isinstance(state, tuple):
        return [tensor for part in state for tensor in tensors_in(part)]
    return [] if state is None else [state]
