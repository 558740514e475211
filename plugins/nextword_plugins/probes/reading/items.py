"""Reads the sentences of an experiment, each with its item, its condition and its critical word."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import Choice, Role, key, number
from nextword.data.doubts import check_groups
from nextword.data.stimuli import NO_VALUE, Piece, Stimuli
from nextword.errors import UserError, require
from nextword.scoring.lines import is_unsegmented
from nextword_plugins.texts import by_position, column_index

PREFIX = "--probe."
ESCAPED_QUOTE = re.compile(r"""\\(?=['"])""")  # as in show\'s, from an experiment's script; readers saw no backslash


class Sentence(NamedTuple):
    """One item in one condition."""

    item: str
    by: str  # such as its construction, or ""
    condition: str
    pieces: tuple[str, ...]  # its words or regions
    critical: int  # the index of the critical one


@dataclass
class ItemSheet:
    """Where a table has what. It has a column for each condition, a row for each sentence, or one for each word."""

    path: Path
    columns: list[str]
    critical: list[str]
    position: int | None
    count_from: int
    item: str | None
    condition: str | None
    by: str | None
    order: str | None
    accept: str | None
    encoding: str | None
    sheet: Choice
    conditions: list[str]  # those that are read, or none for all

    def __post_init__(self) -> None:
        require(bool(self.critical) != (self.position is not None), "Give either --probe.critical or --probe.position.")
        require(
            (len(self.columns) > 1) != bool(self.condition),
            "Name a --probe.column for each condition, as in a,b, or one column and --probe.condition.",
        )
        require(
            len(self.critical) in (0, 1, len(self.columns)), "Give --probe.critical one column, or one for each text's."
        )
        require(self.condition or not self.order, "--probe.order needs --probe.condition, and one --probe.column.")
        require(self.count_from in (0, 1), "--probe.count_from is 0 or 1.")
        require(self.count_from or not self.order, "Leave out --probe.count_from: words go by their --probe.order.")

    def read(self) -> tuple[Stimuli, list[Sentence]]:
        group = [name for name in (self.item or "item", self.by, self.condition) if name] if self.order else None
        roles = Stimuli.roles(self.columns[0], group, self.order, PREFIX)
        roles[0] = roles[0]._replace(synonyms="")
        roles += [Role(f"text of {name}", f"{PREFIX}column", name, spelt=True) for name in self.columns[1:]]
        stimuli = Stimuli.read(self.path, roles, PREFIX, self.accept, encoding=self.encoding, sheet=self.sheet)
        if self.order:
            try:
                check_groups(stimuli, repeats=True)
            except UserError as error:
                raise UserError(str(error).replace("--probe.group", "--probe.item")) from None
        texts = stimuli.texts() if self.order else ([row] for row in stimuli)
        sentences = list(dict.fromkeys(sentence for text in texts for sentence in self._sentences(stimuli, text)))
        require(sentences, f"{self.path} has no rows{f' in {self.conditions}' if self.conditions else ''}.")
        return stimuli, sentences

    def _sentences(self, stimuli: Stimuli, text: list[Piece]) -> Iterator[Sentence]:
        """Yield the sentences of one row, or the sentence that several rows make."""
        row = text[0]
        where = f"{stimuli.where} {row.line}"

        def cell(name: str, option: str) -> str:
            value = row.cells[column_index(stimuli.header, name, PREFIX + option)]
            require(value and not NO_VALUE.fullmatch(value), f"{where}: {name} is missing. Fill it in.")
            return value

        if self.condition and self.conditions and cell(self.condition, "condition") not in self.conditions:
            return
        has_items = self.item or self.condition or "item" in map(str.casefold, stimuli.header)
        item = cell(self.item or "item", "item") if has_items else str(row.number)
        by = cell(self.by, "by") if self.by else ""
        for index, name in enumerate(self.columns):
            if self.order:
                rows = [rows[0] for rows in by_position(text)]
                pieces = {row.order[-1]: ESCAPED_QUOTE.sub("", row.text) for row in rows}
            else:
                typed = ESCAPED_QUOTE.sub("", cell(name, "column"))
                require(
                    not is_unsegmented(typed), f"{where}: put spaces between the words, so that they can be counted."
                )
                pieces = dict(enumerate(typed.split(), self.count_from))
            named = self.critical[index % len(self.critical)] if self.critical else None
            if self.order and named and "=" in named:  # a column marks the critical rows
                column, _, mark = (part.strip() for part in named.partition("="))
                place = column_index(stimuli.header, column, f"{PREFIX}critical")
                marked = [row.order[-1] for row in rows if mark == row.cells[place]]
                require(marked, f"{where}: no row of item {item} has {named}.")
                critical = str(marked[0])
            else:
                critical = cell(named, "critical") if named else str(self.position)
            if not pieces.get(number(critical)):  # type: ignore[arg-type]
                by_mark = 'For a column that marks the critical rows, pass --probe.critical "NAME = VALUE".'
                advice = by_mark if self.order else "If words are counted from 0, pass --probe.count_from 0."
                raise UserError(
                    f'{where}: there is no word "{critical[:20]}", only {min(pieces):g} to {max(pieces):g}. {advice}'
                )
            header = stimuli.header[column_index(stimuli.header, name, f"{PREFIX}column")]
            condition = cell(self.condition, "condition") if self.condition else header
            yield Sentence(item, by, condition, tuple(pieces.values()), [*pieces].index(number(critical)))  # type: ignore[arg-type]


class Pair(NamedTuple):
    """The indices of an item's sentences in two conditions."""

    item: str
    first: int
    second: int


def pairs_of(sentences: Sequence[Sentence], conditions: list[str]) -> dict[tuple[str, str], list[Pair]]:
    """Return the pairs by their `by` and their first condition. Each is set against the last of `conditions`."""
    present = list(dict.fromkeys(sentence.condition for sentence in sentences))
    for name in conditions:
        require(name in present, f"--probe.conditions: there is no condition {name}, only {', '.join(present[:20])}.")
    require(len(set(conditions)) == len(conditions) > 1, "A contrast needs two different conditions.")
    labels = {sentence.by for sentence in sentences}
    require(
        len({*map(key, labels)}) == len(labels),
        "Two labels of --probe.by differ only in case or marks. Spell them alike.",
    )
    items: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for index, sentence in enumerate(sentences):
        if sentence.condition in conditions:
            indices = items[sentence.by, sentence.item]
            require(
                indices.setdefault(sentence.condition, index) == index,
                f"Item {sentence.item} has several sentences in the condition {sentence.condition}. "
                "Name the column that tells them apart with --probe.by.",
            )
    pairs = defaultdict(list)
    for (by, item), indices in items.items():
        for condition in conditions:
            require(
                condition in indices,
                f"Item {item}{by and f' of {by}'} has no sentence in {condition}, so it cannot be paired. "
                "Add it, or name fewer --probe.conditions.",
            )
        for condition in conditions[:-1]:
            pairs[by, condition].append(Pair(item, indices[condition], indices[conditions[-1]]))
    return dict(pairs)
