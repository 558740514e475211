"""Any language model as one that lm-eval can ask. Only `nextword harness` imports this."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from torch import Tensor
from tqdm import tqdm

from nextword.advice import warn_of_forgetting
from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.decoding import Cursor, Sampler
from nextword.diagnostics import warn
from nextword.errors import require, require_positive
from nextword.runs.model import Model
from nextword.scoring.scorer import BATCH, by_length

ORIGINAL = "lm_eval"  # where an importer puts, in the inventory, the max_length and add_bos_token of the original
SPREAD = 32  # tokens by which the prompts of one batch may differ in length
Pair = tuple[list[int], list[int]]  # a context and its continuation


class HarnessLM(TemplateLM):
    """Reads an imported model's text as lm-eval's `hf` back end does, and any other's as `score --carry` does."""

    def __init__(
        self, model: Model, rows: int | None = None, max_length: int | None = None, add_bos_token: bool | None = None
    ) -> None:
        """
        Args:
            rows: The most requests in a batch.
            max_length: Cut contexts, and documents into windows, of this many tokens.
            add_bos_token: Begin every context with BOS. An empty one always is.
        """
        super().__init__()
        require_positive(batch_size=rows, max_length=max_length)
        self.task, self.segment, self.rows = model.language_model, model.segment, rows
        self.original, tokenizer = self.task.inventory.get(ORIGINAL, {}), self.task.tokenizer
        self.vocabulary = tokenizer.in_stream() if model.context != "sentence" and not self.original else tokenizer
        self.max_length = max_length or self.original.get("max_length")
        self.add_bos_token = self.original.get("add_bos_token", True) if add_bos_token is None else add_bos_token
        self.split_tokens = 0

    @property
    def eot_token_id(self) -> int:
        return self.vocabulary.eos

    @property
    def prefix_token_id(self) -> int:
        return self.vocabulary.bos

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        tokens = self.vocabulary.encode_raw(string) if self.original else self.vocabulary.encode(normalize(string))
        return [self.vocabulary.bos] * bool(self.add_bos_token and add_special_tokens is not False) + tokens.tolist()

    def loglikelihood(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        self.split_tokens = 0
        answers = self._loglikelihood_tokens([self._pair(*request.args) for request in requests])
        if self.split_tokens:
            warn(f"In {self.split_tokens:,} of {len(requests):,} requests the context ends within a token.")
        return answers

    def _pair(self, context: str, continuation: str) -> Pair:
        if not context:
            return [self.vocabulary.bos], self.tok_encode(continuation, add_special_tokens=False)
        before, after = self._encode_pair(context, continuation)
        self.split_tokens += before + after != self.tok_encode(context + continuation)
        # A continuation that has vanished into the context's last token would otherwise cost nothing.
        return before or [self.vocabulary.bos], after or self.tok_encode(continuation, add_special_tokens=False)

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        documents = []
        for request in requests:
            # The `hf` back end predicts the BOS that a tokenizer adds, from another one.
            tokens = self.tok_encode(request.args[0], add_special_tokens=None if self.original else False)
            windows = get_rolling_token_windows(tokens, self.vocabulary.bos, self.max_length or len(tokens) or 1, 1)
            documents.append(list(map(make_disjoint_window, windows)))
        answers = iter(self._loglikelihood_tokens([pair for windows in documents for pair in windows]))
        return [sum((next(answers)[0] for _ in windows), 0.0) for windows in documents]

    @torch.inference_mode()
    def _loglikelihood_tokens(self, pairs: Sequence[Pair], **_: Any) -> list[tuple[float, bool]]:
        longest = max((len(after) for _, after in pairs), default=0)
        limit = self.max_length
        require(longest <= (limit or longest), f"A continuation has {longest:,} tokens, and max_length is {limit}.")
        texts = [(before + after)[-limit - 1 if limit else 0 :] for before, after in pairs]
        answers = [(0.0, True)] * len(pairs)
        for group in self._batches([n for n, (_, after) in enumerate(pairs) if after], lambda n: len(texts[n]) - 1):
            batch = Batch.of([texts[n][1:] for n in group], self.vocabulary.bos)
            batch.inputs[:, 0] = torch.tensor([texts[n][0] for n in group])
            firsts = torch.tensor([len(texts[n]) - 1 - len(pairs[n][1]) for n in group])
            figures = self._measure(batch, batch.mask & (torch.arange(batch.mask.size(1)) >= firsts[:, None]))
            for n, (total, misses) in zip(group, figures.tolist(), strict=True):
                answers[n] = total, not misses
        return answers

    def _measure(self, batch: Batch, scored: Tensor) -> Tensor:
        """[B,2]: the log-probability of the targets that `scored` [B,T] marks, and how many are not the likeliest."""

        def judge(log_probs: Tensor, words: Tensor) -> Tensor:
            missed = (log_probs.argmax(1) != words) | (words == unknown)
            return torch.stack([log_probs.gather(1, words[:, None])[:, 0], missed.to(log_probs.dtype)], 1)

        # To expect some unknown word is not to know which.
        unknown = -1 if self.original or self.vocabulary.unk is None else self.vocabulary.unk
        warn_of_forgetting(self.task, self.segment, scored.size(1))
        cursor, device = Cursor.at_start(self.task, self.segment, len(scored)), self.task.device
        totals = torch.zeros(len(scored), 2, dtype=torch.float64)
        for inputs, targets, here in zip(
            *(x.split(BATCH, 1) for x in (batch.inputs, batch.targets, scored)), strict=True
        ):
            hidden = cursor.read(inputs.to(device))
            if here.any():
                figures = self.task.lexicon.map_rows(judge, hidden[here.to(device)], targets[here].to(device))
                totals.index_add_(0, here.nonzero()[:, 0], figures.cpu().double())
        require(not totals.isnan().any(), "This model's log-probabilities are not numbers: its training has diverged.")
        return totals

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        alike, texts = defaultdict(list), dict[int, str]()
        for n, request in enumerate(requests):
            alike[json.dumps(request.args[1], sort_keys=True)].append(n)
        for options, members in alike.items():
            found = self._generate([requests[n].args[0] for n in members], **normalize_gen_kwargs(json.loads(options)))
            texts |= dict(zip(members, found, strict=True))
        return [texts[n] for n in range(len(requests))]

    def _generate(
        self,
        contexts: list[str],
        until: list[str | None],
        max_gen_toks: int,
        do_sample: bool,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        **others: Any,
    ) -> list[str]:
        unknown = [name for name, value in others.items() if (name, value) != ("num_beams", 1)]
        require(not unknown, f"nextword cannot generate with {', '.join(unknown)}.")
        require_positive(max_gen_toks=max_gen_toks)
        room = self.max_length and self.max_length - max_gen_toks
        require(room is None or room > 0, f"max_gen_toks must be below max_length, which is {self.max_length}.")
        sampler = Sampler(float(temperature), top_k or None, top_p) if do_sample else Sampler(0)
        prompts = [self.tok_encode(context)[-(room or 0) :] or [self.vocabulary.bos] for context in contexts]
        texts: dict[int, str] = {}
        for group in self._batches(range(len(prompts)), lambda n: len(prompts[n]), SPREAD):
            found = self._continue([prompts[n] for n in group], list(filter(None, until)), max_gen_toks, sampler)
            texts |= dict(zip(group, found, strict=True))
        return [texts[n] for n in range(len(prompts))]

    @torch.inference_mode()
    def _continue(self, prompts: list[list[int]], until: list[str], most: int, sampler: Sampler) -> list[str]:
        """The rows move in step, so none is padded: a longer one is still given its prompt while the others draw."""
        rows, texts, going = [list(prompt) for prompt in prompts], [""] * len(prompts), list(range(len(prompts)))
        cursor, done, place = Cursor.at_start(self.task, self.segment, len(rows)), 0, min(map(len, rows))
        warn_of_forgetting(self.task, self.segment, max(map(len, rows)) + most - 1)
        while going:
            tokens = torch.tensor([rows[n][done:place] for n in going], device=self.task.device)
            kept = []
            for index, (n, token) in enumerate(
                zip(going, sampler(cursor.next_log_probs(tokens)).tolist(), strict=True)
            ):
                if place == len(rows[n]):
                    if self.original and token == self.vocabulary.eos:  # in our own models that only ends a line
                        continue
                    rows[n].append(token)
                    texts[n] = self._decode(prompts[n], rows[n][len(prompts[n]) :])
                    if len(rows[n]) - len(prompts[n]) == most or any(stop in texts[n] for stop in until):
                        continue
                kept.append(index)
            if 0 < len(kept) < len(going):
                cursor.select(torch.tensor(kept, device=self.task.device))
            going, done, place = [going[index] for index in kept], place, place + 1
        return [postprocess_generated_text(text, until, None) for text in texts]

    def _decode(self, prompt: list[int], new: list[int]) -> str:
        if self.original:
            return self.vocabulary.decode(token for token in new if token != self.vocabulary.bos)
        last = self.vocabulary.decode(prompt[-1:])  # after which a word model's first word gets its space
        return self.vocabulary.decode(prompt[-1:] + new)[len(last) :]

    def _batches(self, requests: Sequence[int], length: Callable[[int], int], spread: int = 0) -> Iterator[list[int]]:
        bands = defaultdict(list)
        for n in requests:
            bands[spread and length(n) // spread].append(n)
        with tqdm(total=len(requests), unit="request", leave=False, disable=None) as bar:
            for band in bands.values():
                for group in by_length(band, lambda n: length(n) + spread):
                    for start in range(0, len(group), size := self.rows or len(group)):
                        yield group[start : start + size]
                    bar.update(len(group))
