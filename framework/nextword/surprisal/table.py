"""Scores a table of stimuli, and lays out its rows again with the figures of one or more models."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, tee

from nextword.data.columns import key
from nextword.data.doubts import check_groups
from nextword.data.stimuli import Piece, Stimuli
from nextword.errors import printable, require
from nextword.language_model import LanguageModel
from nextword.scoring.lines import CJK_OR_THAI
from nextword.surprisal.measures import Figures, Scoring, Surprisal

log = logging.getLogger(__name__)

TOTALS_COLUMNS = ["line", "text", "words", "surprisal", "unknown"]
INSPECTED_ROWS = 200  # the first rows, which show whether --group was forgotten
ModelLoader = Callable[[], tuple[LanguageModel, int]]  # returns a model and its segment length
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
        self._choose_measures()
        stimuli = self.stimuli
        self.kept = list(range(len(stimuli.header)))
        if stimuli.grouped:
            check_groups(stimuli)
        else:
            self.kept.remove(stimuli.places["text"])  # the output has it word by word
            if len(self.models) > 1:
                stimuli.keep()  # so that each model can read them

        # An input column that has the name of a computed one is renamed.
        self.names = [stimuli.header[column] for column in self.kept]
        for index, name in enumerate(self.names):
            if name in self.own or (self.long and name == "model"):
                while name in self.own or name in self.names:
                    name = f"input_{name}"
                self.names[index] = name

    def _choose_measures(self) -> None:
        """Set `own`, and refuse the options that ask for another layout."""
        scoring = self.scoring
        if self.stimuli.grouped:
            conflicts = {"totals": self.totals, "blank_lines": self.blank_lines, "carry": scoring.carry}
            reason = "each row of a group gets one row of output, and each group is scored as a separate text"
            self.own = scoring.columns(pieces=True)
        elif self.totals:
            conflicts = {"measures": bool(scoring.extras)}
            reason = "--totals gives only the sum for each line"
            self.own = TOTALS_COLUMNS
        else:
            self.own = scoring.columns()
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
            else:
                rows = self._score_lines(surprisal, model, watch)
            for piece, figures in rows:
                yield model, piece, figures | {"scored_by": surprisal.method}
            del surprisal, rows  # so that two models are never in memory together

    def _score_groups(self, surprisal: Surprisal, model: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        """Score the rows of each group as the pieces of one text."""
        to_score, to_report = tee(self.stimuli.texts())
        texts = ([piece.text for piece in pieces] for pieces in to_score)
        for figures, pieces in zip(surprisal.of_pieces(texts), to_report, strict=True):
            watch(model, pieces, figures)
            yield from zip(pieces, figures, strict=True)

    def _score_lines(self, surprisal: Surprisal, model: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        """Score each row as a line of text."""
        pieces = iter(self.stimuli)
        first_pieces = list(islice(pieces, INSPECTED_ROWS))
        if self.tabular:
            _require_sentences(self.stimuli, first_pieces)

        to_score, to_report = tee(chain(first_pieces, pieces))
        texts = (piece.text for piece in to_score)
        for rows, piece in zip(surprisal.of_lines(texts, self.blank_lines), to_report, strict=True):
            words = rows if surprisal.method else rows[:-1]  # without <eos>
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
