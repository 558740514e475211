"""Interpolated modified Kneser-Ney (Chen & Goodman, 1998), estimated as in KenLM (Heafield et al., 2013).

    p(w | h) = (a(hw) − D(a(hw))) / S(h) + b(h) · p(w | h′)
    S(h) = Σ_x a(hx)        b(h) = Σ_x D(a(hx)) / S(h)        h′ = h without its oldest word

The adjusted count a is the plain count at the top order and for n-grams that begin with <s>. For the
others it is the number of distinct words seen just before them.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextword import Adapter, Batch, LanguageModel, Regularizer, TextData
from nextword.diagnostics import warn
from nextword.errors import require, require_positive
from nextword.machine import float64_device
from nextword_plugins.architectures.window import Window
from nextword_plugins.models import arpa
from nextword_plugins.models.backoff import Backoff

MANY_COUNTS = 10_000
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
LOOP_OPTIONS = "max_epochs max_steps limit_train_batches accumulate_grad_batches val_check_interval"
VOCABULARY_OPTIONS = "tokenizer vocabulary_size min_count lowercase split_punctuation"


class KneserNey(LanguageModel):
    """The interpolated modified Kneser-Ney n-gram model (Chen & Goodman, 1998). It reads and writes ARPA."""

    default_tokenizers = ("word", "char")
    lexicon: Backoff

    def __init__(
        self,
        order: int = 5,
        arpa: str | None = None,
        regularizers: list[Regularizer] | None = None,
        adapters: list[Adapter] | None = None,
        arpa_encoding: str | None = None,
    ) -> None:
        """
        Args:
            order: The longest n-gram.
            arpa: Take the vocabulary and the probabilities from this ARPA file, and count nothing.
            regularizers: No regularizer applies to counts, so any that is given raises an error.
            adapters: Methods that `validate` and `test` apply, in order.
            arpa_encoding: The ARPA file's encoding. By default the data's.
        """
        require_positive(order=order)
        super().__init__(
            partial(Window, size=max(order - 1, 1)),
            lambda size, *_: Backoff(size, self.tokenizer.eos, self.tokenizer.bos, order),
            width=1,
            regularizers=regularizers,
            adapters=adapters,
        )
        self.arpa = arpa
        self.arpa_encoding = arpa_encoding
        self.automatic_optimization = False
        if arpa:
            self.default_tokenizers = ("word", "word")  # the file's vocabulary

    def begin(self, data: TextData) -> None:
        if self.arpa:
            self.build(arpa.read_tokenizer(Path(self.arpa), self.arpa_encoding or data.encoding))
        else:
            self.build(data.tokenizer)

    def idle_options(self, command: str) -> dict[str, str]:
        if command != "fit":
            return {"model.arpa": "the probabilities come from the checkpoint"}
        idle = {f"trainer.{name}": "Kneser-Ney counts the whole text once" for name in LOOP_OPTIONS.split()}
        if self.arpa:
            idle |= {f"data.{name}": "the vocabulary is the ARPA file's" for name in VOCABULARY_OPTIONS.split()}
        return idle

    def setup(self, stage: str) -> None:
        require(
            stage != "fit" or self.trainer.world_size == 1, "Kneser-Ney counts in one process: use --trainer.devices 1."
        )
        super().setup(stage)

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch) -> None:
        """Count the whole training text, or read the ARPA file, and stop. Training has only this one step."""
        if self.arpa:
            arpa.read(Path(self.arpa), self.lexicon, self.tokenizer, self.arpa_encoding or self.data.encoding)
        else:
            tokens = self.data.split("train").tokens
            device = float64_device(self.device)
            estimate(self.lexicon.to(device), torch.from_numpy(tokens.astype(np.int64)).to(device))
            self.lexicon.to(self.device)
            self.meter.count(len(tokens) - batch.shared_size)
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning's stand-in, whose steps are what the Trainer counts
        self.trainer.should_stop = True


def estimate(model: Backoff, tokens: Tensor) -> None:
    """Fill the model's tables from a text [N]."""
    counts, suffixes = adjusted_counts(model, tokens)
    lower = torch.full((1,), 1 / model.size, dtype=torch.float64, device=tokens.device)  # uniform, below the unigrams
    for index, (table, count, suffix) in enumerate(zip(model.tables, counts, suffixes, strict=True)):
        prefix, _ = table.pairs()
        discount = discounts(count, index + 1)[count.clamp(max=3)]  # D(a(hw))
        zeros = torch.zeros_like(lower)
        total = zeros.index_add(0, prefix, count.double())  # S(h)
        backoff = (zeros.index_add(0, prefix, discount) / total).where(total > 0, 1)  # b(h)
        lower = (count - discount) / total[prefix] + backoff[prefix] * lower[suffix]  # p(w | h), for the next order
        table.values["log_p"].copy_(lower.log())
        if index:
            model.tables[index - 1].values["log_backoff"].copy_(backoff.log())


def adjusted_counts(model: Backoff, tokens: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Collect the n-grams. For each order, return their adjusted counts and the rows of their suffixes."""
    every_id = torch.arange(model.size + 1, device=tokens.device)
    counts = [tokens.bincount(minlength=model.size + 1)]
    suffixes = [torch.zeros_like(every_id)]
    from_start = every_id == model.start  # whether each n-gram of the latest order begins with <s>

    begins_line = (tokens == model.eos).roll(1)
    begins_line[0] = True
    rows = tokens  # [N]: the n-gram that ends at each position, or -1 if the line is too short so far
    for table in model.tables[1:]:
        prefixes = rows.roll(1).masked_fill(begins_line, model.start if len(counts) == 1 else -1)
        longer, raw_counts = table.collect(prefixes, tokens)
        present = longer >= 0
        # A suffix is the shorter n-gram that ends at the same position. Each n-gram adds 1 to its suffix's count.
        suffix = torch.zeros_like(raw_counts).scatter(0, longer[present], rows[present])
        counts[-1] = counts[-1].where(from_start, suffix.bincount(minlength=len(from_start)))
        counts.append(raw_counts)
        suffixes.append(suffix)
        rows = longer
        from_start = from_start[table.pairs()[0]]
    return counts, suffixes


def discounts(counts: Tensor, order: int) -> Tensor:
    """Return the discounts D(0) to D(3), estimated from t[k]: how many n-grams have the adjusted count k."""
    t = counts.clamp(max=5).bincount(minlength=6).tolist()
    estimates = []
    if all(t[1:4]):
        estimates = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
    if not estimates or min(estimates) <= 0:
        # In a long text no subword is rare. Then there is nothing to estimate, and the discounts hardly matter.
        if order > 1 or counts.sum() < MANY_COUNTS:
            warn(f"Too little text to estimate the discounts of order {order}; using {FALLBACK_DISCOUNTS}.")
        estimates = list(FALLBACK_DISCOUNTS)
    return counts.new_tensor([0, *estimates], dtype=torch.float64)
