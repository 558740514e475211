"""The memory of an n-gram model: the last few inputs, side by side."""

import torch
from torch import Tensor

from nextword import Backbone, Output


class Window(Backbone):
    """Joins the last inputs, oldest first: [B,T,D] -> [B,T,size·D]. Zeros precede the text. It has no parameters."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.output_width = size * width

    def forward(self, x: Tensor, state: Tensor | None = None) -> Output:
        before = x.new_zeros(len(x), self.size - 1, x.size(2)) if state is None else state
        seen = torch.cat([before, x], 1)
        return Output(seen.unfold(1, self.size, 1).transpose(2, 3).flatten(2), seen[:, x.size(1) :])
