"""The one place where users' files become text."""

import gzip
import io
import json
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from nextword.errors import UserError, require

BLOCK = 1 << 23  # characters; no reader holds much more than this, however long a line is
LONGEST_LINE = 10_000_000  # characters, in files that are read line by line
BLANK_LINE = re.compile(r"\n[^\S\n]*(?=\n)")  # with the line end before it, which is quick to search for


@contextmanager
def open_text(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding", **options: Any
) -> Iterator[IO[str]]:
    """Open a file, a gzipped file or "-" for standard input. `option` is how the user may name its encoding."""
    try:
        mark = "\ufeff".encode(encoding, "ignore") if encoding else b""
    except (LookupError, UnicodeError):
        raise UserError(f"{encoding} is not a known text encoding.") from None
    try:
        with sys.stdin.buffer if str(path) == "-" else open(path, "rb") as file:
            stream: Any = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)
            if stream.peek(2)[:2] == b"\x1f\x8b":
                stream = gzip.GzipFile(fileobj=stream)
            if stream.peek(4).startswith(mark):  # a byte order mark is no part of the first word
                stream.read(len(mark))
            encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
            yield io.TextIOWrapper(stream, encoding, **options)
    except UnicodeDecodeError:
        naming = f" or name its encoding, as in {option} cp1252" if option else ""
        raise UserError(
            f"{path} is not {encoding} text: unless it is a binary file, save it as UTF-8{naming}."
        ) from None
    except UnicodeError as error:
        raise UserError(f"{path}: {error}. Leave out the encoding, or give its byte order, as in utf-16-le.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def normalize(text: str) -> str:
    """Compose accents, so that both ways of typing é are one character."""
    return unicodedata.normalize("NFC", text)


def squeeze(text: str) -> str:
    """With composed accents, and one plain space for each run of white space within it."""
    return " ".join(normalize(text).split())


def read_lines(path: Path | str, encoding: str | None = None, option: str = "--data.encoding") -> Iterator[str]:
    """Each line as it was typed, blank ones too, without its line end."""
    with open_text(path, encoding, option, newline="\n") as file:
        for number, line in enumerate(split_lines(file), 1):
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Cut it into shorter lines."
                )
            require("\0" not in line, f"{path} holds a NUL byte, so it is a binary file, not text.")
            yield line


def split_lines(file: IO[str]) -> Iterator[str]:
    """As `wc -l` counts them, so a carriage return within one is a space. Without any line feed, it ends a line."""
    pieces = iter(partial(file.readline, LONGEST_LINE + 2), "")
    first, rest = next(pieces, ""), ""
    if first.endswith("\n"):
        yield from (line.rstrip("\r\n").replace("\r", " ") for line in chain([first], pieces))
        return
    for piece in chain([first], pieces):
        *lines, rest = re.split(r"\r\n?|\n", rest + piece)
        yield from lines
        if len(rest) > LONGEST_LINE:
            break
    if rest:
        yield rest


def read_blocks(path: Path, encoding: str | None = None, **options: Any) -> Iterator[str]:
    """The text in blocks that end at a line's end or, in a very long line, between two words."""
    with open_text(path, encoding, **options) as file:
        pending = ""
        while chunk := file.read(BLOCK):
            pending += chunk
            cut = pending.rfind("\n") + 1 or (_cut_in_line(pending) if len(pending) >= BLOCK else 0)
            if cut:
                yield pending[:cut]
                pending = pending[cut:]
        if pending:
            yield pending


def _cut_in_line(text: str) -> int:
    """Before the last word and the spaces that lead to it, or without spaces before the last letter."""
    text = text.rstrip()
    words = text.rsplit(None, 1)
    if len(words) == 2:
        return len(words[0])
    return next((i for i in range(len(text) - 1, 0, -1) if not unicodedata.combining(text[i])), 0)


def tidy(blocks: Iterable[str]) -> Iterator[str]:
    """Compose accents, drop blank lines and end the last line."""
    latest = ""
    for block in blocks:
        block = BLANK_LINE.sub("", "\n" + normalize(block))[1:]
        if block and not block.isspace():
            if latest:
                yield latest
            latest = block
    if latest:
        yield latest.removesuffix("\n") + "\n"
