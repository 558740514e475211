"""Reads what a sentence-transformers model does after its layers (Reimers & Gurevych, 2019)."""

import json
from typing import Any

from nextword.errors import require
from nextword.types import Record
from nextword_plugins.hub import Source

POOLINGS = {"mean_tokens": "mean", "mean": "mean", "cls_token": "cls", "cls": "cls"}


def settings(files: Source) -> Record:
    """Return its `pooling`, `normalize`, `window` and `lowercase`, or nothing for another kind of model."""
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in _json(files, "modules.json") or []}
    if not modules:
        return {}
    others = modules.keys() - {"Transformer", "Pooling", "Normalize"}
    require(not others, f"{files.name} has a {' and a '.join(sorted(others))} module, which cannot be imported.")
    prompt = (_json(files, "config_sentence_transformers.json") or {}).get("default_prompt_name")
    require(not prompt, f"{files.name} puts a prompt before each text, which cannot be imported.")
    require("Pooling" in modules, f"{files.name} has no Pooling module.")

    pooling = _json(files, f"{modules['Pooling']}/config.json") or {}
    modes = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if on is True and "_mode_" in name]
    mode = str(pooling.get("pooling_mode") or " and ".join(modes))
    require(mode in POOLINGS, f"{files.name} pools by {mode or 'no known method'}. Only mean and cls can be imported.")
    reading = _json(files, "sentence_bert_config.json") or {}
    return {
        "pooling": POOLINGS[mode],
        "normalize": "Normalize" in modules,
        "window": reading.get("max_seq_length"),
        "lowercase": bool(reading.get("do_lower_case")),
    }


def _json(files: Source, name: str) -> Any:
    """Return the contents of one of the model's files, or None if it has no such file."""
    if not files.has(name):
        return None
    with files.explained():
        return json.loads(files.file(name).read_bytes())
