"""A table of stimuli in, and the same rows out with one or more models' figures."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice, tee

from nextword.data.columns import key
from nextword.data.doubts import check_groups
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import warn
from nextword.errors import printable
from nextword.language_model import LanguageModel
from nextword.scoring.lines import GLUED
from nextword.surprisal.measures import Figures, Scoring, Surprisal

log = logging.getLogger(__name__)

TOTALS = ["line", "text", "words", "surprisal", "unknown"]
ModelLoader = Callable[[], tuple[LanguageModel, int]]  # gives a model and its segment
Watcher = Callable[[str, list[Piece], list[Figures]], None]  # is shown each text that a model has scored


@dataclass
class ScoreTable:
    """The layout of the output, and its rows."""

    stimuli: Stimuli
    scoring: Scoring
    models: Mapping[str, ModelLoader]  # opened one at a time
    long: bool = False  # whether a column names the model
    totals: bool = False
    blank_lines: bool = False
    tabular: bool = True  # whether a row without text is still the user's

    def __post_init__(self) -> None:
        stimuli, scoring = self.stimuli, self.scoring
        if stimuli.grouped:
            given = {"totals": self.totals, "blank_lines": self.blank_lines, "carry": scoring.carry}
            given["unit"] = scoring.unit != "word"
            for name in filter(given.get, given):
                warn(f"--{name} has no effect: each row of a group gets one row, and each group is a text of its own.")
            self.scoring, self.own = replace(scoring, carry=False, unit="word"), scoring.columns(pieces=True)
        elif self.totals:
            for name in ["measures"] * bool(scoring.extras) + ["unit"] * (scoring.unit != "word"):
                warn(f"--{name} has no effect: --totals gives a line's sum alone.")
            self.scoring, self.own = replace(scoring, measures=None, unit="word"), TOTALS
        else:
            self.own = scoring.columns()
        self.kept = [at for at in range(len(stimuli.header)) if stimuli.grouped or at != stimuli.places["text"]]
        self.names = [stimuli.header[at] for at in self.kept]  # of the kept columns, which give way to ours
        for index, name in enumerate(self.names):
            if name in self.own or (self.long and name == "model"):
                while name in self.own or name in self.names:
                    name = f"input_{name}"
                self.names[index] = name
        if stimuli.grouped:
            check_groups(stimuli)
        elif len(self.models) > 1:
            stimuli.keep()

    def rows(self, watch: Watcher = lambda *_: None) -> Iterator[tuple[str, Piece, Figures]]:
        """Model by model, in the input's order."""
        respelt = False
        for name, load_model in self.models.items():
            if self.long:
                log.info(printable(f"Scoring with {name}."))
            surprisal = Surprisal(*load_model(), self.scoring)
            respelt |= bool(surprisal.respell)
            found = (self._grouped if self.stimuli.grouped else self._alone)(surprisal, name, watch)
            yield from ((name, piece, figures) for piece, figures in found)
            del surprisal, found  # so that two models are never held
        if self.scoring.respell and not respelt:
            warn("--respell has no effect: it is for models whose tokens are words.")

    def _grouped(self, surprisal: Surprisal, name: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        def by_text() -> Iterator[tuple[Piece, Figures]]:
            ahead, behind = tee(self.stimuli.texts())
            for found, text in zip(surprisal.of_pieces([p.text for p in text] for text in ahead), behind, strict=True):
                watch(name, text, found)
                yield from zip(text, found, strict=True)

        return self.stimuli.in_input_order(by_text())

    def _alone(self, surprisal: Surprisal, name: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        pieces = iter(self.stimuli)
        first = [*islice(pieces, 200)]
        if self.tabular and not self.scoring.carry and name == next(iter(self.models)):
            _warn_of_pieces(self.stimuli, first)
        ahead, behind = tee(chain(first, pieces))
        for rows, piece in zip(surprisal.of_lines((p.text for p in ahead), self.blank_lines), behind, strict=True):
            watch(name, [piece], rows[:-1])
            if not rows and self.tabular:
                yield piece, {"line": piece.number}
            elif rows and self.totals:
                total, unknown = (sum(row[name] for row in rows) for name in ("surprisal", "unknown"))
                yield piece, dict(zip(TOTALS, [piece.number, piece.text, len(rows) - 1, total, unknown], strict=True))
            else:
                yield from ((piece, row) for row in rows)


def _warn_of_pieces(stimuli: Stimuli, first: list[Piece]) -> None:
    texts = [piece.text for piece in first if piece.text]
    single = sum(len(text.split()) == 1 and (len(text) < 5 or not GLUED.search(text)) for text in texts)
    regions = any(key(name) in ("region", "regionnumber", "regionname") for name in stimuli.header)
    if len(texts) > 2 and (single > 0.8 * len(texts) or regions):
        warn(
            f"The rows look like {'regions' if regions else 'single words'}, and each is scored as a sentence of its "
            "own, without context. To read them as pieces of longer texts, name the texts' column with "
            f"{stimuli.prefix}group."
        )
