"""The contract of an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from nextword.contracts.state import State, map_state
from nextword.data.batches import Batch


@dataclass
class Output:
    """What a backbone returns."""

    hidden: Tensor  # [B,T,D]
    state: State = None
    extras: dict[str, Tensor] = field(default_factory=dict)  # for regularizers and probes; batch-first


@dataclass(kw_only=True)
class Prediction(Output):
    """A backbone's output for one batch, with the loss that it led to.

    A task makes one as `Prediction(hidden, batch=batch, nll=nll, total=nll.sum(), initial=state)`.
    """

    batch: Batch
    nll: Tensor  # [B,T] in nats; 0 on padding
    total: Tensor  # the sum of `nll`, with a cheaper gradient
    initial: State  # the state that the batch began from


class Backbone(nn.Module, ABC):
    """A causal sequence model that never sees the vocabulary.

    The constructor's first argument is the width D, which the task supplies. The others are the config.

    The one law: in evaluation mode `forward` gives the same result however its input is cut into
    calls. All forgetting happens in `carry`.
    """

    output_width: int | None = None
    """The width of `hidden`, where that is not D."""

    offered: dict[int, list[Tensor]] | None = None
    """What `offer` has been given, by layer. None unless somebody is `collecting`."""

    @abstractmethod
    def forward(self, x: Tensor, state: Any = None) -> Output:
        """Read `x` [B,T,D] after the text that `state` sums up. None is the start of a text."""

    def offer(self, layer: int, x: Tensor, last: int | None = None) -> None:
        """Call this in `forward` with the output [B,T,width] of each layer but the last, counted from 1.

        `nextword embed` then has them, between the embedding (layer 0) and `hidden`. At other times it does nothing.
        Where a window is read again, only the `last` positions are new.
        """
        if self.offered is not None:
            self.offered.setdefault(layer, []).append(x[:, -(last or x.size(1)) :].clone())

    @contextmanager
    def collecting(self) -> Iterator[dict[int, list[Tensor]]]:
        """Keep what is offered meanwhile: each layer's pieces, in the order of the text."""
        self.offered = {}
        try:
            yield self.offered
        finally:
            del self.offered

    def carry(self, state: Any) -> State:
        """Return what survives the end of a segment."""
        return map_state(Tensor.detach, state)

    def forgets(self, segment: int, length: int) -> str | None:
        """A warning with its cure, if it starts afresh within `length` tokens that are evaluated `segment` at a time.

        A context that slides along, as an n-gram's does, needs none. The same words are shown only once.
        """
        return None

    def protocol(self) -> dict[str, Any]:
        """Its rules of reading that a test's figure depends on, such as a sliding window, for `test.json`."""
        return {}

    def refresh(self, state: Any) -> State:
        """Return the state without what it caches from the weights, which have changed since it was made."""
        return state

    def units(self) -> list[nn.Module]:
        """The layers that sharded training may gather one at a time. Only its own `forward` reads a unit's weights."""
        return []

    def recurrent_weights(self) -> dict[str, Tensor]:
        """The hidden-to-hidden matrices by parameter name, if there are any."""
        return {}

    def transitions(self) -> dict[str, Tensor]:
        """The square matrices that multiply the last hidden state in evaluation, each under a telling name."""
        return {name: weight for name, weight in self.recurrent_weights().items() if len(weight) == weight.size(1)}
