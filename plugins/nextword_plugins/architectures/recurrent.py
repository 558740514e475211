"""What the recurrent architectures share: a stack of layers with dropout around them."""

from abc import abstractmethod
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Output
from nextword.contracts import map_state
from nextword.diagnostics import warn
from nextword.errors import require, require_fraction, require_positive
from nextword.machine import has_bfloat16
from nextword_plugins.kernels.dropout import Dropout


class Recurrent(Backbone):
    """A stack of recurrent layers. Its state is a tuple of the layers' states."""

    gates: tuple[str, ...] = ("hidden",)  # the square blocks at the end of a layer's recurrent matrix

    def __init__(
        self,
        width: int,
        layers: int = 2,
        hidden: int | list[int] | None = None,
        dropout: float = 0.0,
        input_dropout: float | None = None,
        output_dropout: float | None = None,
        locked: bool = True,
        residual: bool = False,
    ) -> None:
        """
        Args:
            layers: The number of layers.
            hidden: The width of all layers but the last, which has the embedding's width so that the
                lexicon can be tied. Or a list with the width of every layer, which overrules `layers`.
            dropout: The rate between layers.
            input_dropout: The rate on the embeddings. By default `dropout`.
            output_dropout: The rate on the last layer's output. By default `dropout`.
            locked: Use one dropout mask for all time steps of a segment.
            residual: From the second layer on, add a layer's input to its output (Wu et al., 2016).
        """
        super().__init__()
        require_positive(layers=layers)
        require_fraction(dropout=dropout, input_dropout=input_dropout, output_dropout=output_dropout)
        widths = hidden if isinstance(hidden, list) else [width if hidden is None else hidden] * (layers - 1) + [width]
        require(widths and min(widths) > 0, f"hidden must give positive widths, not {hidden}.")
        require(not residual or len(set(widths)) == 1, f"Residual layers need one width, and these have {widths}.")
        if layers == 1 and isinstance(hidden, int) and hidden != width:
            warn(
                "--model.backbone.hidden has no effect: the last layer has the embedding's width, "
                f"unless you give [{hidden}]."
            )
        self.output_width, self.residual = widths[-1], residual
        self.layers = nn.ModuleList(map(self.make_layer, [width, *widths], widths))
        rates = [input_dropout, *[dropout] * (len(widths) - 1), output_dropout]
        self.dropouts = nn.ModuleList(Dropout(dropout if rate is None else rate, locked) for rate in rates)

    @abstractmethod
    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        """A module that maps ([B,T,inputs], state) to an `Output`."""

    def forward(self, x: Tensor, state: Any = None) -> Output:
        outputs = []
        for index, layer in enumerate(self.layers):
            if index:
                self.offer(index, x)
            outputs.append(layer(self.dropouts[index](x), state[index] if state else None))
            x = x + outputs[-1].hidden if self.residual and index else outputs[-1].hidden
        extras: dict[str, Tensor] = {}
        for name in outputs[0].extras:  # one number per token is stacked by layer; vectors may differ in width
            values = [output.extras[name] for output in outputs]
            by_layer = {f"{name}.{index}": value for index, value in enumerate(values)}
            extras |= {name: torch.stack(values, -1)} if values[0].dim() == 2 else by_layer
        return Output(self.dropouts[-1](x), tuple(output.state for output in outputs), extras | {"undropped": x})

    def recurrent_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if "weight_hh" in name}

    def transitions(self) -> dict[str, Tensor]:
        matrices: dict[str, Tensor] = {}
        for layer, weight in enumerate(self.recurrent_weights().values(), 1):
            blocks = weight[-len(self.gates) * weight.size(1) :].chunk(len(self.gates))
            matrices |= {f"layer {layer}, {gate}": block for gate, block in zip(self.gates, blocks, strict=True)}
        return matrices


class TorchLayer(nn.Module):
    """One layer of torch's RNN, GRU or LSTM, with a batch-first state."""

    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor, state: Any) -> Output:
        device, dtype = x.device.type, next(self.cell.parameters()).dtype
        state = map_state(lambda tensor: tensor[None].to(dtype).contiguous(), state)  # [B,H] -> [1,B,H]
        with torch.autocast(device, enabled=False) if autocast_is_unsafe(self.cell, device) else nullcontext():
            hidden, state = self.cell(x.to(dtype), state)
        return Output(hidden, map_state(lambda tensor: tensor[0].to(dtype), state))


def autocast_is_unsafe(cell: nn.RNNBase, device: str) -> bool:
    """On a CPU only the LSTM has a kernel for bfloat16, which fails or is slow unless that is native. cuDNN's casts to
    float16 even where bfloat16 is asked for, and then no loss scaling keeps its gradients from underflowing.
    """
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return False
    if device == "cuda":
        return torch.get_autocast_dtype(device) != torch.float16
    suits = isinstance(cell, nn.LSTM) and torch.get_autocast_dtype(device) == torch.bfloat16
    return not (suits and has_bfloat16(torch.device(device)))
