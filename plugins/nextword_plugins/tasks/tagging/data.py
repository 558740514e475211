"""Sentences with a tag on each word."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from nextword import Example, ExampleData
from nextword.data.text import normalize, squeeze
from nextword.data.tokenizers import EOS, Tokenizer, Word, lacks_spaces
from nextword.errors import require, require_positive
from nextword_plugins.tasks.tagging import formats

log = logging.getLogger("nextword.plugins")


class TaggedData(ExampleData):
    """Tagged sentences in CoNLL-U or in columns, or Chinese with spaces between its words."""

    vocabulary_options = ("min_count", "lowercase")

    def __init__(
        self,
        format: Literal["conllu", "columns", "segmented"] | None = None,
        tag_column: int | str | None = None,
        min_count: int = 2,
        lowercase: bool = False,
        split_punctuation: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            format: By default each file's own look decides.
            tag_column: The tags' column, counted from 1 or by name. By default upos in CoNLL-U, and
                otherwise the one named tag or label, or the last.
            min_count: Rarer words share one embedding.
            lowercase: Look words up in lower case. Character features still see the capitals.
            split_punctuation: In the raw text that `predict` is given, make punctuation marks words of their own.
        """
        super().__init__(**kwargs)
        require_positive(min_count=min_count)
        self.format, self.column, self.min_count = format, tag_column, min_count
        self.lowercase, self.split_punctuation = lowercase, split_punctuation
        self.segments = False  # whether the tags mark the words among characters

    @classmethod
    def example(cls, folder: Path) -> Self:
        sentences = ["the B-NP\n" + "old I-NP\n" * (n % 4) + "owl I-NP\nsleeps O\n\n" for n in range(20)]
        (folder / "train.txt").write_text("".join(sentences))
        return cls(path=folder)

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
                require(word and tag, f"{path}, line {number}: expected a word and its tag, in two columns.")
            yield Example(words, tags, str(path), numbers)

    def read_input(self, path: Path | str) -> Iterator[Example]:
        """Raw text with a sentence on each line, unless the format is named or the file's name says CoNLL."""
        lines = formats.numbered(path, self.encoding)
        if not self.segments and (self.format or formats.suffix(path).startswith(".conll")):
            for tokens in self._sentences(path, lines, self.format or formats.detect(path, lines), tagged=False):
                yield Example(tuple(token.word for token in tokens), None, str(path), [tokens[0].line])
            return
        if not self.segments and lacks_spaces("\n".join(line for _, line in lines)):
            log.warning(f"{path} has no spaces between its words, so each clause is tagged as one. Segment it first.")
        for number, line in lines:
            if line.strip():
                yield Example(self.as_source(line), None, str(path), [number])

    def as_source(self, given: str | Sequence[str]) -> tuple[str, ...]:
        """A sentence's words, or for a segmenter its characters."""
        if isinstance(given, str):
            splitter = Word([EOS], split_punctuation=self.split_punctuation)
            given = "".join(squeeze(given).split()) if self.segments else splitter.split(squeeze(given))
        require(len(given) and all(given), "There is nothing to tag in an empty sentence or word.")
        return tuple(map(normalize, given))

    def _sentences(
        self, path: Path | str, lines: formats.Lines, format: str, tagged: bool = True
    ) -> Iterator[list[formats.Token]]:
        if format == "segmented":
            return formats.segmented(lines)
        return (formats.conllu if format == "conllu" else formats.columns)(path, lines, self.column if tagged else None)
