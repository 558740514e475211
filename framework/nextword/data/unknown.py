"""Counts a text's out-of-vocabulary (OOV) tokens, and explains them."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from nextword.data.tokenizers import EOS, UNK, Tokenizer, Word
from nextword.errors import printable

SPLITTER = Word([EOS], split_punctuation=True)


class Cause(NamedTuple):
    """A reason why tokens are unknown."""

    description: str
    option: str  # the data option that removes it
    remedy: str


PUNCTUATION = Cause(
    "have punctuation attached",
    "split_punctuation",
    "`score` and probes have an option respell or normalize; or train with --data.split_punctuation true",
)
CASE = Cause(
    "differ in capitals",
    "lowercase",
    "`score` and probes have an option respell or normalize; or train with --data.lowercase true",
)
SCRIPT = Cause("are in another script", "tokenizer", "train on such text, or with --data.tokenizer byte or bpe")
UNSEEN = Cause("are new", "tokenizer", "train with --data.tokenizer bpe, which can spell anything")


class OOVCounter:
    """Counts the tokens that become <unk>, by cause. A literal <unk> in the text is not counted."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.total = 0  # tokens, known or not, without line ends
        self.counts: Counter[Cause] = Counter()
        self.examples: dict[Cause, str] = {}

    def add(self, blocks: Iterable[str]) -> None:
        if self.tokenizer.unk is None:
            return
        counts = self.tokenizer.count(lambda: blocks)
        self.total += counts.total() - counts[self.tokenizer.eos_token]
        for token, count in counts.most_common():
            if token not in self.tokenizer.index and token.lower() != UNK:
                cause = self._cause(token)
                self.counts[cause] += count
                self.examples.setdefault(cause, token)

    @property
    def share(self) -> float:
        """The fraction of the tokens that are unknown."""
        return self.counts.total() / max(self.total, 1)

    @property
    def causes(self) -> list[Cause]:
        """The causes that account for a tenth or more of the unknown tokens, the commonest first."""
        return [cause for cause, count in self.counts.most_common() if count >= self.counts.total() / 10]

    def reasons(self, options: Collection[str]) -> str:
        """Describe each cause with an example, and with its remedy if that is one of these data options."""
        reasons = []
        for cause in self.causes:
            example = printable(self.examples[cause][:40])
            reason = f'{self.counts[cause] / self.counts.total():.0%} {cause.description}, such as "{example}"'
            if cause.option in options:
                reason += f" ({cause.remedy})"
            reasons.append(reason)
        return "; ".join(reasons)

    def _cause(self, token: str) -> Cause:
        known = self.tokenizer.index
        if token.lower() in known or token.upper() in known or token.title() in known:
            return CASE
        if isinstance(self.tokenizer, Word) and not self.tokenizer.split_punctuation:
            pieces = SPLITTER.split(token)
            words = [piece for piece in pieces if any(map(str.isalnum, piece))]
            if len(pieces) > 1 and all(word in known or word.lower() in known for word in words):
                return PUNCTUATION
        return SCRIPT if _scripts(token) - self._known_scripts else UNSEEN

    @cached_property
    def _known_scripts(self) -> set[str]:
        return _scripts("".join(token for token in self.tokenizer.tokens if token != UNK))


def _scripts(text: str) -> set[str]:
    """Return the scripts of a text's letters. A Unicode name begins with the script, as in CYRILLIC SMALL LETTER A."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text) if letter.isalpha()}
