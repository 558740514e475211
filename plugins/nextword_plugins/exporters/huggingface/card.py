"""The model card. Whatever a user has typed stands in code blocks, where it stays text. It names no folder."""

import json
from itertools import takewhile
from textwrap import indent

import torch

from nextword import Model, Task
from nextword.files import name_for
from nextword.privacy import names_only
from nextword.runs import checkpoint
from nextword.runs.origin import Origin, network_of
from nextword.types import Record

HEAD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [nextword]
---

# A language model from nextword

{needs} {start}

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER{remote})
model = AutoModelForCausalLM.from_pretrained(FOLDER{remote})
```"""
NATIVE = "It needs transformers alone. Give it at most {} tokens: beyond them, only nextword slides its window."
WRAPPED = "It needs nextword installed, with the plugins named below. It reads any length, in segments of {} tokens."
TWO_WAYS = (
    "It needs transformers alone, and the code in this folder. `AutoModelForMaskedLM` loads it as a masked model, "
    "which expects a line feed at the end of each text."
)
ADDS_BOS = "The tokenizer puts BOS before each text, so do not add another."
AS_IMPORTED = "The tokenizer is the original model's. nextword reads plain text from the token with the id {}."


def text(model: Model, window: int | None, adds_bos: bool) -> str:
    """Return the card's Markdown. Only a model of one of the library's own classes has a `window`."""
    needs = NATIVE.format(window) if window else WRAPPED.format(model.segment)
    start = ADDS_BOS if adds_bos else AS_IMPORTED.format(model.task.tokenizer.bos)
    return _card(model, HEAD.format(needs=needs, start=start, remote="" if window else ", trust_remote_code=True"))


def masked_text(model: Model) -> str:
    """Return the card of a masked model."""
    head = HEAD.format(needs="It is a masked model,", start="and needs transformers alone.", remote="")
    return _card(model, head.replace("CausalLM", "MaskedLM").replace("text-generation", "fill-mask"))


def gpt_bert_text(model: Model) -> str:
    """Return the card of a model that is both causal and masked."""
    head = HEAD.format(needs=TWO_WAYS, start=ADDS_BOS, remote=", trust_remote_code=True")
    return _card(model, head)


def _card(model: Model, head: str) -> str:
    task = model.task
    origin = model.origin
    assert origin
    facts = {
        "parameters": sum(parameter.numel() for parameter in task.parameters()),
        "training_tokens": origin.training_tokens,
        "tokenizer": task.tokenizer.kind,
        "vocabulary_size": len(task.tokenizer),
        "context": model.context,
        "model": origin.network,
    }
    return "\n\n".join([head, "## Model", _code_block(facts), "## Test", *_test_sections(model)]) + "\n"


def _test_sections(model: Model) -> list[str]:
    assert model.origin
    record = _test_record(model.origin, model.task)
    if record is None:
        return ["These weights have not been tested."]
    protocol = record["protocol"]
    sections = [
        _code_block(dict(takewhile(lambda item: item[0] != "protocol", record.items()))),
        "`nextword test` measured these weights by this protocol:",
        _code_block(protocol),
    ]
    if not protocol["complete"]:
        sections.append("**Only a part of the text was scored.**")
    if protocol["adapters"]:
        sections.append("**The test used adapters, which this folder lacks. It will give other figures.**")
    if record["model"] != model.origin.network or protocol["segment"] != model.segment:
        sections.append("**The test used other settings than this folder, which will give other figures:**")
        sections.append(_code_block({"segment": protocol["segment"], "model": record["model"]}))
    return sections


def _code_block(value: object) -> str:
    return indent(json.dumps(names_only(value), indent=2), "    ")


def _test_record(origin: Origin, task: Task) -> Record | None:
    """Return the run's test.json, if it measured the current weights. Its "model" is cut like `Origin.network`."""
    if not origin.path or not origin.path.is_file():
        return None
    try:
        record = json.loads(origin.path.with_name(f"{name_for(origin.path, 'test')}.json").read_bytes())
        tested_sha256 = record["checkpoint"]["sha256"]
        record["model"] = network_of(record["model"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    saved = checkpoint.read(origin.path)
    current = task.state_dict()
    unchanged = (torch.equal(current[name].cpu(), weight) for name, weight in saved.state_dict.items())
    return record if saved.sha256 == tested_sha256 and all(unchanged) else None
