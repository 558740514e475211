"""Pictures of self-attention, as in Vaswani et al. (2017), and of Transformer-XL's attention to its memory.

The weights are taken from each call of torch's `scaled_dot_product_attention`, so any backbone that uses it has them.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from nextword import Batch, Findings, LanguageModel, Probe, TextData
from nextword.data.text import normalize
from nextword.errors import UserError, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TOKENS = 60
MAX_LAYERS = 4  # that are drawn, spread from the first to the last


class Recording(TorchFunctionMode):
    """Keeps the weights [T,S] of each attention that is computed within it, as the mean over the heads."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) > 2 and args[0].dim() == 4:
            query, key, _, *rest = args
            S = key.size(2)
            identity = torch.eye(S, dtype=key.dtype, device=key.device).expand(*key.shape[:2], S, S)
            self.weights.append(function(query, key, identity, *rest, **kwargs)[0].mean(0).float().cpu())
        return function(*args, **kwargs)


class AttentionMaps(Probe):
    """Draws which earlier tokens each token of a sentence attends to, layer by layer (Vaswani et al., 2017)."""

    example_model = "Transformer"
    panels = ("mean_distance",)

    def __init__(self, text: str) -> None:
        """
        Args:
            text: The sentence. A backbone with a memory reads its first half into that.
        """
        require(text.strip(), "AttentionMaps needs a sentence as --probe.text.")
        self.text = text

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls("a b c d")

    @classmethod
    def view(cls, task: LanguageModel, data: TextData, text: str, word: str | None) -> Findings | None:
        if not len(attention_weights(task, [task.tokenizer.bos] * 2, 2)):
            return None
        return Findings(figures=cls(text).measure(task, data).figures)

    def check(self, task: LanguageModel) -> None:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            weights = attention_weights(task, [task.tokenizer.bos] * 2, 2)
        if not len(weights):
            raise UserError("AttentionMaps needs a backbone with attention, such as TransformerXL or Llama.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        tokens = [task.tokenizer.bos, *task.tokenizer.encode(normalize(self.text)).tolist()]
        limit = min(MAX_TOKENS, getattr(task.backbone, "window", None) or MAX_TOKENS)
        require(len(tokens) <= limit, f"Attention is drawn for at most {limit - 1} tokens.")
        has_memory = bool(getattr(task.backbone, "memory", 0)) and len(tokens) > 3
        border = len(tokens) // 2 if has_memory else len(tokens)
        weights = attention_weights(task, tokens, border)  # [layers,T,T]
        labels = task.tokenizer.labels()
        title = "Attention, with the first half read into the memory" if has_memory else "Attention"
        positions = torch.arange(len(tokens))
        distance = (weights * (positions[:, None] - positions)).sum(2).mean().item()
        figure = draw(weights, [labels[token] for token in tokens], border)
        return Findings({"mean_distance": distance}, figures={title: figure})


def attention_weights(task: LanguageModel, tokens: list[int], border: int) -> Tensor:
    """Return [layers,T,T]: each token's attention to each other, when a new segment begins at `border`."""
    inputs = torch.tensor([tokens], device=task.device)
    state = task.start(Batch.of([tokens], tokens[0]).to(task.device))
    segments = []
    for start, end in (0, border), (border, len(tokens)):
        if end > start:
            with Recording() as recording:
                state = task.carry(task.step(inputs[:, start:end], state).state)
            fitting = [each for each in recording.weights if len(each) == end - start and each.size(1) <= end]
            if not fitting:
                return torch.zeros(0)
            # The keys end where the queries do.
            segments.append(torch.stack([F.pad(each, (end - each.size(1), len(tokens) - end)) for each in fitting]))
    return torch.cat(segments, 1)


def draw(weights: Tensor, labels: list[str], border: int) -> "Figure":
    """Draw some layers of the weights [layers,T,T], with a frame around the attention to the memory."""
    from matplotlib.patches import Rectangle

    from nextword import plots

    layers = torch.linspace(0, len(weights) - 1, min(MAX_LAYERS, len(weights))).round().long().tolist()
    columns = min(2, len(layers))
    rows = math.ceil(len(layers) / columns)
    side = 1.3 + 0.17 * len(labels)
    figure, grid = plots.canvas(1 + side * columns, side * rows, nrows=rows, ncols=columns, squeeze=False)
    names = [plots.plain(label, 14) for label in labels]
    for axes, layer in zip(grid.flat, layers, strict=False):
        image = axes.imshow(weights[layer], cmap="Blues", vmin=0, vmax=1)
        axes.set_title(f"layer {layer + 1}", fontsize=9)
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        if border < len(labels):
            colour = plots.COLOURS[1]
            axes.add_patch(Rectangle((-0.5, border - 0.5), border, len(labels) - border, fill=False, color=colour))
            axes.text(border - 0.6, len(labels) - 0.6, "memory", color=colour, ha="right", va="bottom")
    for axes in grid.flat[len(layers) :]:
        axes.remove()
    figure.colorbar(image, ax=grid.flat[: len(layers)], label="mean over the heads", shrink=0.7)
    return figure
