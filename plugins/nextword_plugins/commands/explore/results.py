"""What the page makes of the models' rows: where two sentences differ, the table, the figure and the command."""

import io
import shlex
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from threading import Lock

from nextword import plots
from nextword.scoring.lines import is_unsegmented
from nextword.surprisal import Scoring
from nextword.surprisal.measures import Figures, Unit
from nextword.tables import row_writer
from nextword.types import Record
from nextword_plugins.commands.score.command import as_cell
from nextword_plugins.commands.score.word_profile import WordProfile

Lines = list[list[Figures]]  # one model's rows for each sentence
_drawing = Lock()  # matplotlib's settings belong to the whole process


def unit_of(texts: Sequence[str]) -> Unit:
    """Return what gets a row. In unspaced text that is the character, since each model's tokens are others."""
    return "character" if any(map(is_unsegmented, texts)) else "word"


def differences(first: list[Figures], second: list[Figures]) -> list[Record]:
    """Align two sentences. For each word, or each stretch in which they differ, return the second's extra surprisal."""
    words, other_words = ([row["word"] for row in rows] for rows in (first, second))
    matcher = SequenceMatcher(None, words, other_words, autojunk=False)
    aligned = []
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        ranges = [range(start, end), range(other_start, other_end)]
        word_by_word = [([one], [other]) for one, other in zip(*ranges, strict=False)]
        for ones, others in word_by_word if kind == "equal" else [[*map(list, ranges)]]:
            extra = sum(second[index]["surprisal"] for index in others) - sum(
                first[index]["surprisal"] for index in ones
            )
            aligned.append({"first": ones, "second": others, "changed": kind != "equal", "difference": extra})
    return aligned


def command(texts: Sequence[str], names: Sequence[str]) -> str:
    """Return the shell command whose output is the `table`."""
    unit = ["--unit", "character"] if unit_of(texts) == "character" else []
    return (
        shlex.join(["printf", r"%s\n", *texts]) + " | " + shlex.join(["nextword", "score", "--models", *names, *unit])
    )


def table(scored: Mapping[str, Lines], unit: Unit) -> bytes:
    """Return the TSV of `score --models`."""
    columns = [*Scoring(unit).columns(), "word_number"]
    text = io.StringIO()
    write_row = row_writer(text, "\t")
    write_row(["model", *columns])
    for model, lines in scored.items():
        for rows in lines:
            for row in rows:
                write_row([model, *(as_cell(name, row.get(name)) for name in columns)])
    return text.getvalue().encode()


def figure(scored: Mapping[str, Lines], kind: str) -> bytes:
    """Return the figure of `score --plot` as a file of this kind, such as "svg"."""
    profile = WordProfile()
    for model, lines in scored.items():
        for number, rows in enumerate(lines, 1):
            words = [row for row in rows if "word_number" in row]  # without the line's end
            profile.add(
                model, f"sentence {number}", [row["word"] for row in words], [row["surprisal"] for row in words]
            )
    with _drawing, plots.style():
        return plots.render(profile.figure("surprisal (bits)"), kind)
