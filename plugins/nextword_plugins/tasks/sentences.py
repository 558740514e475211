"""What parallel text and labelled pairs share: two sentences in each example, and one tokenizer for both."""

from functools import cached_property
from typing import Any

from nextword import Example, ExampleData, UserError
from nextword.data.tokenizers import Tokenizer, tokenizer_class
from nextword.errors import require, require_positive

CHECKED_PAIRS = 10_000  # that show whether the tokenizer suits the text


class SentenceData(ExampleData):
    """Examples of two sentences each, with one tokenizer that is learned from both."""

    vocabulary_options = ("tokenizer", "vocabulary_size", "min_count", "lowercase")

    def __init__(
        self,
        tokenizer: str = "word",
        vocabulary_size: int | None = None,
        min_count: int | None = None,
        lowercase: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            tokenizer: word, char, byte, bpe or another plugin: one for both sentences of an example.
            vocabulary_size: The most tokens to keep. By default all, and 4,000 for bpe.
            min_count: Rarer tokens become <unk>. By default 2.
            lowercase: Fold the text to lower case.
        """
        super().__init__(**kwargs)
        require_positive(min_count=min_count)
        require((vocabulary_size or 3) > 2, "vocabulary_size must leave room beside <eos> and <unk>.")
        self.kind = tokenizer_class(tokenizer)
        self.vocabulary_size = vocabulary_size
        self.min_count = min_count
        self.lowercase = lowercase

    def idle_options(self, command: str) -> dict[str, str]:
        fixed = ["vocabulary_size", "min_count"] if self.kind.fixed_vocabulary else []
        return dict.fromkeys(fixed, f"the {self.kind.kind} vocabulary is fixed")

    def sentences(self, example: Example) -> tuple[str, str]:
        """Return an example's two sentences."""
        raise NotImplementedError

    @cached_property
    def tokenizer(self) -> Tokenizer:
        pairs = list(map(self.sentences, self.examples("train")))
        for side in zip(*pairs[:CHECKED_PAIRS], strict=True):
            if objection := self.kind.objection("\n".join(side)):
                raise UserError(f"{self.path}: {objection}")
        lines = [f"{first}\n{second}\n" for first, second in pairs]
        return self.kind.learn(lambda: lines, self.vocabulary_size, self.min_count, lowercase=self.lowercase)
