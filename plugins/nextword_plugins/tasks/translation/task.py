"""Translation is a language model whose first state holds the encoded source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np
import torch

from nextword import Batch, Encoder, Example, LanguageModel, Results, State, Supervised
from nextword.data.base import Data
from nextword.data.examples import Encoding
from nextword.decoding import Cursor, Hypothesis, Sampler, beam_search, sample
from nextword.errors import printable, require, require_positive
from nextword.tables import row_writer
from nextword_plugins.tasks.translation import bleu
from nextword_plugins.tasks.translation.data import ParallelData

MAX_TOKENS = 2000  # tokens in a sentence; attention takes the square of this in memory
Translations = list[tuple[str, float]]  # the best first, each with its score


class EncoderDecoder(Supervised, LanguageModel):
    """The base of all translation models. Both languages share one vocabulary and one embedding."""

    data_class = ParallelData
    offers = ("lexicon", "source")
    encoder: Encoder
    backbone: Any  # a Backbone that also has `begin(source, mask, summary) -> State` and the flag `attends`

    def __init__(
        self,
        beams: int = 5,
        length_penalty: float = 1.0,
        n_best: int = 1,
        bleu_tokenizer: str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            beams: The width of the search. Validation during `fit` takes the likeliest token instead.
            length_penalty: Translations are ranked by log-probability / length ** this.
            n_best: How many translations of each sentence `predict` gives.
            bleu_tokenizer: sacrebleu's tokenizer: none for text that is tokenized. By default 13a, or zh for Chinese.
        """
        super().__init__(**kwargs)
        require_positive(beams=beams, n_best=n_best)
        require(n_best <= beams, f"{beams} beams cannot give {n_best} translations. Raise --model.beams.")
        bleu.check_tokenizer(bleu_tokenizer)
        self.beams = beams
        self.length_penalty = length_penalty
        self.n_best = n_best
        self.bleu_tokenizer = bleu_tokenizer
        self.lowercased = False
        self.changes: dict[str, set[str]] = {}

    def attach(self, data: Data) -> None:
        super().attach(data)
        # What reading did to the references, which the signatures of BLEU and chrF must state.
        self.lowercased = getattr(data, "lowercase", False)
        self.changes = getattr(data, "changes", {})

    def idle_options(self, command: str) -> dict[str, str]:
        if command in ("fit", "predict"):
            return {}
        return {"model.n_best": f"`{command}` judges the best translation alone"}

    def encode(self, example: Example) -> Encoding:
        source = self.tokenizer.encode(example.source + "\n")
        targets = np.zeros(0, np.int32) if example.target is None else self.tokenizer.encode(example.target + "\n")
        longest = max(len(source), len(targets))
        require(
            longest <= MAX_TOKENS, f"{example.place()}: {longest:,} tokens, and a sentence may have {MAX_TOKENS:,}."
        )
        return {"source": source, "targets": targets}

    def start(self, batch: Batch) -> State:
        source = batch.given["source"]  # [B,S]
        mask = source >= 0
        hidden = self.encoder(self.lexicon.embed(source.clamp(min=0)), mask)
        return self.backbone.begin(hidden, mask, self.encoder.summary(hidden, mask))

    def carry(self, state: State) -> State:
        return None

    def answer(self, batch: Batch) -> list[Translations]:
        sources = [row[row >= 0] for row in batch.given["source"]]
        if not self.fitting:
            beams = [self.search(source)[: self.n_best] for source in sources]
            return [[(self.text(tokens), score) for score, tokens in beam] for beam in beams]
        # Validation during `fit` decodes greedily, which is much faster.
        cursor = Cursor(self, ParallelData.segment, self.start(batch))
        limits = list(map(_limit, sources))
        rows = sample(cursor, batch.inputs[:, :1], max(limits), Sampler(0), stop=self.tokenizer.eos)
        return [[(self.text(row[:limit]), 0.0)] for row, limit in zip(rows, limits, strict=True)]

    def search(self, source: torch.Tensor) -> list[Hypothesis]:
        """Run a beam search on one sentence's ids [S]. Alone, no translation can depend on its batch."""
        eos = self.tokenizer.eos
        if len(source) == 1:  # a blank line
            return [Hypothesis(0.0, [eos])]
        batch = self.conditioned(source, [eos])
        cursor = Cursor(self, ParallelData.segment, self.start(batch))
        prompt = batch.inputs[0]
        return beam_search(cursor, prompt, _limit(source), self.beams, length_penalty=self.length_penalty, stop=eos)

    def conditioned(self, source: torch.Tensor, targets: list[int]) -> Batch:
        """Return a batch of one row, with this source and these targets."""
        return replace(Batch.of([targets], self.tokenizer.bos), given={"source": source[None]}).to(self.device)

    def text(self, tokens: list[int]) -> str:
        return " ".join(self.tokenizer.decode(tokens).split())

    def judge(self, examples: Sequence[Example], answers: Sequence[Translations]) -> Results:
        changed = {change for example in examples for change in self.changes.get(example.file, ())}
        results = bleu.judge(examples, [best[0][0] for best in answers], self.bleu_tokenizer, self.lowercased, changed)
        results.protocol["search"] = f"{self.beams} beams, length penalty {self.length_penalty:g}"
        return results

    def write(
        self, examples: Sequence[Example], answers: Sequence[Translations], out: IO[str], raw: bool = False
    ) -> None:
        """Write a line for each line of the input, or with `n_best` a table."""
        if self.n_best == 1:
            out.writelines(f"{text if raw else printable(text)}\n" for ((text, _),) in answers)
            return
        write = row_writer(out, "\t", raw)
        write(["line", "rank", "score", "translation"])
        for line, translations in enumerate(answers, 1):
            for rank, (text, score) in enumerate(translations, 1):
                write([line, rank, round(score, 6), text])


def _limit(source: torch.Tensor) -> int:
    """Return the most tokens that a translation of this source may have."""
    return 2 * len(source) + 10
