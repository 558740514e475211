"""Wraps any language model in lm-eval's interface. Only `nextword harness` imports this."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from torch import Tensor
from tqdm import tqdm

from nextword import Batch, Model
from nextword.advice import warn_of_forgetting
from nextword.data.text import normalize
from nextword.decoding import Cursor, Sampler
from nextword.diagnostics import warn
from nextword.errors import require, require_positive
from nextword.machine import float32
from nextword.scoring.scorer import BATCH, by_length

PROMPT_SPREAD = 32  # tokens by which the prompts of one batch may differ in length
STATE_COST = 4  # this many tokens of a stored context count as one that is read
Pair = tuple[list[int], list[int]]  # a context and its continuation


class HarnessLM(TemplateLM):
    """Reads an imported model's text as lm-eval's `hf` back end does, and any other's as `score --carry` does."""

    def __init__(
        self,
        model: Model,
        max_batch_size: int | None = None,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
    ) -> None:
        """
        Args:
            max_batch_size: The most requests in a batch.
            max_length: Cut contexts, and documents into windows, of this many tokens.
            add_bos_token: Begin every context with BOS. An empty context always is BOS.
        """
        super().__init__()
        require_positive(batch_size=max_batch_size, max_length=max_length)
        self.task = model.language_model
        self.segment = model.segment
        self.max_batch_size = max_batch_size
        # An importer records the max_length and add_bos_token of the original. For a model trained here it is empty.
        self.original = self.task.inventory.get("lm_eval", {})
        self.vocabulary = self.task.tokenizer
        if model.context != "sentence" and not self.original:
            self.vocabulary = self.vocabulary.in_stream()
        self.bos = self.vocabulary.bos
        self.max_length = max_length or self.original.get("max_length")
        self.add_bos_token = self.original.get("add_bos_token", True) if add_bos_token is None else add_bos_token

    @property
    def eot_token_id(self) -> int:
        return self.vocabulary.eos

    @property
    def prefix_token_id(self) -> int:
        return self.bos

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: object) -> list[int]:
        ids = self.vocabulary.encode_raw(string) if self.original else self.vocabulary.encode(normalize(string))
        if self.add_bos_token and add_special_tokens is not False:
            return [self.bos, *ids.tolist()]
        return ids.tolist()

    def loglikelihood(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        """Return each continuation's log-probability after its context, and whether greedy decoding would give it."""
        pairs = []
        split_tokens = 0
        for request in requests:
            context, continuation = request.args
            before, after = self._encode_pair(context, continuation) if context else ([], [])
            if context and before + after != self.tok_encode(context + continuation):
                split_tokens += 1
            # A continuation that has vanished into the context's last token would otherwise cost nothing.
            pairs.append((before or [self.bos], after or self.tok_encode(continuation, add_special_tokens=False)))
        if split_tokens:
            warn(f"In {split_tokens:,} of {len(requests):,} requests the context ends within a token.")
        return self._loglikelihood_tokens(pairs)

    def loglikelihood_rolling(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[float]:
        """Return the log-probability of each whole document."""
        documents = []
        for request in requests:
            # The `hf` back end predicts the BOS that a tokenizer adds, from another one.
            tokens = self.tok_encode(request.args[0], add_special_tokens=bool(self.original))
            windows = get_rolling_token_windows(tokens, self.bos, self.max_length or len(tokens) or 1, 1)
            documents.append([*map(make_disjoint_window, windows)])
        answers = iter(self._loglikelihood_tokens([pair for windows in documents for pair in windows]))
        return [sum((next(answers)[0] for _ in windows), 0.0) for windows in documents]

    @torch.inference_mode()
    @float32()
    def _loglikelihood_tokens(self, pairs: Sequence[Pair], **_: object) -> list[tuple[float, bool]]:
        texts = [before + after for before, after in pairs]
        if limit := self.max_length:
            longest = max((len(after) for _, after in pairs), default=0)
            require(longest <= limit, f"A continuation has {longest:,} tokens, and max_length is {limit}.")
            texts = [text[-limit - 1 :] for text in texts]
        starts = {n: len(texts[n]) - len(after) - 1 for n, (_, after) in enumerate(pairs) if after}  # in the inputs
        warn_of_forgetting(self.task, self.segment, max(map(len, texts), default=1) - 1)
        answers = [(0.0, True)] * len(pairs)
        for indices, cursor, done in self._cursors(texts, starts):
            batch = Batch.of([texts[n][done + 1 :] for n in indices], self.bos)
            batch.inputs[:, 0] = torch.tensor([texts[n][done] for n in indices])
            first_scored = torch.tensor([starts[n] - done for n in indices])
            scored = batch.mask & (torch.arange(batch.mask.size(1)) >= first_scored[:, None])
            for n, (total, misses) in zip(indices, self._score(cursor, batch, scored).tolist(), strict=True):
                answers[n] = total, not misses
        return answers

    def _cursors(self, texts: list[list[int]], starts: dict[int, int]) -> Iterator[tuple[list[int], Cursor, int]]:
        """Yield batches of requests, each with a cursor that has a row for each, and the tokens that it has read.

        A context that several requests share, such as a question with its choices, is read once.
        """
        sharers = defaultdict(list)
        for n, start in starts.items():
            sharers[tuple(texts[n][:start])].append(n)
        alone: dict[int, int] = {}
        shared_by_length = defaultdict(list)  # contexts of one length need no padding
        for context, indices in sharers.items():
            if context and len(indices) > 1:
                shared_by_length[len(context)].append(context)
            else:
                alone |= {n: len(texts[n]) - 1 for n in indices}
        for indices in self._batches(alone):
            yield indices, Cursor.at_start(self.task, self.segment, len(indices)), 0

        for length, contexts in tqdm(shared_by_length.items(), unit="length", leave=False, disable=None):
            size = min(max(1, BATCH // length), self.max_batch_size or BATCH)
            for first in range(0, len(contexts), size):
                chosen = contexts[first : first + size]
                cursor = Cursor.at_start(self.task, self.segment, len(chosen))
                for tokens in torch.tensor(chosen, device=self.task.device).split(BATCH, 1):
                    cursor.read(tokens)
                rows = {n: row for row, context in enumerate(chosen) for n in sharers[context]}
                # Each request gets a copy of its context's state, so that counts towards a batch's size too.
                for indices in self._batches({n: len(texts[n]) - 1 - length + length // STATE_COST for n in rows}):
                    branch = copy(cursor)
                    branch.select(torch.tensor([rows[n] for n in indices], device=self.task.device))
                    yield indices, branch, length

    def _score(self, cursor: Cursor, batch: Batch, scored: Tensor) -> Tensor:
        """Return [B,2]: the log-probability of the targets that `scored` [B,T] marks, and how many were not greedy."""

        def score_rows(log_probs: Tensor, targets: Tensor) -> Tensor:
            missed = log_probs.argmax(1) != targets
            if not self.original and self.vocabulary.unk is not None:
                missed |= targets == self.vocabulary.unk  # to predict <unk> is not to predict the word
            return torch.stack([log_probs.gather(1, targets[:, None])[:, 0], missed.to(log_probs.dtype)], 1)

        device = self.task.device
        totals = torch.zeros(len(scored), 2, dtype=torch.float64)
        for start in range(0, scored.size(1), BATCH):
            inputs, targets, mask = (x[:, start : start + BATCH] for x in (batch.inputs, batch.targets, scored))
            hidden = cursor.read(inputs.to(device))
            if mask.any():
                figures = self.task.lexicon.map_rows(score_rows, hidden[mask.to(device)], targets[mask].to(device))
                totals.index_add_(0, mask.nonzero()[:, 0], figures.cpu().double())
        require(not totals.isnan().any(), "This model's log-probabilities are not numbers: its training has diverged.")
        return totals

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        """Return a continuation of each context. Requests with the same options are generated together."""
        contexts_by_options: dict[str, dict[int, str]] = defaultdict(dict)
        for n, request in enumerate(requests):
            contexts_by_options[json.dumps(request.args[1], sort_keys=True)][n] = request.args[0]
        texts: dict[int, str] = {}
        for options, contexts in contexts_by_options.items():
            texts |= self._generate(contexts, **normalize_gen_kwargs(json.loads(options)))
        return [texts[n] for n in sorted(texts)]

    def _generate(
        self,
        contexts: dict[int, str],
        until: list[str | None],
        max_gen_toks: int,
        do_sample: bool,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        **others: object,
    ) -> Iterator[tuple[int, str]]:
        """Yield each request's index with its continuation. The other arguments are lm-eval's --gen_kwargs."""
        unknown = [name for name, value in others.items() if (name, value) != ("num_beams", 1)]
        require(not unknown, f"nextword cannot generate with {', '.join(unknown)}.")
        require_positive(max_gen_toks=max_gen_toks)
        start = 0  # of the part of each context that is kept, counted from its end
        if self.max_length:
            start = max_gen_toks - self.max_length
            require(start < 0, f"max_gen_toks must be below max_length, which is {self.max_length}.")
        sampler = Sampler(float(temperature), top_k or None, top_p) if do_sample else Sampler(0)
        stops = [*filter(None, until)]
        prompts = {n: self.tok_encode(context)[start:] or [self.bos] for n, context in contexts.items()}
        for indices in self._batches({n: len(prompt) for n, prompt in prompts.items()}, PROMPT_SPREAD):
            texts = self._continue([prompts[n] for n in indices], stops, max_gen_toks, sampler)
            yield from zip(indices, texts, strict=True)

    @torch.inference_mode()
    @float32()
    def _continue(self, prompts: list[list[int]], stops: list[str], max_tokens: int, sampler: Sampler) -> list[str]:
        """Continue one batch. Its rows move in step without padding: a long one reads its prompt while others draw."""
        rows = [*map(list, prompts)]
        texts = [""] * len(rows)

        def extend(n: int, token: int) -> bool:
            """Add a token to a row, and return whether the row goes on."""
            if self.original and token == self.vocabulary.eos:  # in a model trained here, that only ends a line
                return False
            rows[n].append(token)
            generated = rows[n][len(prompts[n]) :]
            texts[n] = self._decode(prompts[n], generated)
            return len(generated) < max_tokens and not any(stop in texts[n] for stop in stops)

        warn_of_forgetting(self.task, self.segment, max(map(len, rows)) + max_tokens - 1)
        cursor = Cursor.at_start(self.task, self.segment, len(rows))
        active = [*range(len(rows))]
        start = 0  # the next step reads the tokens from here up to `end`
        end = min(map(len, rows))
        while active:
            tokens = torch.tensor([rows[n][start:end] for n in active], device=self.task.device)
            drawn = sampler(cursor.next_log_probs(tokens)).tolist()
            kept = []
            for index, n in enumerate(active):
                if end < len(rows[n]) or extend(n, drawn[index]):
                    kept.append(index)
            if 0 < len(kept) < len(active):
                cursor.select(torch.tensor(kept, device=self.task.device))
            active = [active[index] for index in kept]
            start = end
            end += 1
        return [postprocess_generated_text(text, stops, None) for text in texts]

    def _decode(self, prompt: list[int], generated: list[int]) -> str:
        if self.original:
            return self.vocabulary.decode(token for token in generated if token != self.bos)
        last = self.vocabulary.decode(prompt[-1:])  # decoded with them, so that a word model's first word has its space
        return self.vocabulary.decode(prompt[-1:] + generated)[len(last) :]

    def _batches(self, lengths: dict[int, int], spread: int = 0) -> Iterator[list[int]]:
        """Yield batches of the keys of `lengths`. With `spread`, the lengths in one batch differ by less than that."""
        bands = defaultdict(list)
        for n, length in lengths.items():
            bands[length // spread if spread else 0].append(n)
        with tqdm(total=len(lengths), unit="request", leave=False, disable=None) as bar:
            for band in bands.values():
                for indices in by_length(band, lambda n: lengths[n] + spread):
                    size = self.max_batch_size or len(indices)
                    for start in range(0, len(indices), size):
                        yield indices[start : start + size]
                    bar.update(len(indices))
