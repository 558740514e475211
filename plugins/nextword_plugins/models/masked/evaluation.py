"""The figures of a masked model on running text. Each has a headline of its own, so none passes for a perplexity."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from nextword import Batch, Results, Task, TextData
from nextword.data.information import lost_in
from nextword.errors import require
from nextword.evaluation import Evaluation
from nextword.language_model import MaskedModel
from nextword_plugins.models.masked.pseudo_likelihood import Tokens


def _over_processes(task: Task, totals: Tensor) -> Tensor:
    if task.trainer.world_size == 1:
        return totals
    return torch.as_tensor(task.trainer.strategy.reduce(totals.to(task.device), reduce_op="sum")).cpu()


class MaskedLoss(Evaluation):
    """The training objective with the same masks each time. It takes one pass, so `fit` validates with it."""

    def __init__(self, task: MaskedModel) -> None:
        self.task = task
        self.totals = torch.zeros(2, dtype=torch.float64)  # the loss, and the number of masked tokens

    def update(self, batch: Batch) -> None:
        output = self.task.predict(batch, None)
        self.totals += torch.tensor([output.nll.sum().item(), output.batch.size], dtype=torch.float64)

    def finish(self) -> Results:
        loss, count = _over_processes(self.task, self.totals).tolist()
        require(count, "The validation text is too short for any of its tokens to be masked.")
        numbers = {"masked_log_likelihood": -loss / count, "nll": loss / count, "tokens": int(count)}
        return Results(numbers, headline="masked_log_likelihood")


class PseudoLikelihood(Evaluation):
    """The pseudo-log-likelihood of a split, in nats per word. A token's context is the row of its batch."""

    def __init__(
        self,
        task: MaskedModel,
        data: TextData,
        split: str,
        tokens_of: Callable[[Sequence[str]], list[Tokens]],
        states_of: Callable[[Sequence[Tokens]], list[Tensor]],
    ) -> None:
        self.task = task
        self.states_of = states_of
        self.loses = lost_in(data.source(split), task.tokenizer)
        self.line_starts = data.split(split).line_starts()
        continues = []
        word_shares = []  # a line's words are shared among its tokens, so that a part of the text has its part
        for text in _lines(data, split):
            (line,) = tokens_of([text])
            continues += [*line.continues, False]
            word_shares += [len(text.split()) / (len(line.ids) + 1)] * (len(line.ids) + 1)
        require(
            len(continues) - len(data.split(split)) in (0, 1),  # the last line may lack its end
            "This tokenizer cuts running text otherwise than its lines, so pass --data.context sentence.",
        )
        self.continues = np.array(continues)
        self.word_shares = np.array(word_shares)
        self.totals = torch.zeros(4, len(self.line_starts), dtype=torch.float64)  # loss, tokens, words, line ends

    def update(self, batch: Batch) -> None:
        eos = self.task.tokenizer.eos
        rows = []
        for targets, places, real in zip(batch.targets.cpu(), batch.positions.cpu(), batch.mask.cpu(), strict=True):
            ids = targets[real].tolist()
            rows.append((ids, places[real].numpy()))
        # A row's last line end is the closing marker. Any other stays in the row, and is read but not scored.
        texts = [ids[:-1] if ids[-1:] == [eos] else ids for ids, _ in rows]
        lines = [Tokens(text, self.continues[places].tolist()) for text, (_, places) in zip(texts, rows, strict=True)]
        for (ids, places), text, states in zip(rows, texts, self.states_of(lines), strict=True):
            nll = np.zeros(len(ids))
            if text:
                targets = torch.tensor(text, device=states.device)
                nll[: len(text)] = self.task.lexicon.nll(states, targets).cpu().numpy()
            is_end = np.equal(ids, eos)
            figures = np.stack([nll * ~is_end, np.ones(len(ids)), self.word_shares[places], is_end])
            line_numbers = self.line_starts.searchsorted(places, "right") - 1
            self.totals.index_add_(1, torch.from_numpy(line_numbers), torch.from_numpy(figures))

    def finish(self) -> Results:
        totals = _over_processes(self.task, self.totals)
        loss, tokens, words, line_ends = totals.sum(1).tolist()
        require(tokens > line_ends, "The text has no words.")
        nll = loss / (tokens - line_ends)
        numbers = {
            "pseudo_log_likelihood": -loss / words,
            "pseudo_perplexity": math.exp(nll),
            "examples": len(self.line_starts),
            "tokens": int(tokens),
            "nll": nll,
        }
        loses = " and ".join(name for name in self.loses if name != "spacing")
        protocol = self.task.backbone.protocol() | {"method": self.task.method, "not_read": loses or "nothing"}
        counts = totals[[0, 2]].T.tolist()
        return Results(numbers, {}, protocol, "pseudo_log_likelihood", totals[:2], counts, _per_word)


def _per_word(counts: Sequence[float]) -> float:
    loss, words = counts
    return -loss / words


def _lines(data: TextData, split: str) -> Iterator[str]:
    unfinished = ""
    for block in data.source(split).blocks():
        *lines, unfinished = (unfinished + block).split("\n")
        yield from lines
    if unfinished:
        yield unfinished
