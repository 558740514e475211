"""Reads a table of reading times: its words in order, each with its mean time and what else is known of it."""

import math
import re
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from nextword.data.columns import THOUSANDS, key, number
from nextword.data.doubts import after_gaps, check_groups
from nextword.data.stimuli import Piece, Stimuli
from nextword.errors import UserError, require

MISSING = {"", "na", "nan"}
READERS = re.compile(r"(reader|subject|subj|participant|pp)(id|nr|no|number)?|workerid|recordingsessionlabel")
MAX_CODES = 3  # negative times such as -1 and -999; more different ones are measurements
LARGEST_LOGARITHM = 30  # a frequency above this is surely a count
UNKNOWN_SHARE = 0.1  # if wordfreq lacks more of the words, the language is probably wrong
COMMON_WORDS = 1000  # of a language; they make up over half of its running text


@dataclass
class Reading:
    """One word or region, and the rows of all who read it."""

    rows: list[Piece]
    values: dict[str, float]  # the mean of each numeric column, or NaN, by its role
    follows_gap: bool

    @property
    def text(self) -> str:
        return self.rows[0].text


def read_texts(stimuli: Stimuli, missing_up_to: float | None) -> list[list[Reading]]:
    """Return each text's words. Every role is numeric, except the text, its group and its order.

    A time of `missing_up_to` or less counts as missing.
    """
    readers = [place for place, name in enumerate(stimuli.header) if READERS.fullmatch(key(name))]
    for place in readers:
        require(
            stimuli.order and place not in stimuli.group,
            f"{stimuli.header[place]} looks like the readers. So that each word counts once, leave it out of "
            "--probe.group, and give --probe.order.",
        )
    check_groups(stimuli, repeats=True)
    roles = {role: place for role, place in stimuli.places.items() if not role.startswith(("text", "group", "order"))}
    _check_numbers(stimuli, [*roles.values()], missing_up_to)
    floors = dict.fromkeys(roles, -math.inf)
    if missing_up_to is not None:
        floors["time"] = missing_up_to
    texts = []
    for pieces in stimuli.texts():
        gaps = {piece.order for piece in after_gaps(pieces)}
        words = []
        for _, group in groupby(pieces, lambda piece: piece.order or piece.number):
            rows = list(group)
            if readers:
                _check_readers(stimuli, rows, readers)
            means = {role: _mean(stimuli, rows, place, floors[role]) for role, place in roles.items()}
            words.append(Reading(rows, means, rows[0].order in gaps))
        texts.append(words)
    _check_repeats(stimuli, texts)
    return texts


def _check_numbers(stimuli: Stimuli, places: list[int], missing_up_to: float | None) -> None:
    """Refuse numbers that may mean something else: a mark that may set off thousands, and times that are residuals."""
    columns: dict[int, dict[str, int]] = {place: {} for place in places}  # each different cell, and its first line
    for piece in stimuli:
        for place, lines in columns.items():
            lines.setdefault(piece.cells[place], piece.line)

    # A mark is a decimal one if every number has it, or if any has it where no thousands could be.
    for place, lines in columns.items():
        cells = [cell for cell in lines if number(cell)]
        for mark in ",.":
            marked = [cell for cell in cells if mark in cell]
            if 0 < len(marked) < len(cells) and all(map(THOUSANDS.fullmatch, marked)):
                message = f"{stimuli.header[place]} {marked[0]} would be a fraction. Write thousands without a mark."
                stimuli.doubt("decimals", lines[marked[0]], message)

    negative = [line for cell, line in columns[stimuli.places["time"]].items() if (number(cell) or 0) < 0]
    if missing_up_to == 0 and len(negative) > MAX_CODES:
        message = "the negative times would count as missing. To fit residuals, pass --probe.missing_up_to null."
        stimuli.doubt("negative", negative[0], message)


def _check_readers(stimuli: Stimuli, rows: list[Piece], readers: list[int]) -> None:
    """Refuse the rows of a word if two are one reader's."""
    first_lines: dict[str, int] = {}
    for row in rows:
        reader = ", ".join(f"{stimuli.header[place]} {row.cells[place]}" for place in readers)
        if reader in first_lines:
            message = f"{reader} has this word in line {first_lines[reader]} too, and would count twice. Keep one row."
            stimuli.doubt("rereading", row.line, message)
        first_lines[reader] = row.line


