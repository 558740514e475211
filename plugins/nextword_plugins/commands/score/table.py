"""Scores a table of stimuli, and lays out its rows again with the figures of one or more models."""

import hashlib
import logging
import marshal
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, islice, tee

from nextword.data.columns import key
from nextword.data.doubts import check_groups
from nextword.data.stimuli import NO_VALUE, Piece, Stimuli
from nextword.errors import printable, require
from nextword.runs.model import ModelLoader
from nextword.scoring.lines import CJK_OR_THAI
from nextword.surprisal.measures import Figures, Scoring, Surprisal
from nextword_plugins.targets import Target, score_targets
from nextword_plugins.texts import by_position, unique_names

log = logging.getLogger("nextword.plugins")

TOTALS_COLUMNS = ["line", "text", "words", "surprisal", "unknown"]
INSPECTED_ROWS = 200  # the first rows, which show whether --group was forgotten
Watcher = Callable[[str, list[Piece], list[Figures]], None]  # is called with the model's name, a text and its figures


@dataclass
class ScoreTable:
    """The columns and the rows of the output of `score`.

    Attributes:
        own: The names of the columns that `score` computes.
        kept: The indices of the input's columns that are copied to the output.
        names: The names of those columns in the output.
    """

    stimuli: Stimuli
    scoring: Scoring
    models: Mapping[str, ModelLoader]  # loaded one at a time
    long: bool = False  # whether a column names the model
    totals: bool = False  # whether each line gets one row, with its sum
    blank_lines: bool = False
    tabular: bool = True  # whether the input is a table, whose rows are kept even if they have no text

    def __post_init__(self) -> None:
        stimuli = self.stimuli
        self.row_for_row = stimuli.grouped or "context" in stimuli.places  # whether each input row gets one of output
        self._choose_measures()
        wide = [place for role, place in stimuli.places.items() if role.startswith("text ")]
        self.kept = [column for column in range(len(stimuli.header)) if column not in wide]
        if not self.row_for_row:
            self.kept.remove(stimuli.places["text"])  # the output has it word by word
        if stimuli.grouped:
            check_groups(stimuli, repeats=True)
        elif len(self.models) > 1:
            stimuli.keep()  # so that each model can read them
        ours = [*self.own, "model"] if self.long else self.own
        self.names = unique_names((stimuli.header[column] for column in self.kept), ours)

    def _choose_measures(self) -> None:
        """Set `own`, and refuse the options that ask for another layout."""
        scoring = self.scoring
        if self.row_for_row:
            conflicts = {"totals": self.totals, "blank_lines": self.blank_lines, "carry": scoring.carry}
            reason = "each row gets one row of output, and each group or target is scored as a separate text"
            self.own = scoring.columns(pieces=True)
            if "word_number" not in self.stimuli.header:  # the table's own numbers must keep their name
                self.own.append("word_number")
        elif self.totals:
            conflicts = {"measures": bool(scoring.extras)}
            reason = "--totals gives only the sum for each line"
            self.own = TOTALS_COLUMNS
        else:
            self.own = [*scoring.columns(), "word_number"]
            return
        conflicts["unit"] = scoring.unit != "word"
        for option, is_set in conflicts.items():
            require(not is_set, f"Leave out {self.stimuli.prefix}{option}: {reason}.")

    def rows(self, watch: Watcher = lambda *_: None) -> Iterator[tuple[str, Piece, Figures]]:
        """Yield the model's name, the input row and the figures of each output row: by model, in the input's order."""
        for model, load_model in self.models.items():
            if self.long:
                log.info(printable(f"Scoring with {model}."))
            surprisal = Surprisal(*load_model(), self.scoring)
            if surprisal.method and self.long:
                model = f"{model} ({surprisal.method})"
            elif surprisal.method:
                self.own = [*self.own, "scored_by"]
            if self.stimuli.grouped:
                rows = self.stimuli.in_input_order(self._score_groups(surprisal, model, watch))
            elif self.row_for_row:
                rows = self._score_targets(surprisal)
            else:
                rows = self._score_lines(surprisal, model, watch)
            for piece, figures in rows:
                yield model, piece, figures | {"scored_by": surprisal.method}
            del surprisal, rows  # so that two models are never in memory together

    def _score_groups(self, surprisal: Surprisal, model: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        """Score the rows of each group as the pieces of one text. Equal texts, as of two readers, are scored once."""
        store = self.stimuli.keep()
        store.executescript("CREATE TABLE IF NOT EXISTS scored (digest PRIMARY KEY, figures); DELETE FROM scored;")

        def digest(pieces: list[str]) -> bytes:
            return hashlib.sha256(ascii(pieces).encode()).digest()

        def new_texts() -> Iterator[list[str]]:
            for text in self.stimuli.texts():
                pieces = [rows[0].text for rows in by_position(text)]
                if store.execute("INSERT OR IGNORE INTO scored VALUES (?, NULL)", [digest(pieces)]).rowcount:
                    yield pieces

        to_score, to_store = tee(new_texts())
        for figures, pieces in zip(surprisal.of_pieces(to_score), to_store, strict=True):
            words_before = accumulate((len(piece.split()) for piece in pieces), initial=0)
            for row, piece, before in zip(figures, pieces, words_before, strict=False):
                row["word_number"] = before + 1 if piece else None
            store.execute("UPDATE scored SET figures = ? WHERE digest = ?", [marshal.dumps(figures), digest(pieces)])

        for text in self.stimuli.texts():
            positions = by_position(text)
            first_rows = [rows[0] for rows in positions]
            found = store.execute("SELECT figures FROM scored WHERE digest = ?", [digest([r.text for r in first_rows])])
            figures = marshal.loads(found.fetchone()[0])
            watch(model, first_rows, figures)
            for rows, row_figures in zip(positions, figures, strict=True):
                yield from ((piece, row_figures) for piece in rows)

    def _score_targets(self, surprisal: Surprisal) -> Iterator[tuple[Piece, Figures]]:
        """Score each row's text in the context that the row gives it."""

        def target_of(piece: Piece) -> Target:
            context = piece.cells[self.stimuli.places["context"]]
            if NO_VALUE.fullmatch(context):
                self.stimuli.doubt("NA", piece.line, f"{context} would be read as the context. Leave the cell empty.")
            return Target.within(context, piece.text, f"{self.stimuli.where} {piece.line}")

        to_score, to_report = tee(self.stimuli)
        for figures, piece in zip(score_targets(surprisal, map(target_of, to_score)), to_report, strict=True):
            yield piece, figures | {"word_number": len(target_of(piece).before.split()) + 1 if piece.text else None}

    def _score_lines(self, surprisal: Surprisal, model: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        """Score each row as a line of text."""
        pieces = iter(self.stimuli)
        first_pieces = list(islice(pieces, INSPECTED_ROWS))
        if self.tabular:
            _require_sentences(self.stimuli, first_pieces)

        to_score, to_report = tee(chain(first_pieces, pieces))
        texts = (piece.text for piece in to_score)
        for rows, piece in zip(surprisal.of_lines(texts, self.blank_lines), to_report, strict=True):
            words = rows[:-1] if surprisal.scores_end else rows
            number_words(words, piece.text, self.scoring.unit)
            watch(model, [piece], words)
            if not rows and self.tabular:
                yield piece, {"line": piece.number}
            elif rows and self.totals:
                total = sum(row["surprisal"] for row in rows)
                unknown = sum(row["unknown"] for row in rows)
                values = piece.number, piece.text, len(words), total, unknown
                yield piece, dict(zip(TOTALS_COLUMNS, values, strict=True))
            else:
                for row in rows:
                    yield piece, row


def number_words(rows: list[Figures], text: str, unit: str) -> None:
    """Give each row of a line the number of its word, from 1."""
    word_ends = [word.end() for word in re.finditer(r"\S+", text)]
    for index, row in enumerate(rows):
        row["word_number"] = 1 + (
            index if unit == "word" else min(bisect_left(word_ends, row["end"]), len(word_ends) - 1)
        )


def _require_sentences(stimuli: Stimuli, pieces: list[Piece]) -> None:
    """Refuse rows that would be scored as sentences, and look like the words or regions of longer texts."""
    texts = [piece.text for piece in pieces if piece.text]
    # Five or more characters of Chinese are probably a sentence.
    single_words = sum(len(text.split()) == 1 and (len(text) < 5 or not CJK_OR_THAI.search(text)) for text in texts)
    has_regions = any(key(name) in ("region", "regionnumber", "regionname") for name in stimuli.header)
    if len(texts) > 2 and (single_words > 0.8 * len(texts) or has_regions):
        message = (
            f"each of these {'regions' if has_regions else 'words'} would be scored as a sentence, without context. "
            f"Name the columns that say which text a row is in with {stimuli.prefix}group."
        )
        stimuli.doubt("alone", pieces[0].line, message)
