"""What `score` reports for each word, character, token or piece of a text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from math import exp
from typing import Any, Literal, get_args

import torch

from nextword.data.stimuli import listed
from nextword.data.tokenizers import Word, lacks_spaces
from nextword.decoding import Cursor
from nextword.diagnostics import warn
from nextword.errors import require, require_positive, suggest
from nextword.language_model import LanguageModel
from nextword.machine import float32
from nextword.scoring.continuations import Continuations
from nextword.scoring.lines import GLUED, Line, Span, characters_of, joined
from nextword.scoring.scorer import Row, Scored, Scorer
from nextword.scoring.spelling import Respelling

Unit = Literal["word", "character", "token"]
Figures = dict[str, Any]
MEASURES = ("probability", "rank", "entropy_reduction", "top")
HIDDEN_SPACE = re.compile("[\u00a0\u202f]")
COMMON_WORDS = ("的", "在", "我们", "一个", "日本", "これ", "ที่")  # after which a model is asked whether a space comes


@dataclass
class Scoring:
    """
    Args:
        unit: What gets a row.
        measures: More columns, with commas between them: probability, rank, entropy_reduction, top.
        top: How many continuations the measure `top` lists.
        base: The base of the logarithm; 2 gives bits.
        carry: Let the context run on from line to line.
        respell: For a word model, spell the text as its vocabulary does: marks apart, lower case, N for numbers.
        spaces: Whether the model reads spaces between Chinese, Japanese or Thai words. By default it is asked.
        boundary: Charge a subword model's word for its own end, and not the next word.
    """

    unit: Unit = "word"
    measures: str | Sequence[str] | None = None
    top: int = 5
    base: float = 2
    carry: bool = False
    respell: bool = False
    spaces: bool | None = None
    boundary: bool = True

    def __post_init__(self) -> None:
        require(self.unit in get_args(Unit), f"unit is word, character or token, not {self.unit}.")
        require_positive(top=self.top)
        require(not isinstance(self.base, str), f"base is a number, such as 2 or math.e, not {self.base!r}.")
        names = dict.fromkeys(name.lower().replace("-", "_").replace(" ", "_") for name in listed(self.measures))
        self.extras = [name for name in names if name not in ("surprisal", "entropy", "")]
        for name in self.extras:
            require(name in MEASURES, f"{name} is none of the measures {', '.join(MEASURES)}.{suggest(name, MEASURES)}")

    def columns(self, pieces: bool = False) -> list[str]:
        if pieces:
            return ["surprisal", "entropy", "unknown", "spanning", *self.extras]
        return [*Row._fields, *{"word": [], "character": ["spanning"], "token": ["token"]}[self.unit], *self.extras]


class Surprisal:
    """One model's figures, under the names of `Scoring.columns`."""

    def __init__(self, task: LanguageModel, segment: int, scoring: Scoring) -> None:
        self.scoring = scoring
        self.scorer = scorer = Scorer(task, segment, scoring.carry, scoring.base, ranks="rank" in scoring.extras)
        self.tokenizer = tokenizer = scorer.tokenizer
        self.respell = Respelling(tokenizer) if scoring.respell and isinstance(tokenizer, Word) else None
        self.continuations = Continuations(scorer, scoring.top) if "top" in scoring.extras else None
        self.labels = tokenizer.labels() if scoring.unit == "token" else []

    def of_lines(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Figures]]:
        """For each line, those of its units and of its end. A blank line has none, unless `blank_lines`."""
        lines = (self._line(number, text) for number, text in enumerate(texts, 1))
        return map(self._figures, self.scorer.read(lines, blank_lines))

    def of_pieces(self, texts: Iterable[Sequence[str]]) -> Iterator[list[Figures]]:
        """For each text, those of its pieces. An empty piece costs nothing."""
        ahead, behind = tee([" ".join(piece.split()) for piece in pieces] for pieces in texts)
        lines = (self._line(number, *joined([*filter(None, pieces)])) for number, pieces in enumerate(ahead, 1))
        empty = {"surprisal": 0.0, "probability": 1.0, "unknown": False, "spanning": False}
        for scored, pieces in zip(self.scorer.read(lines), behind, strict=True):
            found = iter(self._figures(scored))
            rows = (next(found) if piece else empty for piece in pieces)
            yield [{name: row.get(name) for name in self.scoring.columns(pieces=True)} for row in rows]

    def _line(self, number: int, text: str, pieces: list[Span] | None = None) -> Line:
        unit, unspaced = self.scoring.unit, bool(GLUED.search(text)) and not self._reads_spaces
        clauses = pieces is None and lacks_spaces(text)  # whose spaces are the author's own
        spans = characters_of(text) if unit == "character" and pieces is None else pieces
        line = Line(number, text, self.tokenizer, spans=spans, closed=unspaced and not clauses, respell=self.respell)
        if clauses and unit == "word":
            cure = "Use --unit character, or a row for each word with --group."
            warn(f"Line {number} has no spaces between its words, so they all share one row. {cure}", key="clauses")
        if self.scorer.boundaries is not None and HIDDEN_SPACE.search(text):
            warn(f"Line {number} has a no-break space, which this model does not read as a plain one.", key="hidden")
        if unspaced and pieces is None and "".join(line.parts).count(" ") < text.count(" "):
            warn("The model expects no spaces between such words, so it is not shown them (--spaces).", key="spaces")
        if unit == "token" and pieces is None:
            line.cut_into_tokens(self.tokenizer)
        elif not self.scoring.boundary:
            line.bounded = [False] * len(line.units)
        elif unspaced and GLUED.search(text.rstrip()[-2:]):  # as no other word of such a text is charged for its end
            line.bounded[-1] = False
        return line

    @cached_property
    @torch.inference_mode()
    @float32()
    def _reads_spaces(self) -> bool:
        """Whether it has learned Chinese or the like with the words set apart, so that a space often follows one."""
        scorer, tokenizer, shares = self.scorer, self.tokenizer, []
        if self.scoring.spaces is not None or scorer.boundaries is None:
            return self.scoring.spaces is not False
        spaces = [number for number, ends in enumerate(scorer.ends_word) if ends and number != tokenizer.eos]
        for word in COMMON_WORDS:
            tokens = torch.tensor([[tokenizer.bos, *tokenizer.encode(word).tolist()]], device=scorer.task.device)
            (log_probs,) = Cursor.at_start(scorer.task, scorer.segment, 1).next_log_probs(tokens).cpu()
            shares.append(log_probs[spaces].exp().sum().item())
        return sum(shares) / len(shares) > 0.25

    def _figures(self, scored: Scored) -> list[Figures]:
        line, extras, found = scored.line, self.scoring.extras, [row._asdict() for row in scored.rows]
        tops = self.continuations(scored) if self.continuations and found else []
        for index, (row, unit) in enumerate(zip(found, line.units, strict=False)):
            row["spanning"] = line.spanning[index]
            if self.labels:
                row["token"] = self.labels[unit[0]]
            if not unit:  # its characters are in the token before it, or the model has no such mark
                row |= {"entropy": None, "unknown": line.spanning[index] and found[index - 1]["unknown"]}
            if extras:
                later = scored.rows[index + 1 : index + 2] if unit else []
                listing = (f"{word} {exp(total):.4g}" for total, word in (tops[index] if tops else []))
                row |= {
                    "probability": exp(-row["surprisal"] * self.scorer.nats),
                    "rank": scored.ranks[index] if unit else None,
                    "entropy_reduction": max(0.0, row["entropy"] - later[0].entropy) if later else None,
                    "top": " | ".join(listing) if unit else None,
                }
        return found
