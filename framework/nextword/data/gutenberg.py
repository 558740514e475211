"""Finds Project Gutenberg's licence, which ends each of its books and so falls into the held-out splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from nextword.data.source import Source

MAX_LICENCE_SIZE = 25_000  # bytes; the licence has about 19,000
START = re.compile(r"start of (the|this) project gutenberg e", re.IGNORECASE)
END = re.compile(r"end of (?:the |this )?project gutenberg(?: e|['’]s).*", re.IGNORECASE)
WORDING = re.compile(r"project gutenberg(-tm|™)? (electronic work|literary archive|license\s+please)", re.IGNORECASE)


def holds_licence(source: Source, before: Sequence[Path] = ()) -> bool:
    """Return whether a text contains part of the licence. `before` are the UTF-8 files of the text that precedes it."""
    preceding = b"".join(map(_tail, before))[-MAX_LICENCE_SIZE:]
    if _ends_in_licence(preceding.decode(errors="ignore")):
        return True
    return any(
        WORDING.search(block) or _ends_in_licence(block.rstrip())
        for block in source.blocks()
        if "utenberg" in block or "UTENBERG" in block  # far quicker than the patterns
    )


def _ends_in_licence(text: str) -> bool:
    """Return whether text follows the last end-of-book marker, without another book starting."""
    _, *after = END.split(text)
    return bool(after and after[-1] and not START.search(after[-1]))


def _tail(path: Path) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_LICENCE_SIZE))
        return file.read()
