"""Turns lm-eval's results into findings, one for each task or group that was asked for."""

import hashlib
import json
import re
from collections.abc import Iterator
from numbers import Real

from nextword import Findings, Tokenizer
from nextword.data.text import normalize
from nextword.data.unknown import OOVCounter
from nextword.types import Config, Record
from nextword_plugins.commands.harness.ties import TIE_NATS


def split_results(results: Record, tokenizer: Tokenizer | None) -> Iterator[tuple[str, Findings, Config]]:
    """Yield each one's title, its findings, and the settings that must be equal for two runs to be compared.

    The title also gives the number of examples in the prompt, and how many documents were used if not all.
    """
    members = results.get("group_subtasks", {})

    def with_members(name: str) -> Iterator[str]:
        yield name
        for member in members.get(name, []):
            yield from with_members(member)

    for name in members | results["results"]:
        if any(name in group for group in members.values()):
            continue
        rows = [row for task in with_members(name) for row in _rows(task, results)]
        numbers = {row["metric"]: row["value"] for row in rows if row["task"] == name}
        if not numbers:  # a group may have no figure for the whole
            numbers = {f"{row['task']}/{row['metric']}": row["value"] for row in rows}
        findings = Findings(numbers, {"results": rows})

        tasks = [task for task in with_members(name) if task in results["samples"]]
        samples = [sample for task in sorted(tasks) for sample in results["samples"][task]]
        requests = [request for sample in samples for request in sample["arguments"]]
        if tokenizer and tokenizer.unk is not None:
            _count_unknown(findings, name, requests, tokenizer)
        _count_ties(findings, samples)

        questions = json.dumps([requests, [sample["target"] for sample in samples]], default=str)
        settings = {
            "requests": hashlib.sha256(questions.encode()).hexdigest()[:16],
            "versions": {task: results["versions"].get(task) for task in tasks},
            "ties": "wrong",
        }
        title = re.sub(r"[^\w.]+", "-", name)
        if shots := max(results["n-shot"].get(task) or 0 for task in tasks):
            title += f"-{shots}-shot"
        used, total = (sum(results["n-samples"][task][key] for task in tasks) for key in ("effective", "original"))
        if used < total:
            title += f"-{used}-of-{total}"
        yield title, findings, settings


def _rows(task: str, results: Record) -> Iterator[Record]:
    """Yield a row for each of a task's figures. lm-eval's keys for them are METRIC,FILTER."""
    figures = results["results"].get(task, {})
    for key, value in figures.items():
        metric, comma, filter_name = key.partition(",")
        if comma and not metric.endswith("_stderr") and isinstance(value, Real):
            error = figures.get(f"{metric}_stderr,{filter_name}")
            yield {
                "task": task,
                "metric": key.removesuffix(",none"),
                "value": float(value),
                "standard error": float(error) if isinstance(error, Real) else None,
                "documents": figures.get("sample_len"),
            }


def _count_unknown(findings: Findings, name: str, requests: list[tuple[object, ...]], tokenizer: Tokenizer) -> None:
    counter = OOVCounter(tokenizer)
    counter.add(normalize("".join(part for part in request if isinstance(part, str))) for request in requests)
    findings.numbers["unknown"] = counter.share
    if counter.share:
        findings.notes.append(
            f"{counter.share:.1%} of the tokens in {name} are unknown to the model's vocabulary, and are read as <unk>."
            " That flatters a perplexity, and gives the same score to answers that differ only in such words."
        )


def _count_ties(findings: Findings, samples: list[Record]) -> None:
    margins = []  # of the best answer over the next, in each document that has several
    for sample in samples:
        scores = sorted(response[0] for response in sample["filtered_resps"] if isinstance(response, tuple))
        if len(scores) > 1:
            margins.append(scores[-1] - scores[-2])
    if ties := sum(margin <= TIE_NATS for margin in margins):
        findings.numbers["ties"] = ties / len(margins)
