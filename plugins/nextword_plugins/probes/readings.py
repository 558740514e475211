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
    """Each role but the text, its group and its order is numeric."""
    check_groups(stimuli, repeats=True)
    roles = {role: at for role, at in stimuli.places.items() if not role.startswith(("text", "group", "order"))}
    for at, name in enumerate(stimuli.header):
        if key(name) in READERS and (at in stimuli.group or not stimuli.order):
            raise UserError(
                f"{name} looks like the readers. So that each word counts once, leave it out of --probe.group, and "
                "give --probe.order."
            )
    texts = []
    for pieces in stimuli.texts():
        gaps = {piece.order for piece in after_gaps(pieces)}
        words = ([*rows] for _, rows in groupby(pieces, lambda piece: piece.order or piece.number))
        texts.append(
            [
                Reading(rows, {role: _mean(stimuli, rows, at) for role, at in roles.items()}, rows[0].order in gaps)
                for rows in words
            ]
        )
    _warn_of_slips(stimuli, texts)
    return texts


def _warn_of_slips(stimuli: Stimuli, texts: list[list[Reading]]) -> None:
    if repeats := len(texts) - len({tuple(word.text for word in text) for text in texts}):
        warn(
            f"{repeats:,} of the {len(texts):,} texts repeat another word for word, and count as new evidence. If they "
            "are other readers or trials, leave that column out of --probe.group."
        )
    at, rows = stimuli.places["time"], (row for text in texts for word in text for row in word.rows)
    if lines := [row.line for row in rows if (time := number(row.cells[at])) is not None and time <= 0]:
        fault = (
            f"{len(lines):,} times are 0 or less, and are fitted as they are. For a skipped or missing word write NA"
        )
        warn(f"{stimuli.where} {min(lines)}: {fault}.")


def _mean(stimuli: Stimuli, rows: list[Piece], at: int) -> float:
    values = []
    for row in rows:
        if (value := number(cell := row.cells[at])) is not None:
            values.append(value)
        elif cell.casefold() not in MISSING:
            raise UserError(
                f'{stimuli.where} {row.line}: {stimuli.header[at]} is "{cell[:40]}", which is no number. '
                "Where there is none, leave the cell empty or write NA."
            )
    return fmean(values) if values else math.nan


def log_counts(stimuli: Stimuli, words: list[Reading]) -> list[float]:
    counts = [word.values["frequency"] for word in words]
    cure = "If the frequencies are logarithms already, pass --probe.log_frequency true."
    for word, count in zip(words, counts, strict=True):
        require(not count < 0, f"{stimuli.where} {word.rows[0].line}: a count cannot be {count}. {cure}")
    if any(0 < count % 1 < 1 for count in counts) and not any(count > 30 for count in counts):
        warn(f"The frequencies do not look like counts. {cure}")
    return [math.log1p(count) for count in counts]


def zipf_frequencies(words: list[Reading], language: str) -> list[float]:
    """log₁₀ per billion in wordfreq (Speer, 2022), or 0 for a word that it lacks. A region has its words' mean."""
    import wordfreq

    known = wordfreq.available_languages()
    require(language in known, f"wordfreq has no language {language}, only {', '.join(sorted(known))}.")
    try:
        found = [[wordfreq.zipf_frequency(part, language) for part in word.text.split()] for word in words]
    except ImportError:
        raise UserError(f"Frequencies in {language} need: pip install 'wordfreq[cjk]'") from None
    spelt = [values for word, values in zip(words, found, strict=True) if any(map(str.isalpha, word.text))]
    if (share := sum(min(values) == 0 for values in spelt) / max(1, len(spelt))) > 0.1:
        cure = "Name the text's --probe.language, or a --probe.frequency column."
        warn(f"{share:.0%} of the words have no frequency in the language {language}. {cure}")
    return [fmean(values) if values else math.nan for values in found]
