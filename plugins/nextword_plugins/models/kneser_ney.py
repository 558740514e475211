"""Interpolated modified Kneser-Ney (Chen & Goodman, 1998), estimated as in KenLM (Heafield et al., 2013).

    p(w | h) = (a(hw) − D(a(hw))) / S(h) + b(h) · p(w | h′)
    S(h) = Σ_x a(hx)        b(h) = Σ_x D(a(hx)) / S(h)        h′ = h without its oldest word

The adjusted count a is the plain count at the top order and for n-grams that begin with <s>. For the
others it is the number of distinct words seen just before them. A pruned n-gram has D(a) = a.
"""

import math
import re
import tempfile
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nextword import Adapter, Batch, LanguageModel, Regularizer, TextData, UserError
from nextword.config.options import amount
from nextword.data.text import normalize
from nextword.data.threads import batched, in_parallel
from nextword.diagnostics import inform
from nextword.errors import require, require_positive
from nextword.types import StateDict
from nextword_plugins import resident
from nextword_plugins.architectures.window import Window
from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.models.backoff import Backoff
from nextword_plugins.models.counting import reference
from nextword_plugins.models.counting.problem import Problem
from nextword_plugins.models.counting.vocabulary import without_rare_words

LOOP_OPTIONS = "max_epochs max_steps limit_train_batches accumulate_grad_batches val_check_interval"
VOCABULARY_OPTIONS = "tokenizer vocabulary_size min_count lowercase split_punctuation"
DEFAULT_MEMORY = "1G"
LEAST_MEMORY = 50_000_000
SHORT_TEXT = 1_000_000  # tokens times the order. The reference counts these before the compiled code has loaded.
FOR_TABLES = 0.35  # the share of the memory that the finished tables may take while they are validated and saved
SCORED_AT_ONCE = 1 << 21  # characters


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
        prune: list[int] | None = None,
        memory: int | str | None = None,
        temp_dir: str | None = None,
    ) -> None:
        """
        Args:
            order: The longest n-gram.
            arpa: Take the vocabulary and the probabilities from this ARPA file, and count nothing.
            regularizers: No regularizer applies to counts, so any that is given raises an error.
            adapters: Methods that `validate` and `test` apply, in order.
            arpa_encoding: The ARPA file's encoding. By default the data's.
            prune: For each order, drop the n-grams that occur at most so often, as in [0, 1, 1]. The last repeats.
            memory: The bytes that counting may take, such as 500M or 8G. By default 1G. The rest goes to disk.
            temp_dir: The folder for that rest. By default the run's.
        """
        require_positive(order=order)
        super().__init__(
            partial(Window, size=max(order - 1, 1)),
            lambda *_: Backoff(self.tokenizer, order),
            width=1,
            regularizers=regularizers,
            adapters=adapters,
        )
        self.arpa = arpa
        self.arpa_encoding = arpa_encoding
        self.thresholds = _thresholds(prune or [0], order)
        self.memory = _bytes(DEFAULT_MEMORY if memory is None else memory)
        self.temp_dir = temp_dir
        self.automatic_optimization = False
        self._unpruned: tuple[np.ndarray, np.ndarray] | None = None  # see `without_rare_words`
        self._limit: resident.Limit | None = None
        if arpa:
            self.default_tokenizers = ("word", "word")  # the file's vocabulary

    def begin(self, data: TextData) -> None:
        if self.arpa:
            from nextword_plugins.models.arpa import reader

            self.build(reader.read_tokenizer(Path(self.arpa), self.arpa_encoding or data.encoding))
        elif self.thresholds[0]:
            tokens = data.split("train").tokens
            tokenizer, renumbering = without_rare_words(data.tokenizer, tokens, self.thresholds[0])
            self._unpruned = tokens, renumbering
            self.build(tokenizer)
        else:
            self.build(data.tokenizer)

    def idle_options(self, command: str) -> dict[str, str]:
        if command != "fit":
            names = "arpa", "prune", "memory", "temp_dir"
            return {f"model.{name}": "the probabilities come from the checkpoint" for name in names}
        idle = {f"trainer.{name}": "Kneser-Ney counts the whole text once" for name in LOOP_OPTIONS.split()}
        if self.arpa:
            idle |= {f"data.{name}": "the vocabulary is the ARPA file's" for name in VOCABULARY_OPTIONS.split()}
            idle["model.prune"] = "an ARPA file has no counts"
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
        folder = Path(self.temp_dir or self.run_folder or tempfile.gettempdir()).expanduser()
        require(folder.is_dir(), f"--model.temp_dir {folder} is no folder.")
        resident.release_heap()
        if self.arpa:
            from nextword_plugins.models.arpa import reader

            self._limit = resident.Limit(self.lexicon.mappings, int(FOR_TABLES * self.memory))
            encoding = self.arpa_encoding or self.data.encoding
            reader.read(Path(self.arpa), encoding, self.lexicon, self.tokenizer, self.memory // 2, folder)
        else:
            self._estimate(folder)
            self.meter.count(len(self.data.split("train")) - batch.shared_size)
            resident.release_heap()
            self._limit = resident.Limit(self.lexicon.mappings, int(FOR_TABLES * self.memory))
        inform(
            "N-grams of each order: "
            + "; ".join(f"{len(table):,}" for table in self.lexicon.tables if len(table))
            + "."
        )
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning's stand-in, whose steps are what the Trainer counts
        self.trainer.should_stop = True

    def _estimate(self, folder: Path) -> None:
        require(
            self._unpruned or not self.thresholds[0],
            "A checkpoint's vocabulary cannot be pruned, so the first number of --model.prune must be 0.",
        )
        tokens, renumbering = self._unpruned or (self.data.split("train").tokens, None)
        problem = Problem(tokens, len(self.tokenizer), self.lexicon.line_ends, self.thresholds, renumbering)
        if len(tokens) * problem.order <= SHORT_TEXT or not compiled("kneser_ney"):
            reference.estimate(problem, list(self.lexicon.tables))
            return
        from nextword_plugins.models.counting.bounded import Estimator

        for order, columns in enumerate(Estimator(problem, self.memory, folder).run(), 1):
            self.lexicon.adopt(order, columns)

    def on_save_checkpoint(self, checkpoint: StateDict) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.arpa:  # the model has not seen the text, so a test reads all of a single file
            checkpoint[type(self.data).__qualname__] = {"path": "", "digest": ""}

    def teardown(self, stage: str) -> None:
        if self._limit:
            self._limit.stop()
        self._limit = self._unpruned = None
        self.lexicon.mappings = []  # the tables keep them open, and a module that lists them cannot be copied

    def score_lines(self, lines: Iterable[str]) -> np.ndarray:
        """Return the log10 probability of each line with its end, as `score` of KenLM's Python module does.

        It is far quicker than `Model.score`, which also computes each word's entropy. An unknown word counts as <unk>.
        """
        require(not isinstance(lines, str), "score_lines takes a list of lines, not one string.")
        return np.concatenate([np.zeros(0), *in_parallel(self._score_batch, batched(lines, SCORED_AT_ONCE))])

    def _score_batch(self, lines: list[str]) -> np.ndarray:
        text = "\n".join(line.rstrip("\r\n") for line in lines) + "\n"
        tokens = self.tokenizer.encode(normalize(text))
        ends = np.flatnonzero(tokens == self.tokenizer.eos)
        require(len(ends) == len(lines), "score_lines has been given a line that holds a line feed.")
        log_p = self.lexicon.text_log_probs(torch.from_numpy(tokens).long().to(self.device)).numpy()
        return np.add.reduceat(log_p, [0, *(ends[:-1] + 1)], dtype=np.float64) / math.log(10)


def _thresholds(prune: list[int], order: int) -> list[int]:
    """Return a threshold for each order, by lmplz's rules."""
    require(len(prune) <= order, f"--model.prune has {len(prune)} thresholds, and the model only {order} orders.")
    require(
        all(lower <= higher for lower, higher in pairwise([0, *prune])),
        f"The thresholds of --model.prune must be 0 or more, and may not decrease: {prune}.",
    )
    return prune + prune[-1:] * (order - len(prune))


def _bytes(memory: int | str) -> int:
    """Read a size such as 500M, 8G or 8GB."""
    try:
        size = amount("", re.sub(r"(?i)(?<=[kmgt])i?b\s*$|b\s*$", "", str(memory)))
    except UserError:
        size = 0
    require(size >= LEAST_MEMORY, f"--model.memory takes a size of at least 50M, such as 500M or 8G, not {memory}.")
    return size
