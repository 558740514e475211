"""Adaptive softmax (Grave et al., 2017) and adaptive input (Baevski & Auli, 2019), as in Transformer-XL.

The vocabulary is cut into clusters by frequency. The head softmax covers the first cluster and one gate
for each of the others, whose own softmax is computed only for the targets that fall in them.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Lexicon
from nextword.errors import require, require_not_negative, require_positive
from nextword_plugins.kernels.cross_entropy import cross_entropy, log_softmax
from nextword_plugins.lexicons.softmax import zipf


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
        zipf_bias: bool = False,
        projection_std: float | None = None,
    ) -> None:
        """
        Args:
            cutoffs: The ids at which new clusters begin. By default at 1/5 and 1/2 of the vocabulary.
            divisor: Each cluster's vectors are this many times narrower than the last one's.
            embedding_width: The width of the first cluster's vectors. By default the model's width.
            tied: Use the input tables as the output tables.
            tied_projections: Whether the clusters after the first use their input projection on the
                output side too. Or a list with a choice for every cluster.
            init_std: The spread of the initial tables.
            zipf_bias: Start the output biases at Zipf's law, not at zero.
            projection_std: The spread of the initial projections. By default half of `init_std`.
        """
        super().__init__()
        require_positive(divisor=divisor, embedding_width=embedding_width, projection_std=projection_std)
        require_not_negative(init_std=init_std)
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
        priors = (zipf(size) if zipf_bias else torch.zeros(size)).tensor_split(cutoffs)
        self.biases = nn.ParameterList(prior.clone() for prior in priors)
        self.gates = normal(init_std, len(cutoffs), widths[0]) if cutoffs else None
        masses = [prior.logsumexp(0) * zipf_bias for prior in priors[1:]]
        self.gate_bias = nn.Parameter(torch.stack(masses)) if cutoffs else None

        # Projections [D, w] between a cluster's width and the model's. Equally wide clusters share the input's.
        self.width, self.shared = width, divisor == 1
        self.projected = not (self.shared and widths[0] == width == hidden)
        inputs = (widths[:1] if self.shared else widths) if self.projected else []
        spread = projection_std or init_std / 2
        self.projections = nn.ParameterList(normal(spread, width, w) for w in inputs)
        own = [c for c, tie in enumerate(tied_projections) if self.projected and not tie]
        require(hidden == width or len(own) == len(widths), "Tied projections need equal input and output widths.")
        self.output_projections = nn.ParameterDict({str(c): normal(spread, hidden, widths[c]) for c in own})

    def embed(self, tokens: Tensor) -> Tensor:
        x = self.biases[0].new_zeros(tokens.numel(), self.width)
        for c, (rows, words) in enumerate(self._by_cluster(tokens.flatten())):
            vectors = self.tables[c](words)
            x.index_copy_(0, rows, (F.linear(vectors, self._projection(c)) if self.projected else vectors).to(x.dtype))
        return x.unflatten(0, tokens.shape)

    def log_probs(self, hidden: Tensor) -> Tensor:
        head, *tails = (log_softmax(F.linear(*self._layer(c, hidden))) for c in range(len(self.clusters)))
        words, gates = head.tensor_split([self.clusters[0][1]], -1)
        return torch.cat([words, *(tail + gates[..., c, None] for c, tail in enumerate(tails))], -1)

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return self.losses(hidden.reshape(-1, hidden.size(-1)), targets.flatten())[0].view(targets.shape)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        tails, in_head = self._by_cluster(targets)[1:], targets
        for gate, (rows, _) in enumerate(tails, self.clusters[0][1]):
            in_head = in_head.index_fill(0, rows, gate)
        nll, total = cross_entropy(*self._layer(0, hidden), in_head)
        # A cluster without targets is still computed, on no rows: DDP wants a gradient for every parameter.
        for c, (rows, words) in enumerate(tails, 1):
            within, their_sum = cross_entropy(*self._layer(c, hidden.index_select(0, rows)), words)
            nll, total = nll.index_add(0, rows, within), total + their_sum
        return nll, total

    def word_vectors(self) -> Tensor:
        tables = [self._table(c) for c in range(len(self.clusters))]
        return torch.cat(
            [F.linear(t, self._output_projection(c)) if self.projected else t for c, t in enumerate(tables)]
        )

    def _by_cluster(self, ids: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each cluster, which of `ids` [N] fall in it, and their places within it."""
        if len(self.clusters) == 1:
            return [(torch.arange(len(ids), device=ids.device), ids)]
        # The clusters' shares decide the shapes that follow, so on a GPU the host must wait for them here.
        rows = [((ids >= start) & (ids < end)).nonzero()[:, 0] for start, end in self.clusters]
        return [(inside, ids[inside] - start) for inside, (start, _) in zip(rows, self.clusters, strict=True)]

    def _layer(self, c: int, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input, weight and bias of cluster c's softmax. In the first, the gates follow the words."""
        if self.projected:
            hidden = hidden @ self._output_projection(c)
        if c == 0 and self.gates is not None and self.gate_bias is not None:
            return hidden, torch.cat([self._table(0), self.gates]), torch.cat([self.biases[0], self.gate_bias])
        return hidden, self._table(c), self.biases[c]

    def _table(self, c: int) -> Tensor:
        return self.output_tables[c] if self.output_tables else self.tables[c].get_parameter("weight")

    def _projection(self, c: int) -> Tensor:
        return self.projections[0 if self.shared else c]

    def _output_projection(self, c: int) -> Tensor:
        return self.output_projections[str(c)] if str(c) in self.output_projections else self._projection(c)
