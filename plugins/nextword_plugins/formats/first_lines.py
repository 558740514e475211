"""The start of a file, for the formats that are known by their contents."""

import os
from pathlib import Path

from nextword.data.text import open_text
from nextword.errors import UserError

CHARACTERS = 20_000


def first_lines(path: Path | str) -> list[str]:
    """Return the first lines that are not blank. There are none for a folder, or a pipe, which can be read once."""
    if not os.path.isfile(path):
        return []
    try:
        with open_text(path, errors="replace") as file:
            start = file.read(CHARACTERS)
    except UserError:  # whichever reader takes the file will report it
        return []
    return [line.strip() for line in start.splitlines() if line.strip()]
