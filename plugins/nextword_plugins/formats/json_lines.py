"""JSON Lines (jsonlines.org)."""

import json
from collections.abc import Iterator
from pathlib import Path

from nextword.data.formats import Numbered, RecordFormat
from nextword.data.records import JSON_LINES
from nextword.data.text import read_lines
from nextword.errors import require


class JSONLines(RecordFormat):
    """One JSON object on each line, compressed or not."""

    suffixes = tuple(JSON_LINES)

    def records(self, path: Path, encoding: str | None, option: str, fields: list[str] | None) -> Iterator[Numbered]:
        for number, line in enumerate(read_lines(path, encoding, option, plain=False), 1):
            if line.strip():
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                require(isinstance(record, dict), f"{path}, line {number}: expected one JSON object on each line.")
                yield number, record
