"""`test.json`: a figure, with everything needed to tell whether it can be compared with another."""

import json
import math
from itertools import takewhile
from pathlib import Path

import numpy as np
from torch import nn

from nextword import registry
from nextword.data.base import Data
from nextword.evaluation import Results
from nextword.files import losses_path, replacing
from nextword.runs.checkpoint import FOR_TRAINING, Checkpoint
from nextword.runs.settings import fingerprint
from nextword.runs.upgrade import comparable
from nextword.task import Task
from nextword.training.groups import without_embeddings
from nextword.types import Config, Record


def describe(task: Task, data: Data, split: str, config: Config, saved: Checkpoint) -> Record:
    """Return the record of the task's latest evaluation, made under `config` with the weights of `saved`."""
    outcome = task.outcome
    trained_with = {name: value for name, value in saved.config["model"]["init_args"].items() if name in FOR_TRAINING}
    model = config["model"] | {"init_args": config["model"]["init_args"] | trained_with}
    record: Record = {name: value if math.isfinite(value) else None for name, value in task.results.items()}
    if outcome.headline:
        record |= {"headline": outcome.headline, "tables": outcome.tables}
    record["protocol"] = _protocol(task, data, split, model["init_args"].get("adapters") or [])
    if saved.sources:
        record |= {"sources": saved.sources, "changed_plugins": registry.changes(saved.sources)}
    path = config["data"]["init_args"]["path"]
    models = nn.ModuleList([task, *(other for adapter in task.adapters for other in adapter.other_models())])
    return record | {
        "data": path and Path(path).name,
        "model": model,
        "parameters": sum(parameter.numel() for parameter in models.parameters()),
        "parameters_without_embeddings": without_embeddings(models),
        "training": {
            "run_id": saved.run_id,
            "seed": saved.config.get("seed_everything"),
            "steps": saved.global_step,
            "tokens": saved.training_tokens,
            "flops": saved.training_flops,
            "seconds": saved.training_seconds,
            **experiment(saved),
        },
    }


def experiment(saved: Checkpoint) -> Record:
    """Return the fingerprints of the validation text, and of all that has shaped these weights but the seed."""
    layout = saved.layout if "loops" in saved.progress else {}
    settings = fingerprint(comparable(saved.config), comparable(layout), saved.vocabulary, saved.tokenizer)
    return {"validation_text": layout.get("validation text"), "settings": settings}


def _protocol(task: Task, data: Data, split: str, adapters: list[Config]) -> Record:
    """Return the conditions of the evaluation, which decide whether two results can be compared."""
    text = data.split(split)
    return {
        "split": split,
        "complete": task.results["tokens"] == len(text),
        **data.protocol(split),
        **task.outcome.protocol,
        "precision": task.trainer.precision,
        "adapters": [
            {"name": adapter["class_path"], **adapter.get("init_args", {}), **fitted}
            for adapter, fitted in zip(adapters, task.outcome.protocol.get("adapters", []), strict=True)
        ],
        "text": text.fingerprint,
        "seen_in_training": data.seen_in_training(split),
        "vocabulary": task.tokenizer.fingerprint,
        "vocabulary_size": len(task.tokenizer),
        "tokenizer": task.tokenizer.kind,
    }


def figures(record: Record) -> Record:
    """Return the numbers at the start of a record."""
    return dict(takewhile(lambda item: item[0] not in ("headline", "protocol"), record.items()))


def by_line(outcome: Results) -> np.ndarray:
    """Return each line's loss and token count and, if the task has a formula, the headline without that line.

    The last is computed here, so that `compare` needs neither the task nor its formula.
    """
    lines = outcome.lines.numpy()
    formula = outcome.formula
    if outcome.counts is None or formula is None or not outcome.headline or lines.shape[1] < 2:
        return lines
    counts = np.asarray(outcome.counts)
    total = counts.sum(0)
    # A subclass may have put another headline before the one that was counted.
    if len(counts) != lines.shape[1] or not math.isclose(formula(total), outcome.numbers[outcome.headline]):
        return lines
    distinct, inverse = np.unique(counts, axis=0, return_inverse=True)
    leave_one_out = np.array([formula(total - row) for row in distinct])
    return np.vstack([lines, leave_one_out[inverse.ravel()]])


def write(path: Path, record: Record, lines: np.ndarray) -> None:
    """Write the record, and each line's losses beside it."""
    with replacing(losses_path(path)) as file:
        np.save(file, lines)
    with replacing(path) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")
