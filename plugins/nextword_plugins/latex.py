"""Writes a table for LaTeX. Users' text is never read as markup."""

import re
from collections.abc import Callable, Sequence
from typing import IO

from nextword.tables import Bold, Rows, cell, numeric

LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "α": r"$\alpha$", "β": r"$\beta$"}
    | {"·": r"$\cdot$", "²": "$^2$"}
    | {"<": "$<$", ">": "$>$", "|": "$|$"}
)
LONGEST_LINE = 36  # characters; a longer cell of a floating table wraps
# Without the package graphicx, the table keeps its size.
SHRINK = r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def write_latex(rows: Rows, out: IO[str]) -> None:
    """Write a LaTeX tabular that needs no package."""
    print(*_tabular(rows, _latex), sep="\n", file=out)


def write_latex_float(rows: Rows, out: IO[str], caption: str, label: str, notes: Sequence[str] = ()) -> None:
    """Write a floating table with notes below it. Where it is wider than the column of text, it shrinks to fit."""
    safe_label = re.sub(r"[^A-Za-z0-9]+", "-", label)
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(caption)}}}\label{{tab:{safe_label}}}\smallskip",
        SHRINK + "{%",
        "\n".join(_tabular(rows, _wrapped)) + "}",
        *(rf"\par\smallskip{{\raggedright\footnotesize * {_latex(note)}\par}}" for note in notes),
        r"\end{table}",
    ]
    print(*lines, sep="\n", file=out)


def _tabular(rows: Rows, typeset: Callable[[object], str]) -> list[str]:
    alignments = "".join("r" if is_numeric else "l" for is_numeric in numeric(rows))
    header, *body = (" & ".join(map(typeset, cells)) + r" \\" for cells in [rows[0], *(row.values() for row in rows)])
    return [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]


def _wrapped(value: object) -> str:
    if len(cell(value)) <= LONGEST_LINE:
        return _latex(value)
    return rf"\parbox[t]{{{LONGEST_LINE // 2}em}}{{\raggedright {_latex(value)}\strut}}"


def _latex(value: object) -> str:
    text = " ".join(cell(value).split()).translate(LATEX_ESCAPES)
    text = re.sub(r"^[\[*]", r"{\g<0>}", text)  # the \\ before it would take [ or * as an argument
    text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)  # a minus sign
    return rf"\textbf{{\boldmath {text}}}" if isinstance(value, Bold) else text
