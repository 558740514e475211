"""The pre-norm residual stack of Xiong et al. (2020), "On Layer Normalization in the Transformer Architecture".

    x ← x + layer(RMSNorm(x))        for each layer; x [B,T,D]
    output = RMSNorm(x)

Today's architectures differ in their layers alone, so each is a list of them, and so is every hybrid.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from nextword import Backbone, Output, State
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import RMSNorm
from nextword_plugins.architectures.self_attention import SelfAttention
from nextword_plugins.kernels.dropout import Dropout


class Stack(Backbone):
    """Any list of backbones as the layers of one residual stack, which is how a hybrid is made.

    Its state is a tuple of the layers' states. Their extras keep their names, with `.INDEX` where several give one.
    """

    def __init__(
        self,
        width: int,
        layers: list[Callable[[int], Backbone]] | None = None,
        repeat: int = 1,
        dropout: float = 0.0,
        input_dropout: float | None = None,
        output_dropout: float | None = None,
        eps: float = 1e-6,
    ) -> None:
        """
        Args:
            layers: Backbones that keep the width, from the bottom up. By default SelfAttention and FeedForward.
            repeat: How many times the list is stacked, each time with weights of its own.
            dropout: The rate on what each layer adds.
            input_dropout: The rate on the embeddings. By default `dropout`.
            output_dropout: The rate on the output. By default `dropout`.
            eps: What each RMSNorm adds to the mean square.
        """
        super().__init__()
        require(layers != [], "A Stack needs at least one layer.")
        require_positive(repeat=repeat, eps=eps)
        require_fraction(dropout=dropout, input_dropout=input_dropout, output_dropout=output_dropout)
        self.layers: Any = nn.ModuleList(make(width) for make in (layers or [SelfAttention, FeedForward]) * repeat)
        for layer in self.layers:
            own = layer.output_width or width
            require(
                own == width, f"A Stack's layers keep its width of {width}, and {type(layer).__name__} gives {own}."
            )
        self.norms = nn.ModuleList(RMSNorm(width, eps) for _ in self.layers)
        self.norm, self.dropout = RMSNorm(width, eps), Dropout(dropout)
        self.input_dropout = Dropout(dropout if input_dropout is None else input_dropout)
        self.output_dropout = Dropout(dropout if output_dropout is None else output_dropout)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        if self.training:  # a dropped first word would stay zero, and each norm multiply its gradient by 1/√eps
            x = self.input_dropout(x) + 1e-9
        outputs = []
        for index, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            if index:
                self.offer(index, x)
            outputs.append(layer(norm(x), state[index] if state else None))
            x = x + self.dropout(outputs[-1].hidden)
        x = self.norm(x)
        givers = Counter(name for output in outputs for name in output.extras)
        extras = {
            name if givers[name] == 1 else f"{name}.{index}": value
            for index, output in enumerate(outputs)
            for name, value in output.extras.items()
        }
        return Output(self.output_dropout(x), tuple(output.state for output in outputs), extras | {"undropped": x})

    # All else is the layers' affair.

    def units(self) -> list[nn.Module]:
        return list(self.layers)

    def carry(self, state: Any) -> State:
        return tuple(layer.carry(own) for layer, own in zip(self.layers, state, strict=True))

    def refresh(self, state: Any) -> State:
        return tuple(own if own is None else layer.refresh(own) for layer, own in zip(self.layers, state, strict=True))

    def forgets(self, segment: int, length: int) -> str | None:
        return next(filter(None, (layer.forgets(segment, length) for layer in self.layers)), None)

    def protocol(self) -> dict[str, Any]:
        return dict(self._of_layers("protocol"))

    def recurrent_weights(self) -> dict[str, Tensor]:
        return dict(self._of_layers("recurrent_weights"))

    def transitions(self) -> dict[str, Tensor]:
        return dict(self._of_layers("transitions"))

    def _of_layers(self, method: str) -> Iterator[tuple[str, Any]]:
        for index, layer in enumerate(self.layers):
            yield from ((f"layers.{index}.{name}", value) for name, value in getattr(layer, method)().items())
