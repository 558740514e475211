"""What the recurrent architectures share: a stack of layers with dropout around them."""

from abc import abstractmethod
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from nextword import Backbone, Output, State
from nextword.contracts import map_state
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
        if isinstance(hidden, list):
            widths = hidden
        else:
            inner = width if hidden is None else hidden
            widths = [inner] * (layers - 1) + [width]
        require(widths and min(widths) > 0, f"hidden must give positive widths, not {hidden}.")
        require(not residual or len(set(widths)) == 1, f"Residual layers need one width, and these have {widths}.")
        if layers == 1 and isinstance(hidden, int) and hidden != width:
            self.idle = {"hidden": f"the last layer has the embedding's width, unless you give [{hidden}]"}
        self.output_width = widths[-1]
        self.residual = residual
        self.layers = nn.ModuleList(map(self.make_layer, [width, *widths], widths))
        rates = [input_dropout, *[dropout] * (len(widths) - 1), output_dropout]
        self.dropouts = nn.ModuleList(Dropout(dropout if rate is None else rate, locked) for rate in rates)

    @abstractmethod
    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        """Return a module that maps ([B,T,inputs], state) to an `Output`."""

    def forward(self, x: Tensor, state: tuple[State, ...] | None = None) -> Output:
        outputs = []
        for index, layer in enumerate(self.layers):
            if index:
                self.offer(index, x)
            output = layer(self.dropouts[index](x), state[index] if state else None)
            outputs.append(output)
            x = x + output.hidden if self.residual and index else output.hidden
        extras = {}
        for name in outputs[0].extras:
            values = [output.extras[name] for output in outputs]
            if values[0].dim() == 2:  # one number per token: [B,T] -> [B,T,layers]
                extras[name] = torch.stack(values, -1)
            else:  # vectors may differ in width between layers
                extras |= {f"{name}.{index}": value for index, value in enumerate(values)}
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

    def forward(self, x: Tensor, state: State) -> Output:
        device = x.device.type
        dtype = next(self.cell.parameters()).dtype
        state = map_state(lambda tensor: tensor[None].to(dtype).contiguous(), state)  # [B,H] -> [1,B,H]
        with torch.autocast(device, enabled=False) if autocast_is_unsafe(self.cell, device) else nullcontext():
            hidden, state = self.cell(x.to(dtype), state)
        return Output(hidden, map_state(lambda tensor: tensor[0].to(dtype), state))


def autocast_is_unsafe(cell: nn.RNNBase, device: str) -> bool:
    """Return whether autocast must be turned off for this cell.

    On a CPU only the LSTM has a kernel for bfloat16, which fails or is slow without hardware support. cuDNN casts to
    float16 even where bfloat16 is asked for, and then no loss scaling keeps the gradients from underflowing.
    """
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return False
    if device == "cuda":
        return torch.get_autocast_dtype(device) != torch.float16
    has_kernel = isinstance(cell, nn.LSTM) and torch.get_autocast_dtype(device) == torch.bfloat16
    return not (has_kernel and has_bfloat16(torch.device(device)))
