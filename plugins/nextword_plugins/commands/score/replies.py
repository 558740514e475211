"""Scores a table in which each row has a chat model's prompt and a reply to it."""

from collections.abc import Iterator

from nextword.data.stimuli import Piece
from nextword.errors import require
from nextword.scoring.lines import Line, Span
from nextword.surprisal.measures import Figures, Surprisal
from nextword_plugins.commands.score.table import ScoreTable, Watcher


class Replies(Surprisal):
    """Scores each line as the reply to its own prompt."""

    prompts: list[str]

    def _cut(self, number: int, text: str, pieces: list[Span] | None = None) -> Line:
        if prompt := self.prompts[number - 1]:  # only a row without a reply has none
            self.tokenizer = self.scorer.task.tokenizer.replying_to(prompt)
        return super()._cut(number, text, pieces)


class ReplyTable(ScoreTable):
    """The output of `score` for stimuli that have a column in the role "prompt"."""

    def _score_lines(self, surprisal: Surprisal, model: str, watch: Watcher) -> Iterator[tuple[Piece, Figures]]:
        replies = Replies(surprisal.scorer.task, surprisal.scorer.segment, self.scoring)
        self.stimuli.accepted.append("alone")  # a reply of one word has its context
        self.stimuli.keep()  # so that the rows can be read twice
        replies.prompts = list(map(self._prompt, self.stimuli))
        return super()._score_lines(replies, model, watch)

    def _prompt(self, piece: Piece) -> str:
        prompt = piece.cells[self.stimuli.places["prompt"]]
        is_scored = piece.text or self.blank_lines
        require(prompt or not is_scored, f"{self.stimuli.where} {piece.line}: the cell of --prompt_column is empty.")
        return prompt
