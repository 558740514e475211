"""Cuts Project Gutenberg's header and licence from its books. They are the same in each, and would be held out."""

import re
from collections.abc import Iterable, Iterator

MAX_LICENCE_SIZE = 25_000  # characters; the licence has about 19,000
START = r"^[* ]*start of (?:the|this) project gutenberg e[^\n]*\n"
END = r"^[* ]*end of (?:the |this )?project gutenberg(?: e|['’]s)[^\n]*"
SOME = f".{{0,{MAX_LICENCE_SIZE}}}"
FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL
HEADER = re.compile(rf"(?:^[^\n]{{0,80}}project gutenberg.{{0,5000}}?)?{START}", FLAGS)
# The licence ends with the next book's header, or the text. Where another text follows, it ends with its own wording.
LICENCE = re.compile(rf"{END}(?:{SOME}?{START}|{SOME}\Z|{SOME}(?:gutenberg|ebooks)[^\n]*|)", FLAGS)
ENDING = re.compile(END, FLAGS)


def without_licence(blocks: Iterable[str]) -> Iterator[str]:
    """Yield a text without what comes before a book's START line, or after its END line."""
    pending = ""  # a licence that may go on in the next block
    for block in blocks:
        text = pending + block
        pending = ""
        if "utenberg" in text or "UTENBERG" in text:  # far quicker than the patterns
            if end := ENDING.search(text, max(0, len(text) - MAX_LICENCE_SIZE)):
                pending = text[end.start() :]
                text = text[: end.start()]
            text = _cut(text)
        yield text
    if pending:
        yield _cut(pending)


def _cut(text: str) -> str:
    return HEADER.sub("", LICENCE.sub("", text))
