"""lm-eval's results as findings, one for each task or group that was asked for."""

import hashlib
import json
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any

from nextword.contracts import Findings
from nextword.data.text import normalize
from nextword.data.tokenizers import Tokenizer
from nextword.data.unknown import OOVCounter

TIE = 1e-5  # nats


def split_results(
    results: dict[str, Any], tokenizer: Tokenizer | None
) -> Iterator[tuple[str, Findings, dict[str, Any]]]:
    """Each one's name, its findings, and what must be equal for two runs' findings to be compared.

    The name also tells a part of the documents from all, and one number of examples in the prompt from another.
    """
    members = results.get("group_subtasks", {})

    def within(name: str) -> list[str]:
        return [name, *(each for member in members.get(name, []) for each in within(member))]

    inner = {member for group in members.values() for member in group}
    for name in (name for name in dict.fromkeys([*members, *results["results"]]) if name not in inner):
        tasks = [task for task in within(name) if task in results["samples"]]
        rows = [row for task in within(name) for row in _rows(task, results)]
        own = [row for row in rows if row["task"] == name]  # a group may have no figure of its own
        numbers = {row["metric"] if own else f"{row['task']}/{row['metric']}": row["value"] for row in own or rows}
        found = Findings(numbers, {"results": rows})
        samples = [sample for task in sorted(tasks) for sample in results["samples"][task]]
        requests = [request for sample in samples for request in sample["arguments"]]
        if tokenizer and tokenizer.unk is not None:
            _count_unknown(found, name, requests, tokenizer)
        _count_ties(found, name, samples)

        used, whole = (sum(results["n-samples"][task][key] for task in tasks) for key in ("effective", "original"))
        shots = max(results["n-shot"].get(task) or 0 for task in tasks)
        asked = json.dumps([requests, [sample["target"] for sample in samples]], default=str)
        settings = {
            "requests": hashlib.sha256(asked.encode()).hexdigest()[:16],
            "versions": {task: results["versions"].get(task) for task in tasks},
        }
        title = re.sub(r"[^\w.]+", "-", name) + f"-{shots}-shot" * bool(shots) + f"-{used}-of-{whole}" * (used < whole)
        yield title, found, settings


def _rows(task: str, results: dict[str, Any]) -> Iterator[dict[str, Any]]:
    figures = results["results"].get(task, {})
    for key, value in figures.items():
        metric, comma, extraction = key.partition(",")
        if comma and not metric.endswith("_stderr") and isinstance(value, Real):
            error = figures.get(f"{metric}_stderr,{extraction}")
            yield {
                "task": task,
                "metric": key.removesuffix(",none"),
                "value": float(value),
                "standard error": float(error) if isinstance(error, Real) else None,
                "documents": figures.get("sample_len"),
            }


def _count_unknown(found: Findings, name: str, requests: list[Any], tokenizer: Tokenizer) -> None:
    tally = OOVCounter(tokenizer)
    tally.add(normalize("".join(part for part in request if isinstance(part, str))) for request in requests)
    found.numbers["unknown"] = tally.share
    if tally.share:
        found.notes.append(
            f"{tally.share:.1%} of the tokens in {name} are unknown to the model's vocabulary, and are read as <unk>."
            " That flatters a perplexity, and makes answers alike that differ only in such words."
        )


def _count_ties(found: Findings, name: str, samples: list[dict[str, Any]]) -> None:
    answers = ([each[0] for each in sample["filtered_resps"] if isinstance(each, tuple)] for sample in samples)
    choices = [sorted(scores) for scores in answers if scores[1:]]
    if ties := sum(scores[-1] - scores[-2] <= TIE for scores in choices):
        found.numbers["ties"] = ties / len(choices)
        found.notes.append(
            f"In {ties:,} of the {len(choices):,} documents of {name} the best answers tie. lm-eval then takes the "
            "first, which inflates the accuracy of a task that lists the right answer first, as BLiMP does."
        )
