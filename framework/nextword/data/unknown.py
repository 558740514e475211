"""How much of a text a vocabulary lacks, and why."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from nextword.data.tokenizers import EOS, UNK, Tokenizer, Word
from nextword.errors import printable

PUNCTUATION, CASE, SCRIPT, UNSEEN = (
    "have punctuation attached",
    "differ in capitals",
    "are in another script",
    "are new",
)
CURES = {  # a data option, and what to say of it
    PUNCTUATION: (
        "split_punctuation",
        "`score` and probes have an option respell or normalize; or train with --data.split_punctuation true",
    ),
    CASE: ("lowercase", "`score` and probes have an option respell or normalize; or train with --data.lowercase true"),
    SCRIPT: ("tokenizer", "train on such text, or with --data.tokenizer byte or bpe"),
    UNSEEN: ("tokenizer", "train with --data.tokenizer bpe, which can spell anything"),
}


class OOVCounter:
    """A tally of the tokens that become <unk>. One that the text already spells so is no surprise, and not counted."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.total = tokenizer, 0
        self.counts: Counter[str] = Counter()  # by cause
        self.examples: dict[str, str] = {}

    def add(self, blocks: Iterable[str]) -> None:
        if self.tokenizer.unk is None:
            return
        counts = self.tokenizer.count(lambda: blocks)
        self.total += counts.total() - counts[self.tokenizer.eos_token]
        for token, count in counts.most_common():
            if token not in self.tokenizer.index and token.lower() != UNK:
                self.counts[cause := self._cause(token)] += count
                self.examples.setdefault(cause, token)

    @property
    def share(self) -> float:
        return self.counts.total() / max(self.total, 1)

    @property
    def causes(self) -> list[str]:
        """Those that account for a tenth or more, the commonest first."""
        return [cause for cause, count in self.counts.most_common() if count >= self.counts.total() / 10]

    def reasons(self, options: Collection[str]) -> str:
        """Each cause with an example, and with its cure if that is among these data options."""
        return "; ".join(
            f'{self.counts[cause] / self.counts.total():.0%} {cause}, such as "{printable(self.examples[cause][:40])}"'
            + f" ({CURES[cause][1]})" * (CURES[cause][0] in options)
            for cause in self.causes
        )

    def _cause(self, token: str) -> str:
        known = self.tokenizer.index
        if token.lower() in known or token.upper() in known or token.title() in known:
            return CASE
        if isinstance(self.tokenizer, Word) and not self.tokenizer.split_punctuation:
            parts = self._splitter.split(token)
            words = [part for part in parts if any(map(str.isalnum, part))]
            if len(parts) > 1 and all(word in known or word.lower() in known for word in words):
                return PUNCTUATION
        return SCRIPT if _scripts(token) - self._known_scripts else UNSEEN

    @cached_property
    def _splitter(self) -> Word:
        return Word([EOS], split_punctuation=True)

    @cached_property
    def _known_scripts(self) -> set[str]:
        return _scripts("".join(token for token in self.tokenizer.tokens if token != UNK))


def _scripts(text: str) -> set[str]:
    """A letter's name begins with its script, as in CYRILLIC SMALL LETTER A."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text) if letter.isalpha()}
