"""Checks that a figure will not mislead: for trained text, unknown words and lost context."""

from collections.abc import Iterable, Iterator
from weakref import ref

import numpy as np

from nextword.contracts import Backbone
from nextword.data import overlap
from nextword.data.base import Data
from nextword.data.example_data import ExampleData
from nextword.data.text_data import TextData
from nextword.data.unknown import OOVCounter
from nextword.diagnostics import warn
from nextword.errors import UserError, require
from nextword.task import Task

# The share of unknown tokens from which there is a warning. It is higher for a task that has no choice of tokenizer,
# and that like a tagger also sees how a word is spelt.
UNKNOWN_LIMIT = 0.1
UNKNOWN_LIMIT_FOR_FIXED_TOKENIZER = 0.5
BLOCK = 1 << 24  # tokens of a split that are compared at a time


def forgetting(task: Task, segment: int, length: int) -> str | None:
    """Return a warning if the model loses its context within `length` tokens, read `segment` at a time."""
    for module in task.modules():
        if isinstance(module, Backbone) and (warning := module.forgets(segment, length)):
            return warning
    return None


def warn_of_forgetting(task: Task, segment: int, length: int) -> None:
    """Warn if the model loses its context within `length` tokens, read `segment` at a time."""
    if warning := forgetting(task, segment, length):
        warn(warning, key=(ref(task), warning))


def warn_of_unknown(task: Task, texts: Iterable[str], where: str, data: Data | None = None) -> bool:
    """Warn if many tokens of these texts are unknown to the model, and return whether that is so.

    `where` names the texts in the message, as in "the sentences".
    """
    unknown = OOVCounter(task.tokenizer)
    unknown.add(["\n".join(texts)])
    return warn_of_unknown_counts(task, unknown, where, data)


def warn_of_unknown_counts(
    task: Task, unknown: OOVCounter, where: str, data: Data | None = None, scored: bool = True
) -> bool:
    """Like `warn_of_unknown`, for texts that are already counted. `scored` says whether their surprisal is reported."""
    options = (data or TextData).vocabulary_options
    if not _is_much(unknown, options):
        return False
    message = (
        f"{unknown.share:.0%} of the tokens in {where} are unknown to the model's vocabulary, and are read as <unk>."
    )
    if scored and "lexicon" in task.offers:
        message += " That costs too few bits, so the model looks better than it is."
    warn(f"{message} Of these tokens, {unknown.reasons(options)}.", key=(ref(task), where, frozenset(unknown.causes)))
    return True


def _is_much(unknown: OOVCounter, options: tuple[str, ...]) -> bool:
    return unknown.share >= (UNKNOWN_LIMIT if "tokenizer" in options else UNKNOWN_LIMIT_FOR_FIXED_TOKENIZER)


def warn_of_unknown_in_split(task: Task, data: Data, name: str) -> bool:
    """Like `warn_of_unknown`, for the "train", "valid" or "test" split."""
    return warn_of_unknown_counts(task, _unknown_in_split(task, data, name), f"the {name} split", data, scored=False)


def _unknown_in_split(task: Task, data: Data, name: str) -> OOVCounter:
    unknown = OOVCounter(task.tokenizer)
    if isinstance(data, TextData):
        tokens = data.split(name).tokens
        without_line_ends = len(tokens) - _count(tokens, task.tokenizer.eos)
        if _count(tokens, task.tokenizer.unk) >= UNKNOWN_LIMIT * without_line_ends:  # only then read the text again
            unknown.add(data.source(name).blocks())
    elif isinstance(data, ExampleData) and data.vocabulary_options:
        unknown.add(["\n".join(_sentences(task, data, name))])
    return unknown


def _count(tokens: np.ndarray, token: int | None) -> int:
    return sum(int((tokens[start : start + BLOCK] == token).sum()) for start in range(0, len(tokens), BLOCK))


def _sentences(task: Task, data: ExampleData, name: str) -> Iterator[str]:
    """Yield the texts in the examples of a split."""
    for example in data.examples(name):
        texts = list(example.source) if isinstance(example.source, tuple | list) else [example.source]
        if "lexicon" in task.offers:  # the targets of other tasks are labels
            texts.append(example.target)
        yield from (text for text in texts if isinstance(text, str))


def review(task: Task, data: Data, name: str, fitting: bool, inherited: bool) -> None:
    """Check a split before it is measured. With `inherited`, the model comes from another run."""
    if inherited:
        _require_unseen(data, name)
    if inherited and fitting:
        _require_readable(task, data)

    if isinstance(data, TextData):
        split = data.split(name)
        length = data.segment  # users expect that a stream is cut into segments, so only look within one
        if data.context == "sentence":
            length = int(np.diff(split.line_starts(), append=len(split)).max())
        warn_of_forgetting(task, data.segment, length)
    elif isinstance(data, ExampleData):
        warn_of_unknown_in_split(task, data, name)
        lengths = (len(ids) for encoding in data.split(name).encoded for ids in encoding.values())
        warn_of_forgetting(task, data.segment, max(lengths))


def _require_unseen(data: Data, name: str) -> None:
    """Refuse to measure a model on its training text. Overlap between a run's own splits only gets a notice."""
    way_on = "Give --data.path a text that it has not seen, or go ahead with --data.allow_seen true."
    share = data.seen_in_training(name) or 0
    is_cut_anew = isinstance(data, TextData) and data.is_training_file()
    if data.allow_seen or not (share >= overlap.NOTABLE or is_cut_anew) or data.is_own_corpus():
        return
    require(
        not is_cut_anew, f"The model was trained on {data.path}, and these --data options cut it elsewhere. {way_on}"
    )
    raise UserError(f"The model was trained on about {share:.0%} of the {name} text of {data.path}. {way_on}")


def _require_readable(task: Task, data: Data) -> None:
    """Refuse to train on a new text of which the inherited vocabulary lacks much."""
    if data.allow_unknown or data.is_own_corpus():
        return
    unknown = _unknown_in_split(task, data, "train")
    if _is_much(unknown, data.vocabulary_options):
        raise UserError(
            f"--init_from keeps the checkpoint's vocabulary, which lacks {unknown.share:.0%} of the training tokens. "
            "Train without it to learn one from this text, or read them as <unk> with --data.allow_unknown true."
        )
