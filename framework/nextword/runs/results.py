"""`test.json`: a figure, with everything needed to tell whether it can be compared with another."""

import json
import math
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from nextword import registry
from nextword.data.base import Data
from nextword.evaluation import Results
from nextword.files import losses_path, replacing
from nextword.runs.checkpoint import FOR_TRAINING, Checkpoint
from nextword.runs.settings import fingerprint
from nextword.runs.upgrade import comparable
from nextword.task import Task
from nextword.training.groups import without_embeddings


def describe(task: Task, data: Data, split: str, config: dict[str, Any], saved: Checkpoint) -> dict[str, Any]:
    """The record of the task's latest pass, under `config`, with the weights of the checkpoint `saved`."""
    text, outcome = data.split(split), task.outcome
    trained_with = {k: v for k, v in saved.config["model"]["init_args"].items() if k in FOR_TRAINING}
    model = config["model"] | {"init_args": config["model"]["init_args"] | trained_with}
    adapters = model["init_args"].get("adapters") or []
    return {
        **{name: value if math.isfinite(value) else None for name, value in task.results.items()},
        **({"headline": outcome.headline, "tables": outcome.tables} if outcome.headline else {}),
        "protocol": {
            "split": split,
            "complete": task.results["tokens"] == len(text),
            **data.protocol(split),
            **outcome.protocol,
            "precision": task.trainer.precision,
            "adapters": [
                {"name": adapter["class_path"], **adapter.get("init_args", {}), **fitted}
                for adapter, fitted in zip(adapters, outcome.protocol.get("adapters", []), strict=True)
            ],
            "text": text.fingerprint,
            "seen_in_training": data.seen_in_training(split),
            "vocabulary": task.tokenizer.fingerprint,
            "vocabulary_size": len(task.tokenizer),
            "tokenizer": task.tokenizer.kind,
        },
        **({"sources": saved.sources, "changed_plugins": registry.changes(saved.sources)} if saved.sources else {}),
        "data": config["data"]["init_args"]["path"],
        "model": model,
        "parameters": sum(parameter.numel() for parameter in task.parameters()),
        "parameters_without_embeddings": without_embeddings(task),
        "training": {
            "run_id": saved.run_id,
            "seed": saved.config.get("seed_everything"),
            "steps": saved.global_step,
            "tokens": saved.training_tokens,
            "flops": saved.training_flops,
            "seconds": saved.training_seconds,
            "settings": fingerprint(comparable(saved.config)),
        },
    }


def figures(record: dict[str, Any]) -> dict[str, Any]:
    """The numbers with which a record begins."""
    return dict(takewhile(lambda item: item[0] not in ("headline", "protocol"), record.items()))


def by_line(outcome: Results) -> np.ndarray:
    """Each line's loss and tokens, and where the task says how, the headline that the other lines would give.

    That is worked out here, so that `compare` needs neither the task nor its formula.
    """
    lines, formula = outcome.lines.numpy(), outcome.formula
    if outcome.counts is None or formula is None or not outcome.headline or lines.shape[1] < 2:
        return lines
    counts = np.asarray(outcome.counts)
    total = counts.sum(0)
    # A subclass may have put another headline before the one that was counted.
    if len(counts) != lines.shape[1] or not math.isclose(formula(total), outcome.numbers[outcome.headline]):
        return lines
    distinct, places = np.unique(counts, axis=0, return_inverse=True)
    return np.vstack([lines, np.array([formula(total - row) for row in distinct])[places.ravel()]])


def write(path: Path, record: dict[str, Any], lines: np.ndarray) -> None:
    with replacing(losses_path(path)) as file:
        np.save(file, lines)
    with replacing(path) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")
