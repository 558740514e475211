"""Adaptive softmax (Grave et al., 2017) and adaptive input (Baevski & Auli, 2019), as in Transformer-XL.

The vocabulary is cut into clusters by frequency. The head softmax covers the first cluster and one gate
for each of the others, whose own softmax is computed only for the targets that fall in them.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Lexicon
from nextword.errors import require, require_positive
from nextword_plugins.lexicons.softmax import log_softmax


class AdaptiveSoftmax(Lexicon):
    """Adaptive input and softmax, for large vocabularies (Grave et al., 2017; Baevski & Auli, 2019)."""

    def __init__(
        self,
        size: int,
        width: int,
        hidden: int,
        cutoffs: list[int] | None = None,
        divisor: int = 1,
        embedding_width: int | None = None,
        tied: bool = True,
        tied_projections: bool | list[bool] = True,
        init_std: float = 0.02,
    ) -> None:
        """
        Args:
            cutoffs: The ids at which new clusters begin. By default at 1/5 and 1/2 of the vocabulary.
            divisor: Each cluster's vectors are this many times narrower than the last one's.
            embedding_width: The width of the first cluster's vectors. By default the model's width.
            tied: Use the input tables as the output tables.
            tied_projections: Whether the clusters after the first use their input projection on the
                output side too. Or a list with a choice for every cluster.
            init_std: The spread of the initial tables. Projections get half of it.
        """
        super().__init__()
        require_positive(divisor=divisor, embedding_width=embedding_width)
        cutoffs = sorted({size // 5, size // 2} - {0}) if cutoffs is None else cutoffs
        self.clusters = list(pairwise([0, *cutoffs, size]))
        require(
            all(start < end for start, end in self.clusters),
            f"cutoffs {cutoffs} must rise and stay below the vocabulary's size, {size:,}.",
        )
        widths = [(embedding_width or width) // divisor**c for c in range(len(self.clusters))]
        require(widths[-1], f"A divisor of {divisor} leaves the last cluster's vectors no width.")
        if isinstance(tied_projections, bool):
            tied_projections = [False] + [tied_projections] * len(cutoffs)
        require(len(tied_projections) == len(widths), f"tied_projections needs {len(widths)} entries.")

        def normal(std: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(shape) * std)

        shapes = [(end - start, w) for (start, end), w in zip(self.clusters, widths, strict=True)]
        self.tables = nn.ModuleList(nn.Embedding(*shape, _weight=normal(init_std, *shape)) for shape in shapes)
        self.output_tables = nn.ParameterList([] if tied else [normal(init_std, *shape) for shape in shapes])
        self.biases = nn.ParameterList(torch.zeros(rows) for rows, _ in shapes)
        self.gates = normal(init_std, len(cutoffs), widths[0]) if cutoffs else None
        self.gate_bias = nn.Parameter(torch.zeros(len(cutoffs))) if cutoffs else None

        # Projections [D, w] between a cluster's width and the model's. Equally wide clusters share the input's.
        self.width, self.shared = width, divisor == 1
        self.projected = not (self.shared and widths[0] == width == hidden)
        inputs = (widths[:1] if self.shared else widths) if self.projected else []
        self.projections = nn.ParameterList(normal(init_std / 2, width, w) for w in inputs)
        own = [c for c, tie in enumerate(tied_projections) if self.projected and not tie]
        require(hidden == width or len(own) == len(widths), "Tied projections need equal input and output widths.")
        self.output_projections = nn.ParameterDict({str(c): normal(init_std / 2, hidden, widths[c]) for c in own})

    def embed(self, tokens: Tensor) -> Tensor:
        x = self.biases[0].new_zeros(*tokens.shape, self.width)
        for c, (start, end) in enumerate(self.clusters):
            inside = (tokens >= start) & (tokens < end)
            vectors = self.tables[c](tokens[inside] - start)
            x[inside] = (F.linear(vectors, self._projection(c)) if self.projected else vectors).to(x.dtype)
        return x

    def log_probs(self, hidden: Tensor) -> Tensor:
        head, first = self._within(0, hidden), self.clusters[0][1]
        tails = [head[..., first + c - 1, None] + self._within(c, hidden) for c in range(1, len(self.clusters))]
        return torch.cat([head[..., :first], *tails], -1)

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        in_head, first = targets.clone(), self.clusters[0][1]
        head = self._within(0, hidden)
        nll = head.new_zeros(targets.shape)
        # A cluster without targets is still computed, on no rows: DDP wants a gradient for every parameter.
        for c, (start, end) in enumerate(self.clusters[1:], 1):
            inside = (targets >= start) & (targets < end)
            in_head[inside] = first + c - 1
            nll[inside] = F.nll_loss(self._within(c, hidden[inside]), targets[inside] - start, reduction="none")
        return nll - head.gather(-1, in_head[..., None])[..., 0]

    def word_vectors(self) -> Tensor:
        tables = [self._table(c) for c in range(len(self.clusters))]
        return torch.cat(
            [F.linear(t, self._output_projection(c)) if self.projected else t for c, t in enumerate(tables)]
        )

    def _within(self, c: int, hidden: Tensor) -> Tensor:
        """[...,H] -> log-probabilities within cluster c. The first cluster's are followed by the gates'."""
        if self.projected:
            hidden = hidden @ self._output_projection(c)
        table, bias = self._table(c), self.biases[c]
        if c == 0 and self.gates is not None and self.gate_bias is not None:
            table, bias = torch.cat([table, self.gates]), torch.cat([bias, self.gate_bias])
        return log_softmax(F.linear(hidden, table, bias))

    def _table(self, c: int) -> Tensor:
        return self.output_tables[c] if self.output_tables else self.tables[c].get_parameter("weight")

    def _projection(self, c: int) -> Tensor:
        return self.projections[0 if self.shared else c]

    def _output_projection(self, c: int) -> Tensor:
        return self.output_projections[str(c)] if str(c) in self.output_projections else self._projection(c)
