"""Adaptive softmax (Grave et al., 2017) and adaptive input (Baevski & Auli, 2019), as in Transformer-XL.

The vocabulary is cut into clusters by frequency. The head softmax covers the first cluster and one gate
for each of the others, whose own softmax is computed only for the targets that fall in them.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword.errors import require, require_not_negative, require_positive
from nextword_plugins.kernels.cross_entropy import cross_entropy, log_softmax
from nextword_plugins.lexicons.softmax import FusedLossLexicon, zipf


class AdaptiveSoftmax(FusedLossLexicon):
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
        if cutoffs is None:
            cutoffs = sorted({size // 5, size // 2} - {0})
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

        # The tables [words,w] and the output biases of each cluster, and the head's gates for the later clusters.
        shapes = [(end - start, w) for (start, end), w in zip(self.clusters, widths, strict=True)]
        self.tables = nn.ModuleList(nn.Embedding(*shape, _weight=normal(init_std, *shape)) for shape in shapes)
        self.output_tables = nn.ParameterList([] if tied else [normal(init_std, *shape) for shape in shapes])
        priors = (zipf(size) if zipf_bias else torch.zeros(size)).tensor_split(cutoffs)
        self.biases = nn.ParameterList(prior.clone() for prior in priors)
        self.gates = normal(init_std, len(cutoffs), widths[0]) if cutoffs else None
        masses = [prior.logsumexp(0) if zipf_bias else torch.zeros(()) for prior in priors[1:]]
        self.gate_bias = nn.Parameter(torch.stack(masses)) if cutoffs else None

        # Projections [D, w] between a cluster's width and the model's. Equally wide clusters share the input's.
        self.width = width
        self.shared = divisor == 1
        self.projected = not (self.shared and widths[0] == width == hidden)
        spread = projection_std or init_std / 2
        self.projections = nn.ParameterList()
        untied = []  # the clusters that need a separate output projection
        if self.projected:
            self.projections.extend(normal(spread, width, w) for w in (widths[:1] if self.shared else widths))
            untied = [c for c, tie in enumerate(tied_projections) if not tie]
        require(hidden == width or len(untied) == len(widths), "Tied projections need equal input and output widths.")
        self.output_projections = nn.ParameterDict({str(c): normal(spread, hidden, widths[c]) for c in untied})

    def embed(self, tokens: Tensor) -> Tensor:
        x = self.biases[0].new_zeros(tokens.numel(), self.width)
        for c, (rows, words) in enumerate(self._by_cluster(tokens.flatten())):
            vectors = self.tables[c](words)
            if self.projected:
                vectors = F.linear(vectors, self._projection(c))
            x.index_copy_(0, rows, vectors.to(x.dtype))
        return x.unflatten(0, tokens.shape)

    def log_probs(self, hidden: Tensor) -> Tensor:
        head, *tails = (log_softmax(F.linear(*self._layer(c, hidden))) for c in range(len(self.clusters)))
        words, gates = head.tensor_split([self.clusters[0][1]], -1)
        tails = [tail + gates[..., c, None] for c, tail in enumerate(tails)]  # p(word) = p(cluster) p(word | cluster)
        return torch.cat([words, *tails], -1)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the head's logits for its words, and for the others their share of their gate's."""
        return self.log_probs(hidden) + F.linear(*self._layer(0, hidden)).logsumexp(-1, keepdim=True)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        tails = self._by_cluster(targets)[1:]
        head_targets = targets  # in the head, a word of a later cluster is represented by that cluster's gate
        for gate, (rows, _) in enumerate(tails, self.clusters[0][1]):
            head_targets = head_targets.index_fill(0, rows, gate)
        nll, total = cross_entropy(*self._layer(0, hidden), head_targets)
        # A cluster without targets is still computed, on no rows: DDP wants a gradient for every parameter.
        for c, (rows, words) in enumerate(tails, 1):
            tail_nll, tail_total = cross_entropy(*self._layer(c, hidden.index_select(0, rows)), words)
            nll = nll.index_add(0, rows, tail_nll)
            total = total + tail_total
        return nll, total

    def word_vectors(self) -> Tensor:
        tables = [self._table(c) for c in range(len(self.clusters))]
        if self.projected:
            tables = [F.linear(table, self._output_projection(c)) for c, table in enumerate(tables)]
        return torch.cat(tables)

    def _by_cluster(self, ids: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each cluster, return the indices of the `ids` [N] that fall in it, and their ids within the cluster."""
        if len(self.clusters) == 1:
            return [(torch.arange(len(ids), device=ids.device), ids)]
        # The counts by cluster decide the shapes that follow, so on a GPU the host must wait for them here.
        rows = [((ids >= start) & (ids < end)).nonzero()[:, 0] for start, end in self.clusters]
        return [(inside, ids[inside] - start) for inside, (start, _) in zip(rows, self.clusters, strict=True)]

    def _layer(self, c: int, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input, weight and bias of cluster c's softmax. In the head, the gates follow the words."""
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
