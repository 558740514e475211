"""The contract of an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from nextword.contracts.state import State, map_state
from nextword.data.batches import Batch
from nextword.errors import require
from nextword.types import Record


@dataclass
class Output:
    """What a backbone returns."""

    hidden: Tensor  # [B,T,H]; H is the backbone's `output_width`, by default the width D
    state: State = None
    extras: dict[str, Tensor] = field(default_factory=dict)  # for regularizers and probes; batch-first


@dataclass(kw_only=True)
class Prediction(Output):
    """A backbone's output for one batch, with its loss.

    A task makes one as `Prediction(hidden, batch=batch, nll=nll, total=nll.sum(), initial=state)`.
    """

    batch: Batch
    nll: Tensor  # [B,T] in nats; 0 on padding
    total: Tensor  # the sum of `nll`, with a cheaper gradient
    initial: State  # the state that the batch began from


class Backbone(nn.Module, ABC):
    """A causal sequence model that never sees the vocabulary.

    The constructor's first argument is the width D, which the task supplies. The others are its options.

    There is one rule: in evaluation mode, `forward` gives the same result however its input is cut into calls.
    A model that drops old context does so in `carry`.

    Each backbone chooses the structure of its `State`, so the `state` parameters here are typed `Any`.
    """

    output_width: int | None = None
    """The width of `hidden`, where that is not D."""

    offered: dict[int, list[Tensor]] | None = None
    """The layer outputs that `offer` has received, by layer. None outside a `collecting` block."""

    added: dict[str, Tensor] | None = None
    """What `add_loss` has received. None outside a training step."""

    @abstractmethod
    def forward(self, x: Tensor, state: Any = None) -> Output:
        """Read `x` [B,T,D], continuing from `state`. A state of None means the start of a text."""

    def add_loss(self, name: str, loss: Tensor) -> None:
        """Call this in `forward` with a scalar to add to the mean loss per token, such as a router's imbalance.

        The losses of one name are summed over the layers, and logged as `train/penalty/NAME`. They are never part of
        a reported perplexity. Outside a training step it does nothing.
        """
        if self.added is not None:
            is_scalar = isinstance(loss, Tensor) and not loss.dim() and loss.requires_grad
            require(is_scalar, f"The added loss {name} must be a scalar tensor with a gradient.")
            self.added[name] = self.added.get(name, 0) + loss

    def offer(self, layer: int, x: Tensor, last: int | None = None) -> None:
        """Call this in `forward` with the output [B,T,width] of each layer but the last, counted from 1.

        This lets `nextword embed` read the layers between the embedding (layer 0) and `hidden`. Otherwise it does
        nothing. A model that reads a window again passes `last`, the number of final positions that are new.
        """
        if self.offered is not None:
            self.offered.setdefault(layer, []).append(x[:, -(last or x.size(1)) :].clone())

    @contextmanager
    def collecting(self) -> Iterator[dict[int, list[Tensor]]]:
        """Yield a mapping that receives the outputs passed to `offer`: a list for each layer, in text order."""
        self.offered = {}
        try:
            yield self.offered
        finally:
            del self.offered

    def carry(self, state: Any) -> State:
        """Return the part of `state` that is passed on to the next segment. By default all of it, detached."""
        return map_state(Tensor.detach, state)

    def forgets(self, segment: int, length: int) -> str | None:
        """Return a warning, with the remedy, if the context is reset within `length` tokens read `segment` at a time.

        A context that slides along, as an n-gram's does, needs no warning. Equal warnings are shown only once.
        """
        return None

    def protocol(self) -> Record:
        """Return the settings that a test's figures depend on, such as a sliding window, for `test.json`."""
        return {}

    def refresh(self, state: Any) -> State:
        """Drop from `state` anything that was cached from the weights. Called after the weights have changed."""
        return state

    def units(self) -> list[nn.Module]:
        """Return the layers that sharded training may gather one at a time.

        A unit's weights must be read only within the unit's own `forward`.
        """
        return []

    def recurrent_weights(self) -> dict[str, Tensor]:
        """Return the hidden-to-hidden matrices by parameter name, if there are any."""
        return {}

    def transitions(self) -> dict[str, Tensor]:
        """Return the square matrices that multiply the previous hidden state in evaluation, by a descriptive name."""
        return {name: weight for name, weight in self.recurrent_weights().items() if len(weight) == weight.size(1)}
