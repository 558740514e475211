"""Sentences with a tag on each word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

from nextword import Example, ExampleData
from nextword.data.base import Data
from nextword.data.columns import Role
from nextword.data.records import Lines, Table, is_from_r, is_table, is_workbook, suffix
from nextword.data.text import normalize, squeeze
from nextword.data.tokenizers import EOS, Tokenizer, Word, lacks_spaces
from nextword.errors import UserError, require, require_positive
from nextword_plugins.sheets import idle_sheet
from nextword_plugins.tasks.tagging import formats


class TaggedData(ExampleData):
    """Tagged sentences in CoNLL-U or in columns, or Chinese with spaces between its words."""

    vocabulary_options = ("min_count", "lowercase")
    # The columns stay, so that other files are read as these were, or refused.
    file_options = (*Data.file_options, "format", "text_column", "sheet")

    def __init__(
        self,
        format: Literal["conllu", "columns", "segmented"] | None = None,
        tag_column: int | str | None = None,
        min_count: int = 2,
        lowercase: bool = False,
        split_punctuation: bool = True,
        word_column: int | str | None = None,
        sentence_column: int | str | None = None,
        text_column: int | str | None = None,
        sheet: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            format: By default it is detected in each file.
            tag_column: The tags' column, counted from 1 or by name. By default upos in CoNLL-U, and
                otherwise the one named tag or label, or the last.
            min_count: Rarer words share one embedding.
            lowercase: Look words up in lower case. Character features still see the capitals.
            split_punctuation: In the raw text that `predict` is given, make punctuation marks words of their own.
            word_column: The words' column, counted from 1 or by name.
            sentence_column: The column that numbers the sentences. Without one, blank rows end them.
            text_column: In a table that `predict` is given, the column with a whole sentence in each row.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
        """
        super().__init__(**kwargs)
        self.sheet = sheet
        require_positive(min_count=min_count)
        self.format = format
        self.text_column = text_column
        self.min_count = min_count
        self.roles = formats.roles(word_column, tag_column, sentence_column)
        self.lowercase = lowercase
        self.split_punctuation = split_punctuation
        self.segments = False  # whether the tags mark the words among characters

    @classmethod
    def example(cls, folder: Path) -> Self:
        sentences = ["the B-NP\n" + "old I-NP\n" * (n % 4) + "owl I-NP\nsleeps O\n\n" for n in range(20)]
        (folder / "train.txt").write_text("".join(sentences))
        return cls(path=folder)

    def idle_options(self, command: str) -> dict[str, str]:
        if command == "predict":
            unread = ["word_column", "sentence_column"] if self.text_column else []
            return dict.fromkeys(unread, "--data.text_column is read")
        idle = {"text_column": "it belongs to the input of `predict`"} | idle_sheet(self, command)
        if not any(role.chosen for role in self.roles):
            return idle
        paths = chain(*self.files.values()) if self.location.is_dir() else [self.location]
        file_formats = {
            self.format or formats.detect(path, formats.numbered(path, self.encoding, formats.FORMAT_LINES))
            for path in paths
        }
        if "columns" not in file_formats:
            idle["sentence_column"] = "only the format `columns` has one"
        if file_formats == {"segmented"}:
            idle |= dict.fromkeys(["word_column", "tag_column"], "segmented text has no columns")
        return idle

    @cached_property
    def tokenizer(self) -> Tokenizer:
        words = (word for example in self.examples("train") for word in example.source)
        counts = Counter(map(str.lower, words) if self.lowercase else words)
        return Word.keeping(counts, None, self.min_count, lowercase=self.lowercase)

    def read(self, path: Path) -> Iterator[Example]:
        lines = formats.numbered(path, self.encoding)
        format = self.format or formats.detect(path, lines)
        self.segments |= format == "segmented"
        for tokens in self._sentences(path, lines, format):
            numbers, words, tags = zip(*tokens, strict=True)
            for number, word, tag in tokens:
                require(
                    word and tag,
                    f"{path}, line {number}: expected a word and its tag, in two columns. --data.word_column and "
                    "--data.tag_column choose them.",
                )
            yield Example(words, tags, str(path), numbers)

    def read_input(self, path: Path | str) -> Iterator[Example]:
        """Read raw text with a sentence in each line or row, unless the file has a word in each."""
        lines = texts = formats.numbered(path, self.encoding)
        by_word = bool(self.format) or suffix(path).startswith(".conll")
        tabular = is_table(path) or is_workbook(path) or is_from_r(lines)
        if self.text_column or (tabular and (self.segments or not by_word)):
            texts, by_word = self._texts(path, lines)
        if by_word and not self.segments:
            for tokens in self._sentences(path, lines, self.format or formats.detect(path, lines), tagged=False):
                words = self.as_source([token.word for token in tokens])
                yield Example(words, None, str(path), [tokens[0].line])
            return
        if not self.segments and lacks_spaces("\n".join(text for _, text in texts)):
            raise UserError(
                f"{path} has no spaces between its words, so each clause would be tagged as one. Segment it first. "
                "If each line is one word, pass --data.format columns."
            )
        for row, (number, text) in enumerate(texts, 1):
            if text.strip():  # a segmenter writes a line for each row
                yield Example(self.as_source(text), None, str(path), [row if self.segments else number])

    def _texts(self, path: Path | str, lines: Lines) -> tuple[Lines, bool]:
        """Return a table's column of text, and whether its cells are single words."""

        def read_column(role: Role) -> Lines:
            table = Table(path, [role], self.encoding, formats.text_layout, lines, sheet=self.sheet)
            return [(number, text) for number, (text,) in table]

        word = self.roles[0].chosen
        synonyms = f"{word if isinstance(word, str) else ''} | {formats.WORDS} | text | sentence, content"
        try:
            texts = read_column(Role("text", "--data.text_column", self.text_column, synonyms, spelt=True))
        except UserError:  # the words' column number may be stored from training, and so is tried last
            if self.text_column or not isinstance(word, int):
                raise
            texts = read_column(self.roles[0])
            if not _are_words(texts):
                raise
        return texts, not self.text_column and _are_words(texts)

    def as_source(self, given: str | Sequence[str]) -> tuple[str, ...]:
        """Return a sentence's words, or for a segmenter its characters."""
        if isinstance(given, str):
            splitter = Word([EOS], split_punctuation=self.split_punctuation)
            given = "".join(squeeze(given).split()) if self.segments else splitter.split(squeeze(given))
        require(len(given) and all(given), "There is nothing to tag in an empty sentence or word.")
        return tuple(map(normalize, given))

    def _sentences(
        self, path: Path | str, lines: Lines, format: str, tagged: bool = True
    ) -> Iterator[list[formats.Token]]:
        if format == "segmented":
            return formats.segmented(lines)
        if format == "conllu":
            return formats.conllu(path, lines, *self.roles[:2])
        word, tag, sentence = self.roles
        if not tagged:  # a column of tags is not read, but its name helps to find the header
            tag = tag._replace(chosen=None, synonyms=formats.TAGS, optional=True)
        return formats.columns(path, self.encoding, lines, [word, tag, sentence], self.sheet)


def _are_words(texts: Lines) -> bool:
    """Tell whether a column holds single words: fewer than a tenth of its cells have a space."""
    spaced = sum(" " in text for _, text in texts)
    return 10 * spaced < len(texts) and not lacks_spaces("\n".join(text for _, text in texts))
