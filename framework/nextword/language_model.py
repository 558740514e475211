"""The language-modelling task: the lexicon embeds tokens, the backbone reads them, the lexicon predicts the next."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeGuard

from torch import Tensor, nn

from nextword import registry
from nextword.contracts import Backbone, Lexicon, Output, Prediction, State
from nextword.data.batches import Batch
from nextword.errors import UserError, require_positive
from nextword.task import Task, Weights

Masking = Literal["word", "token", "causal"]


class LanguageModel(Task):
    """Predicts each token from those before it, trained by truncated backpropagation through time."""

    offers: tuple[str, ...] = ("lexicon", "text")
    backbone: Backbone
    lexicon: Lexicon

    def __init__(
        self,
        backbone: Callable[[int], Backbone],
        lexicon: Callable[[int, int, int], Lexicon] | None = None,
        width: int = 200,
        init_range: float | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The architecture. `nextword plugins` lists them.
            lexicon: The embedding and the output layer. By default a tied Softmax.
            width: The width of the embedding.
            init_range: Initialize every parameter uniformly within ± this, instead of by each module's default.
        """
        super().__init__(**kwargs)
        require_positive(width=width, init_range=init_range)
        self.make_backbone = backbone
        self.make_lexicon = lexicon or registry.default("lexicon")
        self.width = width
        self.init_range = init_range

    def build_modules(self) -> None:
        self.backbone = self.make_backbone(self.width)
        self.lexicon = self.make_lexicon(len(self.tokenizer), self.width, self.backbone.output_width or self.width)
        self.lexicon.size = len(self.tokenizer)
        if self.init_range:
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -self.init_range, self.init_range)

    def embeddings(self) -> Weights:
        return {name: table for name, table in super().embeddings().items() if name.startswith("lexicon.")}

    def step(self, tokens: Tensor, state: State = None) -> Output:
        """Embed `tokens` [B,T] and run the backbone. The lexicon turns the output into next-token predictions."""
        return self.backbone(self.lexicon.embed(tokens), state)

    def forward(self, tokens: Tensor, state: State = None) -> Output:
        return self.step(tokens, state)

    def carry(self, state: State) -> State:
        return self.backbone.carry(state)

    def predict(self, batch: Batch, state: State, weights: Weights | None = None) -> Prediction:
        # Padding follows a row's text, so a causal model's real positions never see it.
        output = self.using(weights, self.step, batch.inputs, state)  # hidden is [B,T,H]
        # The output layer is the costly part, so it sees only the N targets that count.
        nll, total = self.lexicon.losses(batch.real(output.hidden), batch.real(batch.targets))  # [N], and its sum
        return Prediction(**vars(output), batch=batch, nll=batch.spread(nll), total=total, initial=state)


class MaskedModel(LanguageModel):
    """A model that reads whole lines in both directions. It has no state, and cannot go on from a prefix."""

    offers: tuple[str, ...] = ("lexicon",)

    masking: Masking
    """Whether scoring hides a token together with the rest of its word, or alone.

    With "causal", a model that has also learned to read from left to right does so, like any `LanguageModel`.
    """

    @property
    def method(self) -> str:
        """What its scores are called in every output, since they are no log-probabilities."""
        return f"pseudo-log-likelihood by {self.masking}"

    def masked_states(self, texts: Sequence[str], skipped: Sequence[int] | None = None) -> list[Tensor]:
        """Return for each text the states [T,H] that predict its T tokens, each computed with its token hidden.

        `skipped` says for each text how many of its first tokens are only context.
        """
        raise NotImplementedError

    def vectors(
        self, lines: Sequence[list[list[int]]], layers: Sequence[int] | None, unit: str, pooling: str | None
    ) -> list[Tensor]:
        """Do the work of `Embedder`. A line is the tokens of each of its units, and None stands for all layers."""
        raise NotImplementedError

    def step(self, tokens: Tensor, state: State = None) -> Output:
        raise UserError("This needs a model that predicts the next token, and a masked model reads in both directions.")


def is_masked(task: Task) -> TypeGuard[MaskedModel]:
    """Return whether the task is scored by masking its tokens."""
    return isinstance(task, MaskedModel) and task.masking != "causal"
