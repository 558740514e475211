"""A short text, with each word's surprisal under each run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nextword.config.options import options_of
from nextword.data.text import read_blocks, tidy
from nextword.data.text_data import TextData
from nextword.errors import UserError, printable, require
from nextword.runs import checkpoint
from nextword.runs.importing import locate
from nextword.runs.model import Model, from_checkpoint
from nextword.scoring.scorer import Scorer
from nextword_plugins.commands.compare.comparison import Group, Result

CHARACTERS = 700  # of the tested text; a user's own may have ten times as many


class Word(NamedTuple):
    before: str  # the white space
    text: str
    bits: float
    unknown: bool


def excerpt(blocks: Iterable[str], characters: int) -> list[str]:
    text = next(iter(tidy(blocks)), "")
    kept = text[:characters].encode(errors="replace").decode()
    if len(text) > characters and (space := max(kept.rfind(" "), kept.rfind("\n"))) > characters * 0.8:
        kept = kept[:space]
    return [line for line in kept.split("\n") if line.strip()]


def open_tested(result: Result, with_text: bool) -> Model:
    """The model as `test` built it, less its adapters."""
    record = result.record
    saved = checkpoint.read(locate(result.folder / record["checkpoint"]["name"]))
    require(saved.sha256 == record["checkpoint"]["sha256"], "Its checkpoint has changed since the test.")
    model = record["model"] | {"init_args": record["model"]["init_args"] | {"adapters": None}}
    saved = replace(saved, config=saved.config | {"model": model, "at_test": {}})
    options = {key: record["protocol"][key] for key in ("context", "segment")}
    if with_text and record["data"] != saved.data_settings.get("path"):
        options["path"] = record["data"]
    return from_checkpoint(saved, options_of({f"data.{k}": v for k, v in options.items()}), "cpu", list(options))


def shade(groups: Sequence[Group], path: Path | None) -> dict[str, list[list[Word]] | str]:
    """For each group's first run, the lines of words, or why there are none."""
    lines = excerpt(read_blocks(path.expanduser(), option=""), 10 * CHARACTERS) if path else []
    require(lines or not path, f"{path} holds no text.")
    shaded: dict[str, list[list[Word]] | str] = {}
    for group in groups:
        try:
            model = open_tested(group[0], not lines)
            assert isinstance(model.data, TextData)
            lines = lines or excerpt(model.data.source(group.protocol["split"]).blocks(), CHARACTERS)
            shaded[group[0].name] = words(model, lines)
        except UserError as error:
            shaded[group[0].name] = str(error)
    return shaded


def words(model: Model, lines: list[str]) -> list[list[Word]]:
    scored = Scorer(model.task, model.segment, model.context != "sentence", characters=True)(lines)
    shaded = []
    for line, rows in zip(lines, scored, strict=True):
        gaps = (line[end : row.start] for end, row in zip([0, *(row.end for row in rows)], rows, strict=False))
        texts = (printable(line[row.start : row.end]) or "↵" for row in rows)
        shaded.append(list(map(Word, gaps, texts, (row.surprisal for row in rows), (row.unknown for row in rows))))
    return shaded
