"""Scores a short text under each run, for the page to shade each word by its surprisal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nextword import Model, TextData, UserError
from nextword.config.options import options_of
from nextword.data.text import read_blocks, tidy
from nextword.errors import printable, require
from nextword.runs import checkpoint
from nextword.runs.importing import locate
from nextword.runs.model import from_checkpoint
from nextword.scoring.scorer import Scorer
from nextword_plugins.commands.compare.comparison import Group, Result
from nextword_plugins.names import names_only

TESTED_TEXT_CHARACTERS = 700
USER_TEXT_CHARACTERS = 7000


class Word(NamedTuple):
    before: str  # the white space
    text: str
    bits: float
    unknown: bool


def shade(groups: Sequence[Group], path: str) -> dict[str, list[list[Word]] | str]:
    """Return the lines of words under each group's first run, or the reason why there are none.

    They are the start of the file `path` or, if that is empty, of the tested text.
    """
    lines = []
    if path:
        lines = _excerpt(read_blocks(Path(path).expanduser(), option=""), USER_TEXT_CHARACTERS)
        require(lines, f"{path} holds no text.")
    shaded: dict[str, list[list[Word]] | str] = {}
    for result, *_ in groups:
        try:
            model = _load_tested(result)
            lines = lines or _tested_lines(model, result)
            shaded[result.name] = _score(model, lines)
        except UserError as error:
            shaded[result.name] = names_only(str(error))
    return shaded


def _tested_lines(model: Model, result: Result) -> list[str]:
    """Return the start of the tested text. A test does not record where that is, so it must be the run's own."""
    data = model.data
    assert isinstance(data, TextData)
    data.tokenizer = model.task.tokenizer
    split = result.protocol["split"]
    is_tested_text = data.split(split).fingerprint == result.protocol["text"]
    require(is_tested_text, "It was tested on another text than its own. Name that as --text FILE.")
    return _excerpt(data.source(split).blocks(), TESTED_TEXT_CHARACTERS)


def _excerpt(blocks: Iterable[str], characters: int) -> list[str]:
    """Return the lines in a text's first characters. It is cut between words if that loses little."""
    text = next(iter(tidy(blocks)), "")
    kept = text[:characters].encode(errors="replace").decode()
    last_space = max(kept.rfind(" "), kept.rfind("\n"))
    if len(text) > characters and last_space > characters * 0.8:
        kept = kept[:last_space]
    return [line for line in kept.split("\n") if line.strip()]


def _load_tested(result: Result) -> Model:
    """Return the model as `test` built it, but without adapters."""
    record = result.record
    saved = checkpoint.read(locate(result.folder / record["checkpoint"]["name"]))
    require(saved.sha256 == record["checkpoint"]["sha256"], "Its checkpoint has changed since the test.")
    model = record["model"] | {"init_args": record["model"]["init_args"] | {"adapters": None}}
    saved = replace(saved, config=saved.config | {"model": model, "at_test": {}})
    settings = {f"data.{key}": record["protocol"][key] for key in ("context", "segment")}
    return from_checkpoint(saved, options_of(settings), "cpu", ["context", "segment"])


def _score(model: Model, lines: list[str]) -> list[list[Word]]:
    scorer = Scorer(model.task, model.segment, model.context != "sentence", characters=True)
    shaded = []
    for line, rows in zip(lines, scorer(lines), strict=True):
        words = []
        end = 0
        for row in rows:
            text = printable(line[row.start : row.end]) or "↵"
            words.append(Word(line[end : row.start], text, row.surprisal, row.unknown))
            end = row.end
        shaded.append(words)
    return shaded
