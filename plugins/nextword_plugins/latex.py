"""Writes a table for LaTeX. Users' text is never read as markup."""

import re
from collections.abc import Iterable
from typing import IO

from nextword.tables import Bold, Rows, cell, numeric

LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "α": r"$\alpha$", "β": r"$\beta$"}
    | {"<": "$<$", ">": "$>$", "|": "$|$"}
)
PAGE_WIDTH = 72  # characters of a small font on a page of the class `article`, with two between the columns


def write_latex(rows: Rows, out: IO[str], caption: str | None = None) -> None:
    """Write a LaTeX tabular that needs no package. With a caption, it is a floating table that fits the page."""
    alignments = ["r" if is_numeric else "l" for is_numeric in numeric(rows)]
    header = _latex_row(rows[0])
    if caption is not None:
        alignments = _fitted(rows, alignments)
    body = (_latex_row(row.values()) for row in rows)
    opening = rf"\begin{{tabular}}{{{''.join(alignments)}}}"
    lines = [opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    if caption is not None:
        setup = r"\centering\small\setlength{\tabcolsep}{4pt}"
        lines = [r"\begin{table}", setup, rf"\caption{{{_latex(caption)}}}", *lines, r"\end{table}"]
    print(*lines, sep="\n", file=out)


def _fitted(rows: Rows, alignments: list[str]) -> list[str]:
    """Return the columns' alignments. Where the table is too wide, its longest cells wrap."""
    natural = [max(len(name), *(len(cell(row[name])) for row in rows)) for name in rows[0]]
    room = PAGE_WIDTH - 2 * len(natural)
    limit = max(natural)
    while limit > 1 and sum(min(width, limit) for width in natural) > room:
        limit -= 1
    wrapping = rf"p{{{limit / PAGE_WIDTH:.3f}\linewidth}}"
    return [wrapping if width > limit else align for width, align in zip(natural, alignments, strict=True)]


def _latex(value: object) -> str:
    text = " ".join(cell(value).split()).translate(LATEX_ESCAPES)
    text = re.sub(r"^[\[*]", r"{\g<0>}", text)  # the \\ before it would take [ or * as an argument
    text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)  # a minus sign
    return rf"\textbf{{\boldmath {text}}}" if isinstance(value, Bold) else text


def _latex_row(values: Iterable[object]) -> str:
    return " & ".join(map(_latex, values)) + r" \\"
