"""Reads a table of reading times: its words in order, each with its mean time and what else is known of it."""

import math
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from nextword.data.columns import key, number
from nextword.data.doubts import after_gaps, check_groups
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import warn
from nextword.errors import UserError, require

MISSING = {"", "na", "nan"}
READERS = {"reader", "subject", "subj", "participant", "workerid", "subjectid", "participantid"}
LARGEST_LOGARITHM = 30  # a frequency above this is surely a count
UNKNOWN_SHARE = 0.1  # if wordfreq lacks more of the words, the language is probably wrong


@dataclass
class Reading:
    """One word or region, and the rows of all who read it."""

    rows: list[Piece]
    values: dict[str, float]  # the mean of each numeric column, or NaN, by its role
    follows_gap: bool

    @property
    def text(self) -> str:
        return self.rows[0].text


def read_texts(stimuli: Stimuli) -> list[list[Reading]]:
    """Return each text's words. Every role is numeric, except the text, its group and its order."""
    check_groups(stimuli, repeats=True)
    roles = {role: place for role, place in stimuli.places.items() if not role.startswith(("text", "group", "order"))}
    for place, name in enumerate(stimuli.header):
        if key(name) in READERS and (place in stimuli.group or not stimuli.order):
            raise UserError(
                f"{name} looks like the readers. So that each word counts once, leave it out of --probe.group, and "
                "give --probe.order."
            )
    texts = []
    for pieces in stimuli.texts():
        gaps = {piece.order for piece in after_gaps(pieces)}
        words = []
        for _, group in groupby(pieces, lambda piece: piece.order or piece.number):
            rows = list(group)
            means = {role: _mean(stimuli, rows, place) for role, place in roles.items()}
            words.append(Reading(rows, means, rows[0].order in gaps))
        texts.append(words)
    _warn_of_slips(stimuli, texts)
    return texts


def _warn_of_slips(stimuli: Stimuli, texts: list[list[Reading]]) -> None:
    if repeats := len(texts) - len({tuple(word.text for word in text) for text in texts}):
        warn(
            f"{repeats:,} of the {len(texts):,} texts repeat another word for word, and count as new evidence. If they "
            "are other readers or trials, leave that column out of --probe.group."
        )
    place = stimuli.places["time"]
    lines = [piece.line for piece in stimuli if _is_not_positive(piece.cells[place])]
    if lines:
        warn(
            f"{stimuli.where} {lines[0]}: {len(lines):,} times are 0 or less, and are fitted as they are. For a "
            "skipped or missing word write NA."
        )


def _is_not_positive(cell: str) -> bool:
    value = number(cell)
    return value is not None and value <= 0


def _mean(stimuli: Stimuli, rows: list[Piece], place: int) -> float:
    """Return the mean of a column over the rows that have a value in it, or NaN."""
    values = []
    for row in rows:
        cell = row.cells[place]
        value = number(cell)
        if value is not None:
            values.append(value)
        elif cell.casefold() not in MISSING:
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
        warn(f"The frequencies do not look like counts. {advice}")
    return [math.log1p(count) for count in counts]


def zipf_frequencies(words: list[Reading], language: str) -> list[float]:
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
    if share > UNKNOWN_SHARE:
        warn(
            f"{share:.0%} of the words have no frequency in the language {language}. Name the text's "
            "--probe.language, or a --probe.frequency column."
        )
    return [fmean(values) if values else math.nan for values in frequencies]
