"""The short estimator, which holds everything in memory: about 230 bytes for each token at order 5."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nextword_plugins.models.counting.problem import Problem, discounts
from nextword_plugins.models.ngrams import Table


class Counts(NamedTuple):
    """The distinct n-grams of one order, sorted."""

    prefix: Tensor  # the row of its first n − 1 words, one order below
    word: Tensor
    suffix: Tensor  # the row of its last n − 1 words
    raw: Tensor
    adjusted: Tensor


def estimate(problem: Problem, tables: list[Table]) -> None:
    """Fill a table for each order."""
    lower = torch.full((1,), 1 / problem.size, dtype=torch.float64)  # uniform, below the unigrams
    kept_prefixes = torch.ones(1, dtype=torch.bool)
    for index, (table, counts) in enumerate(zip(tables, count(problem), strict=True)):
        adjusted = counts.adjusted.double()
        kept = counts.raw > problem.thresholds[index] if index else counts.word <= problem.size
        tally = counts.adjusted.clamp(max=5).bincount(minlength=6).tolist()
        by_count = adjusted.new_tensor(discounts(tally, index + 1, int(adjusted.sum())))
        discount = by_count[counts.adjusted.clamp(max=3)].where(kept, adjusted)  # D(a(hw)); all of a, if hw is pruned
        zeros = torch.zeros_like(lower)
        total = zeros.index_add(0, counts.prefix, adjusted)  # S(h)
        backoff = (zeros.index_add(0, counts.prefix, discount) / total).where(total > 0, 1)  # b(h)
        own = (adjusted - discount) / total[counts.prefix]
        lower = own + backoff[counts.prefix] * lower[counts.suffix]  # p(w | h), for the next order

        prefix_rows = kept_prefixes.cumsum(0) - 1  # once the pruned ones are gone
        table.assign("keys", (prefix_rows[counts.prefix] * table.words + counts.word)[kept])
        table.assign("log_p", lower[kept].log())
        if index:
            tables[index - 1].assign("log_backoff", backoff[kept_prefixes].log())
        kept_prefixes = kept


def count(problem: Problem) -> list[Counts]:
    """Collect the n-grams of each order. The unigrams are all the ids, seen or not."""
    tokens = torch.from_numpy(np.concatenate(list(problem.chunks(len(problem.tokens))))).long()
    every_id = torch.arange(problem.id_count)
    raw = tokens.bincount(minlength=problem.id_count)
    orders = [Counts(torch.zeros_like(raw), every_id, torch.zeros_like(raw), raw, raw)]
    from_start = every_id == problem.size  # whether each n-gram of the latest order begins with <s>

    begins_line = torch.isin(tokens, torch.tensor(problem.line_ends)).roll(1)
    rows = tokens  # [N]: the n-gram that ends at each position, or -1 if the line is too short so far
    for order in range(2, problem.order + 1):
        prefixes = rows.roll(1).masked_fill(begins_line, problem.size if order == 2 else -1)
        table = Table(problem.id_count)
        longer, raw = table.collect(prefixes, tokens)
        present = longer >= 0
        # A suffix is the shorter n-gram that ends at the same position. Each n-gram adds 1 to its suffix's count.
        suffix = torch.zeros_like(raw).scatter(0, longer[present], rows[present])
        shorter = orders[-1]
        extensions = suffix.bincount(minlength=len(from_start))
        orders[-1] = shorter._replace(adjusted=shorter.raw.where(from_start, extensions))
        orders.append(Counts(*table.pairs(), suffix, raw, raw))
        rows = longer
        from_start = from_start[orders[-1].prefix]
    return orders
