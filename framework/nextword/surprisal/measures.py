"""Computes what `score` reports for each word, character, token or piece of a text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from math import exp
from typing import Literal, get_args

from nextword.data.stimuli import listed
from nextword.data.text import normalize
from nextword.data.tokenizers import Word
from nextword.errors import require, require_positive, suggest
from nextword.language_model import LanguageModel, is_masked
from nextword.scoring.continuations import Continuations
from nextword.scoring.lines import CJK_OR_THAI, Line, Span, character_spans, is_unsegmented, joined
from nextword.scoring.scorer import Row, ScoredLine, Scorer
from nextword.scoring.spelling import Respelling, is_preprocessed
from nextword.types import Record

Unit = Literal["word", "character", "token"]
Figures = Record  # one unit's values, by the name of their column
MEASURES = ("probability", "rank", "entropy_reduction", "top")
UNIT_COLUMNS = {"word": [], "character": ["spanning"], "token": ["token"]}
EMPTY_PIECE = {"surprisal": 0.0, "probability": 1.0, "unknown": False, "spanning": False}

# A model expects spaces in Chinese, Japanese and Thai if a space is this likely, on average, after these words.
COMMON_WORDS = ("的", "在", "我们", "一个", "日本", "これ", "ที่")
MIN_SPACE_PROBABILITY = 0.25


@dataclass
class Scoring:
    """The options of `score` that decide what is measured.

    Args:
        unit: What gets a row.
        measures: More columns, with commas between them: probability, rank, entropy_reduction, top.
        top: How many continuations the measure `top` lists.
        base: The base of the logarithm; 2 gives bits.
        carry: Let the context run on from line to line.
        respell: For a word model, spell the text as its vocabulary does: punctuation apart, lower case, N for numbers.
            By default, unless the model was trained on raw text.
        spaces: Whether the model reads spaces between Chinese, Japanese or Thai words. By default, if it predicts them.
        boundary: For a subword model, charge the end of a word to that word, and not to the next one.
        leading_space: Put a space before the first word, as every later word has one.
        eos: Also score the end of each line.
        chat: Score each line as a chat model's reply to `prompt`, in the model's own template.
        prompt: The user's message, with `chat`.
    """

    unit: Unit = "word"
    measures: str | Sequence[str] | None = None
    top: int = 5
    base: float = 2
    carry: bool = False
    respell: bool | None = None
    spaces: bool | None = None
    boundary: bool = True
    chat: bool = False
    prompt: str | None = None
    leading_space: bool = False
    eos: bool = True

    def __post_init__(self) -> None:
        require(self.unit in get_args(Unit), f"unit must be word, character or token, not {self.unit}.")
        require_positive(top=self.top)
        require(self.chat == (self.prompt is not None), "--chat true and --prompt need each other.")
        require(not (self.chat and self.carry), "Leave out --carry: with --chat, each line is a separate reply.")
        require(not (self.chat and self.leading_space), "Leave out --leading_space: the chat template decides that.")
        require(not isinstance(self.base, str), f"base must be a number, such as 2 or math.e, not {self.base!r}.")
        self.extras: list[str] = []  # the measures besides surprisal and entropy, each once
        for typed in listed(self.measures):
            name = re.sub("[- ]", "_", typed.lower())
            if name not in ("surprisal", "entropy", "", *self.extras):
                require(
                    name in MEASURES,
                    f"There is no measure {name}. The measures are {', '.join(MEASURES)}.{suggest(name, MEASURES)}",
                )
                self.extras.append(name)

    def columns(self, pieces: bool = False) -> list[str]:
        """Return the names of the columns of `Surprisal.of_lines` or, with `pieces`, of `Surprisal.of_pieces`."""
        if pieces:
            return ["surprisal", "entropy", "unknown", "spanning", *self.extras]
        return [*Row._fields, *UNIT_COLUMNS[self.unit], *self.extras]


class Surprisal:
    """Scores texts with one model. A unit's figures are a dict with the keys that `Scoring.columns` lists."""

    def __init__(self, task: LanguageModel, segment: int, scoring: Scoring) -> None:
        self.scoring = scoring
        self.method = task.method if is_masked(task) else None  # if its figures are no surprisal
        for measure in {"top", "entropy_reduction"}.intersection(scoring.extras):
            require(not self.method, f"The measure {measure} needs a model that reads from left to right.")
        self.scorer = Scorer(
            task, segment, scoring.carry, scoring.base, ranks="rank" in scoring.extras, prompt=scoring.prompt
        )
        self.tokenizer = tokenizer = self.scorer.tokenizer
        self.respell = None
        if isinstance(tokenizer, Word) and (is_preprocessed(tokenizer) if scoring.respell is None else scoring.respell):
            self.respell = Respelling(tokenizer)
        self.continuations = Continuations(self.scorer, scoring.top) if "top" in scoring.extras else None
        self.token_labels = tokenizer.labels() if scoring.unit == "token" else []
        self.scores_end = scoring.eos and not self.method  # a masked model does not predict the line's end
        # A word model has no spaces, and SentencePiece puts one there by itself.
        adds_space = scoring.leading_space and not tokenizer.ends_word(tokenizer.tokens[tokenizer.encode("a")[0]])
        self.lead = " " if adds_space and not isinstance(tokenizer, Word) else ""

    def of_lines(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Figures]]:
        """For each line, yield the figures of its units and of its end.

        A blank line gives an empty list, unless `blank_lines` asks for its <eos>.
        """
        require(self.scores_end or not blank_lines, "No line's end is scored here, so leave out blank_lines.")
        lines = (self._cut(number, text) for number, text in enumerate(texts, 1))
        return map(self._figures, self.scorer.read(lines, blank_lines))

    def of_pieces(self, texts: Iterable[Sequence[str]]) -> Iterator[list[Figures]]:
        """For each text, given as a list of words or regions, yield their figures. An empty piece costs nothing."""
        # The scorer reads ahead, so it gets its own iterator.
        to_score, to_report = tee([" ".join(piece.split()) for piece in pieces] for pieces in texts)
        lines = (self._cut(number, *joined([*filter(None, pieces)])) for number, pieces in enumerate(to_score, 1))
        columns = self.scoring.columns(pieces=True)
        for scored, pieces in zip(self.scorer.read(lines), to_report, strict=True):
            figures = iter(self._figures(scored))
            rows = (next(figures) if piece else EMPTY_PIECE for piece in pieces)
            yield [{name: row.get(name) for name in columns} for row in rows]

    def _cut(self, number: int, text: str, pieces: list[Span] | None = None) -> Line:
        """Cut a text into the units that the options ask for, or into `pieces`."""
        scoring = self.scoring
        if self.lead and text.strip():
            text = self.lead + text
            pieces = pieces and [(start + 1, end + 1) for start, end in pieces]
        unit = scoring.unit if pieces is None else "piece"
        spans = character_spans(text) if unit == "character" else pieces
        expects_no_spaces = bool(CJK_OR_THAI.search(text)) and not self._expects_spaces
        # In a text whose words nobody has set apart, any spaces are the author's, and the model reads them.
        unsegmented = pieces is None and is_unsegmented(text)
        verbatim = scoring.chat and pieces is None and scoring.spaces is not False  # a reply, as it was written
        hide_spaces = expects_no_spaces and not (unsegmented or verbatim)
        # Respelling is for whole words, and leaves a text alone if the model knows them all.
        can_respell = self.respell and unit != "character" and not hide_spaces
        respell = self.respell if can_respell and self.tokenizer.unknown_pieces(normalize(text)) else None
        line = Line(number, text, self.tokenizer, unsegmented and unit == "word", spans, hide_spaces, respell, verbatim)

        if unit == "token":
            line.cut_into_tokens(self.tokenizer)
        elif not scoring.boundary:
            line.corrected = [False] * len(line.units)
        elif expects_no_spaces and CJK_OR_THAI.search(text.rstrip()[-2:]):
            line.corrected[-1] = False  # no other word of such a text is charged for its end, so neither is the last
        if scoring.carry and text.strip():
            self.tokenizer = self.tokenizer.continuing("".join(line.unit_texts))
        return line

    @cached_property
    def _expects_spaces(self) -> bool:
        """Whether the model has learned Chinese, Japanese or Thai with spaces between the words."""
        if self.scoring.spaces is not None:
            return self.scoring.spaces
        if self.scorer.boundaries is None:  # a word model
            return True
        spaces = [token for token, ends in enumerate(self.scorer.ends_word) if ends and token != self.tokenizer.eos]
        total = 0.0
        for word in COMMON_WORDS:
            log_probs = self.scorer.log_probs_after(self.tokenizer.encode(word).tolist())
            total += log_probs[spaces].exp().sum().item()
        return total / len(COMMON_WORDS) > MIN_SPACE_PROBABILITY

    def _figures(self, scored: ScoredLine) -> list[Figures]:
        """Return the scorer's rows as dicts, with the further measures."""
        line = scored.line
        rows = [row._asdict() for row in scored.rows]
        choices = self.continuations(scored) if self.continuations and rows else []
        for index, row in enumerate(rows):
            tokens = line.units[index]
            row["spanning"] = line.spanning[index]
            if self.lead:  # the text as it was typed has no such space
                row |= {place: max(0, row[place] - 1) for place in ("start", "end")}
            if self.token_labels:
                row["token"] = self.token_labels[tokens[0]]
            if self.scoring.extras:
                row |= dict.fromkeys(MEASURES)  # None, where they do not apply
                row["probability"] = exp(-row["surprisal"] * self.scorer.log_base)

            if not tokens:  # its characters are in the previous unit's token, or respelling has dropped them
                row["entropy"] = None
                row["unknown"] = row["spanning"] and rows[index - 1]["unknown"]
            elif self.scoring.extras:
                row["rank"] = scored.ranks[index]
                if index + 1 < len(rows):
                    row["entropy_reduction"] = max(0.0, row["entropy"] - scored.rows[index + 1].entropy)
                if choices:
                    row["top"] = " | ".join(f"{word} {exp(log_prob):.4g}" for log_prob, word in choices[index])
        return rows if self.scores_end else rows[:-1]
