"""The pre-norm residual stack of Xiong et al. (2020), "On Layer Normalization in the Transformer Architecture".

    x ← x + layer(RMSNorm(x))        for each layer; x [B,T,D]
    output = RMSNorm(x)

Modern architectures differ only in their layers, so each of them, and every hybrid, is a list of layers.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from nextword import Backbone, Output, State
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import RMSNorm
from nextword_plugins.architectures.self_attention import WINDOW, SelfAttention
from nextword_plugins.kernels.dropout import Dropout

States = tuple[State, ...]  # one for each layer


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
            repeat: How many times the list is stacked, each time with new weights.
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
            output_width = layer.output_width or width
            require(
                output_width == width,
                f"A Stack's layers must keep its width of {width}, and {type(layer).__name__} gives {output_width}.",
            )
        self.norms = nn.ModuleList(RMSNorm(width, eps) for _ in self.layers)
        self.norm = RMSNorm(width, eps)
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(dropout if input_dropout is None else input_dropout)
        self.output_dropout = Dropout(dropout if output_dropout is None else output_dropout)

    @staticmethod
    def settle_options(options: dict[str, Any], segment: int | None) -> None:
        """Name the default layers if the segment is long, so that the attention among them can follow it."""
        if options.get("layers", []) is None and (segment or 0) > WINDOW:
            options["layers"] = [{"class_path": "SelfAttention"}, {"class_path": "FeedForward"}]

    def forward(self, x: Tensor, state: States | None = None) -> Output:
        if self.training:  # a dropped first word would stay zero, and each norm multiply its gradient by 1/√eps
            x = self.input_dropout(x) + 1e-9
        outputs = []
        for index, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            if index:
                self.offer(index, x)
            outputs.append(layer(norm(x), state[index] if state else None))
            x = x + self.dropout(outputs[-1].hidden)
        x = self.norm(x)
        name_counts = Counter(name for output in outputs for name in output.extras)
        extras = {}
        for index, output in enumerate(outputs):
            for name, value in output.extras.items():
                extras[name if name_counts[name] == 1 else f"{name}.{index}"] = value
        return Output(self.output_dropout(x), tuple(output.state for output in outputs), extras | {"undropped": x})

    # The other methods delegate to the layers.

    def units(self) -> list[nn.Module]:
        return list(self.layers)

    def carry(self, state: States) -> State:
        return tuple(layer.carry(layer_state) for layer, layer_state in zip(self.layers, state, strict=True))

    def refresh(self, state: States) -> State:
        return tuple(
            layer_state if layer_state is None else layer.refresh(layer_state)
            for layer, layer_state in zip(self.layers, state, strict=True)
        )

    def forgets(self, segment: int, length: int) -> str | None:
        return next(filter(None, (layer.forgets(segment, length) for layer in self.layers)), None)

    def protocol(self) -> dict[str, Any]:
        return self._merge_layers("protocol")

    def recurrent_weights(self) -> dict[str, Tensor]:
        return self._merge_layers("recurrent_weights")

    def transitions(self) -> dict[str, Tensor]:
        return self._merge_layers("transitions")

    def _merge_layers(self, method: str) -> dict[str, Any]:
        """Call this method of every layer, and merge the results under names that begin with `layers.INDEX.`."""
        merged = {}
        for index, layer in enumerate(self.layers):
            for name, value in getattr(layer, method)().items():
                merged[f"layers.{index}.{name}"] = value
        return merged
