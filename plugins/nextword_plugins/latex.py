"""Writes a table for LaTeX. Users' text is never read as markup."""

import re
from collections.abc import Iterable
from typing import IO

from nextword.tables import Rows, cell, numeric

LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "<": "$<$", ">": "$>$", "|": "$|$"}
)


def write_latex(rows: Rows, out: IO[str]) -> None:
    """Write a LaTeX tabular that needs no package."""
    alignments = "".join("r" if is_numeric else "l" for is_numeric in numeric(rows))
    header = _latex_row(rows[0])
    body = (_latex_row(row.values()) for row in rows)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    print(*lines, sep="\n", file=out)


def _latex_row(values: Iterable[object]) -> str:
    cells = []
    for value in values:
        text = " ".join(cell(value).split()).translate(LATEX_ESCAPES)
        text = re.sub(r"^[\[*]", r"{\g<0>}", text)  # the \\ before it would take [ or * as an argument
        cells.append(re.sub(r"(?<![\w-])-(?=\d)", "$-$", text))  # a minus sign
    return " & ".join(cells) + r" \\"
