"""Counts a tie between answers as wrong. lm-eval takes the first, which in BLiMP is the right one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nextword.types import Record

TIE_NATS = 1e-5  # answers whose log-probabilities are closer than this tie

Responses = Sequence[tuple[float, bool]]  # each answer's log-probability, and whether it is the greedy one


def count_as_wrong(task: Any) -> None:
    """Change how one of lm-eval's tasks judges a document, if it chooses among answers."""
    if task.OUTPUT_TYPE == "multiple_choice":
        task.process_results = partial(judge_strictly, task.process_results)


def judge_strictly(judge: Callable[[Any, Responses], Record], document: Any, responses: Responses) -> Record:
    """Return the document's metrics. It is right only if it stays right when any one answer wins its ties."""
    metrics = judge(document, responses)
    for index, (log_probability, is_greedy) in enumerate(responses):
        favoured = [*responses[:index], (log_probability + TIE_NATS, is_greedy), *responses[index + 1 :]]
        for name, value in judge(document, favoured).items():
            if name in ("f1", "mcc"):  # these hold the right answer and the chosen one
                is_wrong = isinstance(value, tuple) and value[0] != value[1]
            else:
                is_wrong = name.startswith("acc") and value == 0
            if is_wrong:
                metrics[name] = value
    return metrics
