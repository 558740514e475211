"""The one place where users' files become text."""

import io
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from nextword.errors import UserError, require

BLOCK = 1 << 23  # characters; no reader holds much more than this, however long a line is
LONGEST_LINE = 10_000_000  # characters, in files that are read line by line
BLANK_LINE = re.compile(r"\n[^\S\n]*(?=\n)")  # with the line end before it, which is quick to search for
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# How the files begin that hold text among other things, and what to do with them.
SIGNATURES = {
    r'[\s\[]*\{\s*"[^"\n]*"\s*:': "JSON. Records are read from JSON Lines, under a name that ends in .jsonl",
    r"@(UTF8|Begin)\s*(\n|$)": "a CHAT transcript, as in CHILDES. Save its utterances alone, as CLAN's FLO does",
}


@contextmanager
def open_text(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding", **options: Any
) -> Iterator[IO[str]]:
    """Open a text file, compressed or not, or "-" for standard input. `option` is how the user names its encoding."""
    try:
        byte_order_mark = "\ufeff".encode(encoding, "ignore") if encoding else b""
    except (LookupError, UnicodeError):
        raise UserError(f"{encoding} is not a known text encoding.") from None
    try:
        with sys.stdin.buffer if str(path) == "-" else open(path, "rb") as file:
            stream: Any = file
            stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
            if stream.peek(len(LFS_POINTER)).startswith(LFS_POINTER):
                raise UserError(f"{path} is only a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
            stream = xopen(stream, "rb", threads=0)
            if stream.peek(4).startswith(byte_order_mark):
                stream.read(len(byte_order_mark))
            encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
            yield io.TextIOWrapper(stream, encoding, **options)
    except UserError:
        raise
    except UnicodeDecodeError:
        naming = f" or name its encoding, as in {option} cp1252" if option else ""
        raise UserError(
            f"{path} is not {encoding} text: unless it is a binary file, save it as UTF-8{naming}."
        ) from None
    except UnicodeError as error:
        raise UserError(f"{path}: {error}. Leave out the encoding, or give its byte order, as in utf-16-le.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except Exception as error:  # each decompressor has error classes of its own
        raise UserError(f"Cannot read {path}, which may be a damaged compressed file: {error}.") from error


def _require_plain(path: Path | str, start: str, encoding: str | None, option: str) -> None:
    """Refuse a file that starts with a format's signature. Naming UTF-8, which needs no name, says that it is text."""
    for signature, kind in SIGNATURES.items():
        if re.match(signature, start) and encoding != "utf-8":
            raise UserError(f"{path} is {kind}." + (option and f" To read all of it as text, pass {option} utf-8."))


def uncompressed_name(path: Path | str) -> str:
    """Return a file's name without the suffix of its compression."""
    return re.sub(r"(?i)\.(gz|bz2|xz|zst)$", "", Path(path).name)


def normalize(text: str) -> str:
    """Compose accents, so that both ways of typing é are one character."""
    return unicodedata.normalize("NFC", text)


def squeeze(text: str) -> str:
    """Compose accents, strip the text, and replace each run of white space by one plain space."""
    return " ".join(normalize(text).split())


def read_lines(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding", plain: bool = True
) -> Iterator[str]:
    """Yield each line as it was typed, blank ones too, without its line end. Unless `plain`, they may be JSON."""
    with open_text(path, encoding, option, newline="\n") as file:
        for number, line in enumerate(split_lines(file), 1):
            if plain and number == 1:
                _require_plain(path, line, encoding, option)
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Cut it into shorter lines."
                )
            require("\0" not in line, f"{path} holds a NUL byte, so it is a binary file, not text.")
            yield line


def split_lines(file: IO[str]) -> Iterator[str]:
    """Yield lines as `wc -l` counts them, so that a carriage return within a line becomes a space.

    Only in a file without any line feed does a carriage return end a line.
    """
    pieces = iter(partial(file.readline, LONGEST_LINE + 2), "")
    first = next(pieces, "")
    if first.endswith("\n"):
        yield from (line.rstrip("\r\n").replace("\r", " ") for line in chain([first], pieces))
        return
    rest = ""
    for piece in chain([first], pieces):
        *lines, rest = re.split(r"\r\n?|\n", rest + piece)
        yield from lines
        if len(rest) > LONGEST_LINE:
            break
    if rest:
        yield rest


def read_blocks(
    path: Path, encoding: str | None = None, option: str = "--data.encoding", **options: Any
) -> Iterator[str]:
    """Yield the text in blocks that end at a line's end or, in a very long line, between two words."""
    with open_text(path, encoding, option, **options) as file:
        unchecked = options.get("newline") is None  # a file that is read verbatim may have any format
        pending = ""
        while chunk := file.read(BLOCK):
            if unchecked:
                _require_plain(path, chunk, encoding, option)
                unchecked = False
            pending += chunk
            cut = pending.rfind("\n") + 1
            if not cut and len(pending) >= BLOCK:
                cut = _cut_in_line(pending)
            if cut:
                yield pending[:cut]
                pending = pending[cut:]
        if pending:
            yield pending


def _cut_in_line(text: str) -> int:
    """Return the position before the last word and its leading spaces or, without spaces, before the last letter."""
    text = text.rstrip()
    words = text.rsplit(None, 1)
    if len(words) == 2:
        return len(words[0])
    return next((i for i in range(len(text) - 1, 0, -1) if not unicodedata.combining(text[i])), 0)


def tidy(blocks: Iterable[str]) -> Iterator[str]:
    """Compose accents, drop blank lines and end the last line."""
    previous = ""
    for block in blocks:
        block = BLANK_LINE.sub("", "\n" + normalize(block))[1:]
        if block and not block.isspace():
            if previous:
                yield previous
            previous = block
    if previous:
        yield previous.removesuffix("\n") + "\n"
