"""Warnings that a figure is not what its reader would take it for. Each is given once for a model."""

from collections.abc import Iterable, Iterator
from weakref import ref

import numpy as np

from nextword.contracts import Backbone
from nextword.data.base import Data
from nextword.data.example_data import ExampleData
from nextword.data.text_data import TextData
from nextword.data.unknown import OOVCounter
from nextword.diagnostics import warn
from nextword.task import Task

MANY_UNKNOWN = 0.1
MOST_UNKNOWN = 0.5  # for a task that has no choice of tokenizer, and like a tagger also sees how a word is spelt


def forgetting(task: Task, segment: int, length: int) -> str | None:
    """Why the model starts afresh within `length` tokens that it reads `segment` at a time, if it does."""
    reasons = (module.forgets(segment, length) for module in task.modules() if isinstance(module, Backbone))
    return next(filter(None, reasons), None)


def warn_of_forgetting(task: Task, segment: int, length: int) -> None:
    if reason := forgetting(task, segment, length):
        warn(reason, key=(ref(task), reason))


def warn_of_unknown(task: Task, texts: Iterable[str], where: str, data: Data | None = None) -> bool:
    """Say what share of these texts the model cannot read, if that is large, and return whether it is."""
    tally = OOVCounter(task.tokenizer)
    tally.add(["\n".join(texts)])
    return warn_of_tally(task, tally, where, data)


def warn_of_tally(task: Task, tally: OOVCounter, where: str, data: Data | None = None, scored: bool = True) -> bool:
    options = (data or TextData).vocabulary_options
    if tally.share < (MANY_UNKNOWN if "tokenizer" in options else MOST_UNKNOWN):
        return False
    flattery = " That costs too few bits, so the figures flatter the model." * (scored and "lexicon" in task.offers)
    warn(
        f"{tally.share:.0%} of the tokens in {where} are unknown to the model's vocabulary, and are read as <unk>."
        f"{flattery} Of these, {tally.reasons(options)}.",
        key=(ref(task), where, frozenset(tally.causes)),
    )
    return True


def warn_of_unknown_in_split(task: Task, data: Data, name: str) -> bool:
    """The same for the "train", "valid" or "test" split."""
    tally = OOVCounter(task.tokenizer)
    if isinstance(data, TextData):
        tokens, unk = data.split(name).tokens, task.tokenizer.unk
        blocks = np.array_split(tokens, len(tokens) // (1 << 24) + 1)
        unknown, ends = (sum(int((block == n).sum()) for block in blocks) for n in (unk, task.tokenizer.eos))
        if unknown >= MANY_UNKNOWN * (len(tokens) - ends):  # only then is the text worth reading again
            tally.add(data.source(name).blocks())
    elif isinstance(data, ExampleData) and data.vocabulary_options:
        tally.add(["\n".join(_sentences(task, data, name))])
    return warn_of_tally(task, tally, f"the {name} split", data)


def _sentences(task: Task, data: ExampleData, name: str) -> Iterator[str]:
    for example in data.examples(name):
        parts = [*example.source] if isinstance(example.source, tuple | list) else [example.source]
        parts += [example.target] * ("lexicon" in task.offers)  # other tasks' targets are labels
        yield from (part for part in parts if isinstance(part, str))


def review(task: Task, data: Data, name: str, fitting: bool, inherited: bool) -> None:
    """All that there is to say before a split is measured. An `inherited` vocabulary is from another text."""
    if fitting and inherited and warn_of_unknown_in_split(task, data, "train"):
        warn("--init_from keeps the checkpoint's vocabulary. To learn one from this text, train without it.")
    else:
        warn_of_unknown_in_split(task, data, name)
    if isinstance(data, TextData):
        split = data.split(name)
        if data.context != "sentence":  # that a stream is cut into segments is no surprise
            warn_of_forgetting(task, data.segment, data.segment)
        else:
            warn_of_forgetting(task, data.segment, int(np.diff(split.line_starts(), append=len(split)).max()))
        if licensed := data.licensed(name, later=fitting):
            warn(
                f"Project Gutenberg's licence is in the {' and the '.join(licensed)} split, so the figures are not "
                "those of the book. Delete it from the file, from the line *** END OF THE PROJECT GUTENBERG EBOOK on."
            )
    elif isinstance(data, ExampleData):
        lengths = (len(ids) for encoding in data.split(name).encoded for ids in encoding.values())
        warn_of_forgetting(task, data.segment, max(lengths))