def _check_repeats(stimuli: Stimuli, texts: list[list[Reading]]) -> None:
    """Refuse two texts that have the same words."""
    first_rows: dict[tuple[str, ...], Piece] = {}
    for text in texts:
        row = text[0].rows[0]
        first = first_rows.setdefault(tuple(word.text for word in text), row)
        if first is not row:
            message = (
                f"{stimuli.name(row)} repeats {stimuli.name(first)} word for word, and would count as new evidence. "
                "If they are readers or trials, leave that column out of --probe.group."
            )
            stimuli.doubt("repeats", row.line, message)


def _mean(stimuli: Stimuli, rows: list[Piece], place: int, floor: float) -> float:
    """Return the mean of a column over the rows that have a value above `floor` in it, or NaN."""
    values = []
    for row in rows:
        cell = row.cells[place]
        value = number(cell)
        if value is not None and value > floor:
            values.append(value)
        elif value is None and cell.casefold() not in MISSING:
            raise UserError(
                f'{stimuli.where} {row.line}: {stimuli.header[place]} is "{cell[:40]}", which is no number. '
                "Where there is none, leave the cell empty or write NA."
            )
    return fmean(values) if values else math.nan


def log_counts(stimuli: Stimuli, words: list[Reading]) -> list[float]:
    """Return log(count + 1) of each word's frequency."""
    counts = [word.values["frequency"] for word in words]
    advice = "If the frequencies are logarithms already, pass --probe.log_frequency true."
    for word, count in zip(words, counts, strict=True):
        require(not count < 0, f"{stimuli.where} {word.rows[0].line}: a count cannot be {count}. {advice}")
    if any(0 < count % 1 < 1 for count in counts) and not any(count > LARGEST_LOGARITHM for count in counts):
        stimuli.doubt("counts", words[0].rows[0].line, f"the frequencies are small fractions, unlike counts. {advice}")
    return [math.log1p(count) for count in counts]


def zipf_frequencies(stimuli: Stimuli, words: list[Reading], language: str) -> list[float]:
    """Return each word's log₁₀ frequency per billion in wordfreq (Speer, 2022), or 0 if it is not listed.

    A region has the mean of its words.
    """
    import wordfreq

    known = wordfreq.available_languages()
    require(language in known, f"wordfreq has no language {language}, only {', '.join(sorted(known))}.")
    try:
        frequencies = [[wordfreq.zipf_frequency(part, language) for part in word.text.split()] for word in words]
    except ImportError:
        raise UserError(f"Frequencies in {language} need: pip install 'wordfreq[cjk]'") from None
    unknown = [
        min(values) == 0 for word, values in zip(words, frequencies, strict=True) if any(map(str.isalpha, word.text))
    ]
    share = fmean(unknown or [0])
    line = words[0].rows[0].line
    advice = "Name the text's --probe.language, or a --probe.frequency column."
    likeliest = _likeliest_language(words, language)
    if likeliest != language:
        stimuli.doubt("language", line, f"the words fit the language {likeliest} far better than {language}. {advice}")
    if share > UNKNOWN_SHARE:
        stimuli.doubt("language", line, f"{share:.0%} of the words have no frequency in {language}. {advice}")
    return [fmean(values) if values else math.nan for values in frequencies]


def _likeliest_language(words: list[Reading], language: str) -> str:
    """Return `language`, unless the common words of another cover half as much again of the text, and a third of it."""
    import wordfreq

    tokens = re.findall(r"[^\W\d]+", " ".join(word.text for word in words).casefold())

    def coverage(name: str) -> float:
        common = set(wordfreq.top_n_list(name, COMMON_WORDS, "small"))
        return fmean([token in common for token in tokens] or [1])

    own = coverage(language)
    if own > 1 / 2:  # which saves loading every other list
        return language
    best, other = max((coverage(name), name) for name in wordfreq.available_languages("small"))
    return other if best > max(1.5 * own, 1 / 3) else language
